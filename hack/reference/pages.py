"""The reference as the code has it now."""

import re
from collections.abc import Callable
from pathlib import Path

from hack.reference import chart, commands, constants, metrics, rpcs, schemas
from isolcpuset.errors import Error
from rig import CHECKOUT

FOLDER = CHECKOUT / "docs" / "reference"
GENERATED = re.compile(r"(<!-- generated: (.*?) -->\n)(?s:.*?)(<!-- end -->)")
_TABLES: tuple[Callable[..., str], ...] = (
    *(chart.helm_values, commands.commands, metrics.metrics, rpcs.rpcs),
    *(constants.annotation_keys, constants.event_reasons, constants.limits),
    *(constants.readable_labels, schemas.keys, schemas.stored_keys),
)


def wanted() -> dict[Path, str]:
    pages = {path: GENERATED.sub(_filled, path.read_text()) for path in FOLDER.glob("*.md")}
    return pages | {FOLDER / f"schemas/{n}.json": schemas.published(n) for n in schemas.PUBLISHED}


def outdated() -> dict[Path, str]:
    return {p: text for p, text in wanted().items() if not p.exists() or p.read_text() != text}


def _filled(match: re.Match[str]) -> str:
    name, *arguments = match[2].split()
    known = {each.__name__: each for each in _TABLES}
    if name not in known:
        raise Error(f"no table is called {name}", hint=f"choose from {', '.join(known)}")
    return f"{match[1]}\n{known[name](*arguments)}\n\n{match[3]}"
