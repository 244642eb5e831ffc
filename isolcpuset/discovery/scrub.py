"""Cut a captured file down to what discovery uses, where the rest could identify a machine."""

import re
from collections.abc import Callable

from isolcpuset.host.cpus import MODEL_FIELDS, kernel_arguments


def scrub(name: str, content: bytes) -> bytes:
    """`name` is below the root, as `proc/cpuinfo`."""
    cut = _CUTS.get(name.rpartition("/")[2]) if name.startswith("proc/") else None
    return f"{cut(content.decode(errors='replace'))}\n".encode() if cut else content


def _cpuinfo(text: str) -> str:
    """Arm, POWER and s390 give the board's or the machine's serial number here."""
    lines = (line for line in text.splitlines() if line.partition(":")[0].strip() in MODEL_FIELDS)
    return "\n".join(dict.fromkeys(lines))


def _cmdline(text: str) -> str:
    return " ".join(word for word in kernel_arguments(text) if re.fullmatch(r"isolcpus=\S*", word))


def _routes(text: str) -> str:
    """Only whether an address is zero matters. The first word may be an interface's name."""
    return re.sub(r"(?<=\s)(?!0+\s)[0-9A-F]{8}(?=\s)", "FFFFFFFF", text)


def _ipv6_routes(text: str) -> str:
    return re.sub(r"\b[0-9a-f]{32}\b", "0" * 32, text)


_CUTS: dict[str, Callable[[str], str]] = {
    "cpuinfo": _cpuinfo,
    "cmdline": _cmdline,
    "route": _routes,
    "ipv6_route": _ipv6_routes,
}
