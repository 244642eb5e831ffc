"""Nodes and pods from files: lists as kubectl prints them, or several YAML documents."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from isolcpuset.errors import InputError
from isolcpuset.manifests.nodes import NodeManifest
from isolcpuset.manifests.pods import PodManifest
from isolcpuset.reader import MAX_DEPTH, parse_documents, read_text

_M = TypeVar("_M", NodeManifest, PodManifest)
_HINT = "use the output of `kubectl get nodes -o yaml` or `kubectl get pods -A -o yaml`"


@dataclass
class Objects:
    nodes: list[NodeManifest] = field(default_factory=list)
    pods: list[PodManifest] = field(default_factory=list)
    others: Counter[str] = field(default_factory=Counter)  # by kind


def read_objects(path: Path | str) -> Objects:
    text = read_text(path)
    try:
        return parse_objects(text)
    except InputError as error:
        raise error.within(str(path)) from error


def parse_objects(text: str) -> Objects:
    objects = Objects()
    documents = _without_nulls(parse_documents(text), depth=0)
    for number, (kind, item) in enumerate(_flatten(documents, kind=""), 1):
        if kind == "Node":
            objects.nodes.append(_convert(item, NodeManifest, f"object {number}, a Node"))
        elif kind == "Pod":
            objects.pods.append(_convert(item, PodManifest, f"object {number}, a Pod"))
        elif kind:
            objects.others[kind] += 1
        else:
            raise InputError(f"object {number} is not a Kubernetes object with a kind", hint=_HINT)
    _check_unique("node", (node.metadata.name for node in objects.nodes))
    _check_unique("pod", (f"{p.metadata.namespace}/{p.metadata.name}" for p in objects.pods))
    return objects


def _flatten(value: Any, *, kind: str) -> Iterator[tuple[str, Any]]:
    """Each object with its kind, which the API leaves off the items of a PodList."""
    if isinstance(value, list):
        for item in value:
            yield from _flatten(item, kind=kind)
    elif not isinstance(value, dict):
        yield "", value
    elif (kind := str(value.get("kind", kind))).endswith("List") or (not kind and "items" in value):
        yield from _flatten(value.get("items", []), kind=kind.removesuffix("List"))
    else:
        yield kind, value


def _without_nulls(value: Any, *, depth: int) -> Any:
    """Kubernetes reads a null field as an absent one."""
    if depth > MAX_DEPTH:
        raise InputError(f"nested deeper than {MAX_DEPTH} levels", hint=_HINT)
    if isinstance(value, dict):
        return {k: _without_nulls(v, depth=depth + 1) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [_without_nulls(item, depth=depth + 1) for item in value]
    return value


def _convert(item: Any, kind: type[_M], place: str) -> _M:
    try:
        manifest = msgspec.convert(item, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        is_text = "Expected `str`" in str(error)
        hint = "quote the value, or start a block of text with |" if is_text else _HINT
        raise InputError(f"{place}: {error}", hint=hint) from error
    if not manifest.metadata.name:
        raise InputError(f"{place}: metadata.name is missing", hint="give it a name")
    return manifest


def _check_unique(kind: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"the {kind} {name!r} appears {count} times", hint="keep one")
