"""How many pods of some kind each node has, kept up to date for the kinds that are asked about."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from isolcpuset.placement.cache.table import Table
from isolcpuset.placement.model.affinity import (
    AffinityTerm,
    Anchor,
    HostPort,
    Namespaces,
    PodSelector,
)
from isolcpuset.placement.model.pod import Pod

Counts = NDArray[np.int32]
K = TypeVar("K", bound=Hashable)

MAX_QUERIES = 256
_FEW_NODES = 32  # up to here an array is made afresh, so that small tallies hold none
_EVERY_POD = None  # the mark that all pods carry


class Query(Struct, frozen=True):
    """Selects the pods that meet every part that is given."""

    peers: tuple[PodSelector, ...] = ()
    staying: bool = False  # not terminating
    port: HostPort | None = None
    claim: str = ""

    def selects(self, pod: Pod, known: Namespaces) -> bool:
        return (
            not (self.staying and pod.terminating)
            and (self.port is None or any(map(self.port.clashes, pod.host_ports)))
            and (not self.claim or self.claim in pod.claims)
            and all(each.selects(pod.namespace, pod.labels, known) for each in self.peers)
        )

    def anchors(self) -> Iterator[Anchor]:
        if self.port:
            yield [self.port.port]
        if self.claim:
            yield [(self.claim,)]
        for each in self.peers:
            yield from each.anchors()


class PodCounts:
    """Pods by node name, since a pod may come before its node."""

    def __init__(self) -> None:
        self.by_node: Counter[str] = Counter()
        self._rows: Mapping[str, int] = {}
        self._counts: Counts | None = None

    def add(self, pod: Pod, change: int) -> None:
        assert pod.node is not None
        self.by_node[pod.node] += change
        if not self.by_node[pod.node]:
            del self.by_node[pod.node]
        if self._counts is not None and pod.node in self._rows:
            self._counts[self._rows[pod.node]] += change

    def counts(self, table: Table) -> Counts:
        if self._counts is not None and self._rows is table.rows:
            return self._counts
        counts = np.zeros(len(table), dtype=np.int32)
        for name, count in self.by_node.items():
            if name in table.rows:
                counts[table.rows[name]] = count
        is_large = len(self.by_node) > _FEW_NODES
        self._rows, self._counts = (table.rows, counts) if is_large else ({}, None)
        return counts


class _Index(Generic[K]):
    def __init__(self) -> None:
        self._by_mark: dict[Hashable, set[K]] = {}

    def add(self, key: K, marks: Iterable[Hashable]) -> None:
        for mark in marks:
            self._by_mark.setdefault(mark, set()).add(key)

    def remove(self, key: K, marks: Iterable[Hashable]) -> None:
        for mark in set(marks):
            self._by_mark[mark].remove(key)
            if not self._by_mark[mark]:
                del self._by_mark[mark]

    def under(self, marks: Iterable[Hashable]) -> set[K]:
        return set().union(*[self._by_mark[mark] for mark in marks if mark in self._by_mark])

    def rarest(self, anchors: Iterable[Anchor]) -> Anchor:
        def size(anchor: Anchor) -> int:
            return sum(len(self._by_mark.get(mark, ())) for mark in anchor)

        return min(anchors, key=size, default=[_EVERY_POD])


class AntiAffinityIndex:
    """The anti-affinity terms of the pods that hold a node. Equal terms are kept once."""

    def __init__(self) -> None:
        self.terms: dict[AffinityTerm, tuple[PodCounts, Anchor]] = {}
        self._index: _Index[AffinityTerm] = _Index()

    def add(self, pod: Pod, change: int) -> None:
        for term in set(pod.anti_affinity):
            if term not in self.terms:
                self.terms[term] = PodCounts(), self._index.rarest(term.peers.anchors())
                self._index.add(term, self.terms[term][1])
            tally, anchor = self.terms[term]
            tally.add(pod, change)
            if not tally.by_node:
                del self.terms[term]
                self._index.remove(term, anchor)

    def against(self, pod: Pod, known: Namespaces) -> list[tuple[AffinityTerm, PodCounts]]:
        return [
            (term, self.terms[term][0])
            for term in (self._index.under(_marks(pod)) if self.terms else ())
            if term.peers.selects(pod.namespace, pod.labels, known)
        ]


class PodIndex:
    """Does nothing until it is asked, and catches up only when it is asked again."""

    def __init__(self, pods: Mapping[str, Pod]) -> None:
        self.namespaces = Namespaces()
        self.was_asked = False
        self._pods = pods
        self._reset()

    def changed(self, uid: str) -> None:
        if self._stale is not None:
            self._stale.add(uid)
            if len(self._stale) > 2 * len(self._pods) + 1024:  # starting over is now cheaper
                self._reset()

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        before = self.namespaces[name]
        if labels is None:
            self.namespaces.pop(name, None)
        else:
            self.namespaces[name] = {**Namespaces()[name], **labels}
        if self.namespaces[name] == before:
            return
        for query in list(self._tallies):
            if any(each.namespace_rules for each in query.peers):
                self._forget(query)

    def tally(self, query: Query) -> PodCounts:
        """The least recently used is forgotten, and recounted from the index if it comes back."""
        self._catch_up()
        entry = self._tallies.pop(query, None) or self._count(query)
        self._tallies[query] = entry
        if len(self._tallies) > MAX_QUERIES:
            self._forget(next(iter(self._tallies)))
        return entry[0]

    def _reset(self) -> None:
        self._stale: set[str] | None = None
        self._counted: dict[str, Pod] = {}
        self._uids: _Index[str] = _Index()
        self._tallies: dict[Query, tuple[PodCounts, Anchor]] = {}
        self._queries: _Index[Query] = _Index()

    def _catch_up(self) -> None:
        for uid in self._pods if self._stale is None else self._stale:
            if old := self._counted.pop(uid, None):
                self._uids.remove(uid, self._add(old, -1))
            if new := self._pods.get(uid):
                self._counted[uid] = new
                self._uids.add(uid, self._add(new, 1))
        self._stale, self.was_asked = set(), True

    def _add(self, pod: Pod, change: int) -> list[Hashable]:
        marks = _marks(pod)
        for query in self._queries.under(marks):
            if query.selects(pod, self.namespaces):
                self._tallies[query][0].add(pod, change)
        return marks

    def _count(self, query: Query) -> tuple[PodCounts, Anchor]:
        tally, anchor = PodCounts(), self._uids.rarest(query.anchors())
        for uid in self._uids.under(anchor):
            if query.selects(self._counted[uid], self.namespaces):
                tally.add(self._counted[uid], 1)
        self._queries.add(query, anchor)
        return tally, anchor

    def _forget(self, query: Query) -> None:
        self._queries.remove(query, self._tallies.pop(query)[1])


def _marks(pod: Pod) -> list[Hashable]:
    """Each sort of mark has its own type or length, so they cannot be confused."""
    marks: list[Hashable] = [_EVERY_POD, pod.namespace, *pod.labels.items()]
    return marks + [each.port for each in pod.host_ports] + [(claim,) for claim in pod.claims]
