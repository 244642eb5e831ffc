"""kube-scheduler's extender messages.

Their keys were lower camel case before Kubernetes 1.17, and Go reads either, so we do too.
"""

from typing import Any, NamedTuple, TypeVar

import msgspec

from isolcpuset.errors import InputError
from isolcpuset.extender.amounts import NodeView
from isolcpuset.manifests.pods import PodManifest

T = TypeVar("T")
Fields = dict[str, msgspec.Raw]

_HINT = "send what kube-scheduler sends to an extender"
_NULL = msgspec.Raw(b"null")


class Arguments(NamedTuple):
    pod: PodManifest
    names: list[str]
    nodes: list[NodeView] | None  # None if only names were sent


class HostPriority(msgspec.Struct, rename="pascal", gc=False):
    host: str
    score: int


class _NodeList(msgspec.Struct):
    items: list[NodeView] | None = None


def fields_of(body: bytes | msgspec.Raw, what: str = "the body") -> Fields:
    """An object's values, unparsed, by lower-case key."""
    return {key.lower(): raw for key, raw in _decode(body, Fields, what).items()}


def arguments(fields: Fields) -> Arguments:
    pod = _optional(fields, "Pod", PodManifest)
    if pod is None:
        raise InputError("the body has no Pod", hint=_HINT)
    if (listed := _optional(fields, "Nodes", _NodeList)) is not None:
        nodes = listed.items or []
        return Arguments(pod, [node.metadata.name for node in nodes], nodes)
    if (names := _optional(fields, "NodeNames", list[str])) is None:
        raise InputError("the body has neither Nodes nor NodeNames", hint=_HINT)
    return Arguments(pod, names, None)


def pass_all(fields: Fields) -> dict[str, Any]:
    """A filter's result, in the form of the question: the other form rejects every node."""
    arguments(fields)
    return {
        "Nodes": fields.get("nodes"),
        "NodeNames": fields.get("nodenames"),
        "FailedNodes": {},
        "Error": "",
    }


def same_victims(fields: Fields) -> dict[str, Any]:
    """A preemption's result, which names pods by UID even if they were sent whole."""
    whole = _optional(fields, "NodeNameToVictims", Fields)
    brief = _optional(fields, "NodeNameToMetaVictims", Fields)
    if whole is None and brief is None:
        raise InputError("the body has no NodeNameToVictims or NodeNameToMetaVictims", hint=_HINT)
    result = {}
    for node, raw in (whole or brief or {}).items():
        victims = fields_of(raw, "a node's victims")
        pods = _optional(victims, "Pods", list[msgspec.Raw]) or []
        result[node] = {
            "Pods": [{"UID": _uid(pod, whole=bool(whole))} for pod in pods],
            "NumPDBViolations": _optional(victims, "NumPDBViolations", int) or 0,
        }
    return {"NodeNameToMetaVictims": result}


def _uid(pod: msgspec.Raw, *, whole: bool) -> str:
    fields = fields_of(pod, "a victim")
    if whole:
        fields = fields_of(fields.get("metadata", _NULL), "a victim's metadata")
    return _decode(fields.get("uid", _NULL), str, "a victim's UID")


def _optional(fields: Fields, key: str, kind: type[T]) -> T | None:
    raw = fields.get(key.lower(), _NULL)
    return None if raw == _NULL else _decode(raw, kind, key)


def _decode(data: bytes | msgspec.Raw, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"cannot read {what}: {str(error)[:200]}", hint=_HINT) from error
