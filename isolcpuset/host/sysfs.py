"""Optional attributes of sysfs and procfs. What cannot be read is unknown."""

import os
import re
from functools import lru_cache
from pathlib import Path

from isolcpuset.errors import InputError
from isolcpuset.topology.cpuset import CpuSet

_parse_list = lru_cache(maxsize=1024)(CpuSet.parse)  # a machine repeats a few lists many times


def read(path: Path | str) -> str | None:
    """Drivers fail a read with any errno: `speed` gives EINVAL while the link is down."""
    try:
        file = os.open(path, os.O_RDONLY)  # open() would make three more system calls
        try:
            data = b""
            while chunk := os.read(file, 1 << 14):
                data += chunk
        finally:
            os.close(file)
    except OSError:
        return None
    return data.decode(errors="replace").strip("\0 \t\r\n")


def read_number(path: Path | str) -> int | None:
    """A decimal attribute. The kernel writes -1 for unknown."""
    text = read(path) or ""
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None


def read_cpu_list(path: Path | str) -> CpuSet | None:
    text = read(path)
    try:
        return None if text is None else _parse_list(text)
    except InputError:
        return None


def read_cpu_mask(path: Path | str) -> CpuSet | None:
    try:
        return CpuSet.parse_mask(read(path) or "")
    except InputError:
        return None


def entries(folder: Path | str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def numbered(folder: Path | str, prefix: str) -> list[int]:
    """The N of each `<prefix>N` in a folder, ascending."""
    pattern = re.compile(prefix + "([0-9]+)")
    return sorted(int(match[1]) for name in entries(folder) if (match := pattern.fullmatch(name)))


def link_parts(path: Path | str) -> list[str]:
    """The components of a symbolic link's target, which need not exist in a captured tree."""
    try:
        return os.readlink(path).rstrip("/").split("/")
    except OSError:
        return []


def link_name(path: Path | str) -> str | None:
    parts = link_parts(path)
    return parts[-1] if parts else None
