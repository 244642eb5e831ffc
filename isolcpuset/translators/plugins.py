"""Other packages' formats. The public surface is two functions of an entry point's object:

request(text: str) -> dict               the document of `isolcpuset.io/request`
fill(text: str, allocation: dict) -> str  given the document of `isolcpuset.io/allocation`
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from isolcpuset.api.allocation import Allocation
from isolcpuset.api.annotations import CONFIG_ANNOTATION
from isolcpuset.api.request import parse_request
from isolcpuset.errors import InputError, within
from isolcpuset.parsing import spelling
from isolcpuset.placement.model.node import Node
from isolcpuset.translators.base import Translation

GROUP = "isolcpuset.translators"


@cache
def installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=GROUP)}


def translate(name: str, text: str) -> Translation:
    with _blaming(name):
        plugin = installed()[name].load()
        write = plugin.fill
        document = json.dumps(plugin.request(text))
    with within(f"the request from the translator {name}"):
        request = parse_request(document)

    def fill(allocation: Allocation, node: Node) -> dict[str, str]:
        with _blaming(name):
            filled = write(text, json.loads(allocation.to_json()))
            if not isinstance(filled, str):
                raise TypeError(f"fill() returned {type(filled).__name__}, not str")
            return {CONFIG_ANNOTATION: filled.encode().decode()}  # no subclass, no lone surrogate

    return Translation(request, fill)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """No plug-in's fault may stop the binder, not even a call of `sys.exit`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = spelling.text(f"{type(error).__name__}: {error}"[:300])
        raise InputError(
            f"the translator {name} failed ({cause})", hint="correct the file, or that translator"
        ) from error
