"""Where a server listens."""

import re
from typing import NamedTuple

from isolcpuset.parsing.fields import Field

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([-\w.]*)):([0-9]{1,5})", re.ASCII)


class Address(NamedTuple):
    host: str  # empty for every interface
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def address(field: Field) -> Address | None:
    if (text := field.text()) is None:
        return None
    match = _ADDRESS.fullmatch(text)
    if not match or int(match[3]) > 65535:
        raise field.expected("HOST:PORT", hint="write 127.0.0.1:9090, [::1]:9090, or :9090 for all")
    return Address(match[1] or match[2], int(match[3]))
