"""kube-scheduler's extender messages.

Their keys were lower camel case before Kubernetes 1.17, and Go reads either, so we do too.
"""

import logging
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

import msgspec

from isolcpuset.errors import InputError
from isolcpuset.extender.amounts import NodeView
from isolcpuset.manifests.pods import PodManifest

log = logging.getLogger(__name__)

#: Nodes in a call to the extender.
MAX_NODES = 50_000

T = TypeVar("T")
N = TypeVar("N")
Fields = dict[str, msgspec.Raw]

_HINT = "send what kube-scheduler sends to an extender"
_NO_BIND = "this extender does not bind; remove bindVerb from the scheduler's configuration"
_NULL = msgspec.Raw(b"null")


class Arguments(NamedTuple):
    pod: PodManifest
    names: list[str]
    nodes: list[msgspec.Raw] | None  # None if only names were sent; see `node_of`


class HostPriority(msgspec.Struct, rename="pascal", gc=False):
    host: str
    score: int


class _NodeList(msgspec.Struct):
    items: list[msgspec.Raw] | None = None


class _Name(msgspec.Struct):
    name: str


class _Named(msgspec.Struct):
    metadata: _Name


def fields_of(body: bytes | msgspec.Raw, what: str = "the body") -> Fields:
    """An object's values, unparsed, by lower-case key."""
    return {key.lower(): raw for key, raw in _decode(body, Fields, what).items()}


def arguments(fields: Fields) -> Arguments:
    pod = _optional(fields, "Pod", PodManifest)
    if pod is None:
        raise InputError("the body has no Pod", hint=_HINT)
    if (listed := _optional(fields, "Nodes", _NodeList)) is not None:
        nodes = listed.items or []
        names = each_node(nodes, lambda raw: _decode(raw, _Named, "a node").metadata.name)
        return Arguments(pod, list(names.values()), [nodes[index] for index in names])
    if (sent := _optional(fields, "NodeNames", list[str])) is None:
        raise InputError("the body has neither Nodes nor NodeNames", hint=_HINT)
    _check_count(sent)
    return Arguments(pod, sent, None)


def node_of(raw: msgspec.Raw) -> NodeView:
    return _decode(raw, NodeView, "a node")


def each_node(nodes: Collection[N], read: Callable[[N], T]) -> dict[int, T]:
    """What `read` makes of each, by position. A node that it fails on costs the others nothing."""
    _check_count(nodes)
    results, failure = {}, ""
    for index, node in enumerate(nodes):
        try:
            results[index] = read(node)
        except Exception as error:
            failure = failure or f"the first is at position {index}: {error!s:.500}"
    if failure:
        log.warning("cannot read %d nodes of a call; %s", len(nodes) - len(results), failure)
    return results


def pass_all(body: bytes) -> dict[str, Any]:
    """A filter's result, in the form of the question: the other form rejects every node."""
    arguments(fields := fields_of(body))
    return {
        "Nodes": fields.get("nodes"),
        "NodeNames": fields.get("nodenames"),
        "FailedNodes": {},
        "Error": "",
    }


def same_victims(body: bytes) -> dict[str, Any]:
    """A preemption's result, which names pods by UID even if they were sent whole."""
    fields = fields_of(body)
    whole = _optional(fields, "NodeNameToVictims", Fields)
    brief = _optional(fields, "NodeNameToMetaVictims", Fields)
    if whole is None and brief is None:
        raise InputError("the body has no NodeNameToVictims or NodeNameToMetaVictims", hint=_HINT)

    def entry(node: tuple[str, msgspec.Raw]) -> tuple[str, dict[str, Any]]:
        victims = fields_of(node[1], "a node's victims")
        pods = _optional(victims, "Pods", list[msgspec.Raw]) or []
        return node[0], {
            "Pods": [{"UID": _uid(pod, whole=bool(whole))} for pod in pods],
            "NumPDBViolations": _optional(victims, "NumPDBViolations", int) or 0,
        }

    return {
        "NodeNameToMetaVictims": dict(each_node((whole or brief or {}).items(), entry).values())
    }


def no_bind(body: bytes) -> dict[str, str]:
    fields_of(body)
    return {"Error": _NO_BIND}


def _check_count(nodes: Collection[object]) -> None:
    if len(nodes) > MAX_NODES:
        raise InputError(f"the body has {len(nodes)} nodes", hint=f"the limit is {MAX_NODES}")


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
