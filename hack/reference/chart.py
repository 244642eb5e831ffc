"""The chart's values, each with the comment above it."""

import json
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import yaml

from hack.reference.markdown import code, table
from rig.chart import CHART

_WHOLE = "resources", "env"


def helm_values() -> str:
    text = (CHART / "values.yaml").read_text()
    lines = text.splitlines()

    def rows(node: Any, values: dict[str, Any], path: str) -> Iterator[tuple[str, str, str]]:
        for key, inner in node.value:
            above = reversed(lines[: key.start_mark.line])
            own = takewhile(lambda line: line.lstrip().startswith("# "), above)
            comment = " ".join(line.lstrip("# ") for line in reversed([*own]))
            name, value = path + key.value, values[key.value]
            if not (value and isinstance(value, dict)) or key.value in _WHOLE:
                yield code(name), code(json.dumps(value)), comment
                continue
            if comment:
                yield code(name), "", comment
            yield from rows(inner, value, f"{name}.")

    return table(
        ("Value", "Default", "Meaning"), rows(yaml.compose(text), yaml.safe_load(text), "")
    )
