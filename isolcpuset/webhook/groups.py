"""Volcano's resource groups: which pods each one takes, and what it does to them."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

Json = dict[str, Any]


class ResourceGroup(Struct, frozen=True, kw_only=True):
    namespaces: frozenset[str]
    annotations: frozenset[tuple[str, str]]
    labels: dict[str, str]
    affinity: Json | None
    tolerations: tuple[Json, ...]
    scheduler_name: str

    def matches(self, namespace: str, annotations: Mapping[str, str]) -> bool:
        return namespace in self.namespaces or not self.annotations.isdisjoint(annotations.items())

    def apply(self, spec: Json) -> None:
        if self.labels:
            spec["nodeSelector"] = (spec.get("nodeSelector") or {}) | self.labels
        if self.affinity is not None and spec.get("affinity") is None:
            spec["affinity"] = self.affinity
        tolerate(spec, self.tolerations)
        if self.scheduler_name:
            spec["schedulerName"] = self.scheduler_name


def tolerate(spec: Json, tolerations: Iterable[Json]) -> None:
    own = spec.get("tolerations") or []
    meanings = set(map(_meaning, own))
    for toleration in tolerations:
        if (meaning := _meaning(toleration)) not in meanings:
            meanings.add(meaning)
            spec["tolerations"] = own
            own.append(toleration)


def _meaning(toleration: Json) -> str:
    """The API server drops empty fields, and no operator means Equal."""
    words = [toleration.get(key) or "" for key in ("key", "value", "effect")]
    return repr([words, toleration.get("operator") or "Equal", toleration.get("tolerationSeconds")])
