"""Optional attributes of sysfs and procfs. What cannot be read is unknown."""

import os
import re
from pathlib import Path

from isolcpuset.errors import InputError
from isolcpuset.topology.cpuset import CpuSet


def read(path: Path | str) -> str | None:
    """Drivers fail a read with any errno: `speed` gives EINVAL while the link is down."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall().decode(errors="replace").strip("\0 \t\r\n")
    except OSError:
        return None


def read_number(path: Path | str) -> int | None:
    """A decimal attribute. The kernel writes -1 for unknown."""
    text = read(path) or ""
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None


def read_cpu_list(path: Path | str) -> CpuSet | None:
    text = read(path)
    try:
        return None if text is None else CpuSet.parse(text)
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
