"""A proto file's services and messages, with their comments."""

import re

from hack.reference.markdown import code, table
from rig import CHECKOUT

_ABOVE = r"((?:^ *//.*\n)*)"
_BLOCK = re.compile(_ABOVE + r"^(service|message|enum) (\w+) \{(\}|(?s:.*?)^\})", re.MULTILINE)
_ENTRY = re.compile(_ABOVE + r"^ +(?:rpc )?(\w.*?)(?: = \d+)?;(?: *(//.*))?$", re.MULTILINE)


def rpcs(name: str) -> str:
    parts: list[str] = []
    for comment, kind, title, body in _BLOCK.findall(
        (CHECKOUT / f"isolcpuset/rpc/{name}.proto").read_text()
    ):
        if rows := [
            (code(entry), _text(above + end)) for above, entry, end in _ENTRY.findall(body)
        ]:
            first = {"service": "Call", "message": "Field", "enum": "Value"}[kind]
            parts += f"### {kind} {title}", _text(comment), table((first, "Meaning"), rows)
    return "\n\n".join(filter(None, parts))


def _text(comment: str) -> str:
    return " ".join(re.sub(r"(?m)^ *//", "", comment).split())
