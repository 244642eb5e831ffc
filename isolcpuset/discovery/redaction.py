"""Stand-ins for what identifies one machine, so that a report on it can be published."""

import re

_HEX = "[0-9a-f]"
_IDENTIFIER = re.compile(
    rf"""
    (?P<mac> (?<![0-9a-f]) {_HEX}{{2}} (?: :{_HEX}{{2}} ){{5,}} )  # InfiniBand's have 20 bytes
    | (?<= GPU- ) (?P<gpu> {_HEX}{{8}} [-0-9a-f]* )
    | (?: (?<= enx | wlx | wwx | ibx ) | (?<= rocex ) ) (?P<name> {_HEX}{{12,16}} )  # by udev
    | (?: (?<= ^unique_id\ ) | (?<= ^hive_id\ ) ) (?P<decimal> [0-9]+ )  # AMD's, in KFD's topology
    """,
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
# Files that hold nothing else. AMD's is its GPU's UUID, without the prefix and leading zeros.
_BARE = "unique_id", "phys_port_id", "phys_switch_id"


class Redaction:
    """Equal identifiers get equal stand-ins, and others do not. They are numbered as they come."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def text(self, text: str) -> str:
        return _IDENTIFIER.sub(self._stand_in, text)

    def file(self, name: str, content: bytes) -> bytes:
        text = content.decode("latin-1")
        if name.rpartition("/")[2] in _BARE and text.strip("0\n"):
            return f"{self._number(text):016x}\n".encode()
        return self.text(text).encode("latin-1")

    def _stand_in(self, match: re.Match[str]) -> str:
        if not match[0].strip("0:"):
            return match[0]
        number = self._number(match[0])
        if match["mac"]:
            return f"02:{number.to_bytes(match[0].count(':'), 'big').hex(':')}"
        return str(number) if match["decimal"] else f"{number:0{12 if match['name'] else 16}x}"

    def _number(self, identifier: str) -> int:
        return self._numbers.setdefault(
            identifier.strip().lower().lstrip("0"), len(self._numbers) + 1
        )
