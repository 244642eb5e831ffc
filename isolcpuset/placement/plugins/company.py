"""Where other pods and its own volumes let a pod go: kube-scheduler's filters, in their order."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from isolcpuset.placement.cache.pod_index import Counts, PodCounts, PodIndex, Query
from isolcpuset.placement.cache.table import Mask, Table
from isolcpuset.placement.model.affinity import AffinityTerm, PodSelector, SpreadRule
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.plugins import filters

PORTS = "node(s) didn't have free ports for the requested pod ports"
CLAIM_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode"
    " already in-use by another pod"
)
SKEW = "node(s) didn't match pod topology spread constraints"
AFFINITY = "node(s) didn't match pod affinity rules"
ANTI_AFFINITY = "node(s) didn't match pod anti-affinity rules"
REPELLED = "node(s) didn't satisfy existing pods anti-affinity rules"


class Check(NamedTuple):
    passing: Mask
    why: str
    curable: bool = True  # by an eviction


class _Count(NamedTuple):
    counts: Counts
    includes: Callable[[Pod], bool]


class Company:
    """Good until the fleet changes."""

    def __init__(
        self,
        table: Table,
        pod: Pod,
        pod_index: PodIndex,
        repelled: Sequence[tuple[AffinityTerm, PodCounts]],
    ) -> None:
        self._table, self._pod, self._pod_index = table, pod, pod_index
        self._counts: dict[Query | AffinityTerm, _Count] = {
            term: _Count(tally.counts(table), partial(_carries, term)) for term, tally in repelled
        }
        self._repelled = [term for term, _ in repelled]
        self.checks = list(self._checks(()))

    def minds(self, other: Pod) -> bool:
        """Whether that pod's going could change an answer."""
        return any(count.includes(other) for count in self._counts.values())

    def objection(self, row: int, gone: Sequence[Pod] = ()) -> str | None:
        checks = self._checks(gone) if any(map(self.minds, gone)) else self.checks
        return next((check.why for check in checks if not check.passing[row]), None)

    def _checks(self, gone: Sequence[Pod]) -> Iterator[Check]:
        table, pod = self._table, self._pod
        for port in pod.host_ports:
            yield Check(self._count(Query(port=port), gone) == 0, PORTS)
        for claim in pod.exclusive_claims:
            users = Query((PodSelector((), frozenset([pod.namespace])),), claim=claim)
            yield Check(np.full(len(table), not self._count(users, gone).any()), CLAIM_IN_USE)
        for terms, why in pod.volume_affinity:
            reachable = table.remember(("volume", terms), partial(filters.selects, table, terms))
            yield Check(reachable, why, curable=False)
        for spread in pod.spread:
            missing = f"{SKEW} (missing required label)"
            yield Check(self._has(spread.topology_key), missing, curable=False)
            yield Check(self._even(spread, gone), SKEW)
        if pod.affinity:
            yield Check(self._attracted(gone), AFFINITY, curable=False)
        for term in pod.anti_affinity:
            counts = self._count(Query((term.peers,)), gone)
            yield Check(~self._near(term.topology_key, counts), ANTI_AFFINITY)
        for term in self._repelled:
            yield Check(~self._near(term.topology_key, self._count(term, gone)), REPELLED)

    def _attracted(self, gone: Sequence[Pod]) -> Mask:
        """A pod counts only if it meets all the terms. The first of a group goes anywhere."""
        terms = self._pod.affinity
        query = Query(tuple(term.peers for term in terms))
        counts = self._count(query, gone)
        masks = [self._near(term.topology_key, counts) for term in terms]
        if not any(map(np.any, masks)) and query.selects(self._pod, self._pod_index.namespaces):
            masks = [self._has(term.topology_key) for term in terms]
        return reduce(np.logical_and, masks)

    def _even(self, spread: SpreadRule, gone: Sequence[Pod]) -> Mask:
        table, pod = self._table, self._pod
        eligible = reduce(np.logical_and, [self._has(each.topology_key) for each in pod.spread])
        if spread.honours_affinity:
            eligible = eligible & filters.selected(table, pod)
        if spread.honours_taints:
            eligible = eligible & filters.tolerated(table, pod)
        query, codes = Query((spread.peers,), staying=True), table.label(spread.topology_key).codes
        # To kube-scheduler an empty selector counts no running pod, though it matches this one.
        counts = self._count(query, gone) * eligible if spread.peers.rules else np.zeros(len(table))
        sums = np.bincount(codes, counts)
        domains = sums[np.bincount(codes, eligible) > 0]
        least = domains.min() if len(domains) >= spread.min_domains else 0
        itself = query.selects(pod, self._pod_index.namespaces)
        even: Mask = (sums + itself - least <= spread.max_skew)[codes]
        return even

    def _count(self, key: Query | AffinityTerm, gone: Sequence[Pod]) -> NDArray[Any]:
        if key not in self._counts:
            assert isinstance(key, Query)
            includes = partial(key.selects, known=self._pod_index.namespaces)
            self._counts[key] = _Count(self._pod_index.tally(key).counts(self._table), includes)
        counts, counted = self._counts[key]
        if gone:
            counts = counts.copy()
            for other in filter(counted, gone):
                counts[self._table.rows[other.node or ""]] -= 1
        return counts

    def _has(self, key: str) -> Mask:
        column = self._table.label(key)
        has: Mask = column.codes != column.code_of.get(None, -1)
        return has

    def _near(self, key: str, counts: NDArray[Any]) -> Mask:
        """The nodes that share a value of that label with one that has a count."""
        column = self._table.label(key)
        return (np.bincount(column.codes, counts) > 0)[column.codes] & self._has(key)


def _carries(term: AffinityTerm, pod: Pod) -> bool:
    return term in pod.anti_affinity
