"""Where a server listens."""

import re
from typing import NamedTuple

from isolcpuset.parsing.spelling import expected, text

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([-\w.]*)):([0-9]{1,5})", re.ASCII)


class Address(NamedTuple):
    host: str  # empty for every interface
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def address(value: object, *flag: str) -> Address | None:
    """`flag` is the option that gave it, for the message."""
    if value is None:
        return None
    match = _ADDRESS.fullmatch(text(value))
    if not match or int(match[3]) > 65535:
        hint = "write 127.0.0.1:9090, [::1]:9090, or :9090 for all"
        raise expected("HOST:PORT", value, *flag, hint=hint)
    return Address(match[1] or match[2], int(match[3]))
