"""What the source says of its constants and fields, in the `#:` lines above each."""

import ast
import importlib
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

from rig import CHECKOUT
from rig.overlay import PACKAGES


class Constant(NamedTuple):
    module: str
    name: str
    value: Any
    meaning: str


class Module:
    def __init__(self, text: str) -> None:
        self.tree, self._lines = ast.parse(text), text.splitlines()

    def meaning(self, node: ast.stmt | ast.expr) -> str:
        above = (line.strip() for line in reversed(self._lines[: node.lineno - 1]))
        lines = [line[2:].strip() for line in takewhile(lambda x: x.startswith("#:"), above)]
        return " ".join(reversed(lines))

    def remark(self, node: ast.stmt) -> str:
        """The comment at the end of its line, as a sentence."""
        text = self._lines[(node.end_lineno or 0) - 1].partition("  # ")[2]
        return text and f"{text[0].upper()}{text[1:]}."


@cache
def modules() -> dict[str, Module]:
    paths = sorted(path for name in PACKAGES for path in (CHECKOUT / name).rglob("*.py"))
    return {
        ".".join(path.relative_to(CHECKOUT).with_suffix("").parts): Module(path.read_text())
        for path in paths
        if "_pb2" not in path.name
    }


def constants() -> Iterator[Constant]:
    """Those that have a meaning."""
    for name, module in modules().items():
        for node in module.tree.body:
            match node:
                case ast.Assign(targets=[ast.Name(id=key)]) if meaning := module.meaning(node):
                    yield Constant(name, key, getattr(importlib.import_module(name), key), meaning)


def field_meaning(struct: type, field: str) -> str:
    for owner in struct.__mro__:
        module = modules().get(owner.__module__)
        for definition in module.tree.body if module else ():
            if isinstance(definition, ast.ClassDef) and definition.name == owner.__name__:
                for node in definition.body:
                    match node:
                        case ast.AnnAssign(target=ast.Name(id=name)) if module and name == field:
                            return module.meaning(node) or module.remark(node)
    return ""


def strings() -> Iterator[tuple[str, str]]:
    """Every literal, with its module."""
    for name, module in modules().items():
        for node in ast.walk(module.tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield name, node.value
