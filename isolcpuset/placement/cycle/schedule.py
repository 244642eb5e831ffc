"""One pod against the fleet: screen every node at once, then search the best ones exactly."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial

import numpy as np

from isolcpuset.api.allocation import Allocation
from isolcpuset.placement.allocator import reasons
from isolcpuset.placement.allocator.matcher import SEARCH_STEPS, FitError, match, solve, with_uuids
from isolcpuset.placement.cache.reservations import Reservations
from isolcpuset.placement.cache.table import Mask, Table
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.plugins.company import PORTS, Company
from isolcpuset.placement.plugins.hardware_fit import Screen
from isolcpuset.placement.plugins.interface import FilterResult
from isolcpuset.placement.plugins.scores import Ranker, Scores

# Each search that runs out halves the next, so that one pod cannot stall the others.
MAX_CUT_SHORT = 6
_MAX_DIAGNOSED = 128


class Trial:
    """Good until the fleet changes."""

    def __init__(
        self,
        table: Table,
        pod: Pod,
        admitted: FilterResult,
        reservations: Reservations,
        company: Company | None = None,
    ) -> None:
        self._table, self._pod = table, pod
        self._admitted = admitted
        self._reservations = reservations
        self.company = company  # None if only room matters to the pod

    def nodes(self, *, evicting: bool = False) -> list[str]:
        """Those that the pod may use, however full they are; or might, after an eviction."""
        return [self._table.names[row] for row in np.flatnonzero(self._usable(evicting)).tolist()]

    def _usable(self, evicting: bool = False) -> Mask:
        usable = self._admitted.kept
        for check in self.company.checks if self.company else ():
            if not (evicting and check.curable):
                usable = usable & check.passing
        return usable

    def attempt(self, name: str, without: Collection[str] = ()) -> Allocation | FitError:
        """The exact answer for one node, as if the pods with those UIDs were gone."""
        table, pod = self._table, self._pod
        row = table.rows[name]
        if not self._admitted.kept[row]:
            return FitError(tuple(self._admitted.causes(np.arange(len(table)) == row)))
        info, node = table.info[row], table.nodes[row]
        gone = [info.pods[uid] for uid in set(without) if uid in info.pods]
        if self.company and (objection := self.company.objection(row, gone)):
            return FitError((objection,))
        unknown = [key for uid, key in info.unknown_holders.items() if uid not in without]
        if unknown and not pod.request.is_empty:
            return FitError((_unreadable(unknown),))
        shortages = [
            _shortage(resource)
            for resource, amount in pod.resources.items()
            if amount
            and amount + info.requested[resource] - sum(p.resources.get(resource, 0) for p in gone)
            > node.allocatable.get(resource, 0)
        ]
        return FitError(tuple(shortages)) if shortages else self._match(row, without)

    def best(self, ranker: Ranker) -> tuple[str, Allocation] | FilterResult:
        """A node and its hardware, or else the empty sieve, which knows why."""
        table, pod = self._table, self._pod
        sieve, screen = self._admitted.copy(), Screen(table, pod.request)
        checks = self.company.checks if self.company else ()
        for check in checks:
            if check.why == PORTS:  # kube-scheduler tries ports, then room, then the rest
                sieve.keep(check.passing, check.why)
        if not pod.request.is_empty and table.unreadable.any():
            sieve.keep(~table.unreadable, self._unreadable_causes)
        sieve.keep_all(
            (table.resource(name).free >= float(amount), _shortage(name))
            for name, amount in pod.resources.items()
            if amount
        )
        for check in checks:
            if check.why != PORTS:
                sieve.keep(check.passing, check.why)
        if not pod.request.is_empty:
            screen.apply(sieve)
        if not sieve.kept.any():
            return sieve
        scores = np.where(sieve.kept, ranker.scores(table, pod, screen, self._usable()), np.inf)
        return self._reserved(scores) or self._search(sieve, scores) or sieve

    def _reserved(self, scores: Scores) -> tuple[str, Allocation] | None:
        """An owner uses what is held for it before it takes from everyone."""
        held = self._reservations.held_for(self._pod) if self._pod.request.gpus else {}
        for row in sorted((self._table.rows[name] for name in held), key=lambda r: (scores[r], r)):
            name = self._table.names[row]
            if scores[row] < np.inf:
                outcome = self._solve(row, held[name], SEARCH_STEPS // 8)
                if isinstance(outcome, Allocation):
                    return name, outcome
        return None

    def _search(self, sieve: FilterResult, scores: Scores) -> tuple[str, Allocation] | None:
        """If it finds nothing, it leaves the sieve empty."""
        table, pod = self._table, self._pod
        cut_short: list[int] = []
        misses = 0
        for row in _best_first(scores):
            if not sieve.kept[row]:
                continue
            closed = self._reservations.closed_to(pod, table.names[row])
            outcome = self._solve(row, ~closed, SEARCH_STEPS >> len(cut_short))
            if isinstance(outcome, Allocation):
                return table.names[row], outcome
            if outcome is not None:
                cut_short.append(row)
                if len(cut_short) == MAX_CUT_SHORT:
                    cut_short += np.flatnonzero(sieve.kept & (scores >= scores[row])).tolist()
                    break
            elif (misses := misses + 1).bit_count() == 1 and misses > 2:
                self._drop_if_hopeless(sieve, row)
        searched = np.ones(len(table), dtype=bool)
        searched[cut_short] = False
        sieve.keep(searched, reasons.OUT_OF_BUDGET)
        sieve.keep(~searched, self._misfit_causes)
        return None

    def _drop_if_hopeless(self, sieve: FilterResult, row: int) -> None:
        """What does not fit an empty node fits no node of that shape."""
        table, request = self._table, self._pod.request
        empty = table.info[row].empty
        assert empty
        if solve(request, empty, SEARCH_STEPS // 8, None) is None:
            others = ~table.column("shape", lambda node: node.shape).among([empty.shape])
            sieve.keep_all((others, cause) for cause in reasons.diagnose(request, empty, None))

    def _solve(self, row: int, gpus: int, steps: int) -> Allocation | FitError | None:
        info = self._table.info[row]
        available = info.available()
        assert available
        outcome = solve(self._pod.request, available.with_gpus(gpus), steps, info.partitions)
        if isinstance(outcome, Allocation):
            return with_uuids(outcome, self._table.nodes[row].gpu_uuids)
        return outcome

    def _match(self, row: int, without: Collection[str] = ()) -> Allocation | FitError:
        info, node = self._table.info[row], self._table.nodes[row]
        available = info.available(without)
        assert available
        against = partial(match, self._pod.request, partitions=info.partitions)
        closed = self._reservations.closed_to(self._pod, node.name)
        outcome = against(available.with_gpus(~closed))
        if isinstance(outcome, Allocation):
            return with_uuids(outcome, node.gpu_uuids)
        if closed and isinstance(against(available), Allocation):
            return FitError((reasons.RESERVED,))
        return outcome

    def _misfit_causes(self, dropped: Mask) -> Counter[str]:
        """These all passed the screen. Past a number, one node speaks for others of its shape."""
        table, causes = self._table, Counter[str]()
        spoken: dict[object, tuple[str, ...]] = {}
        for number, row in enumerate(np.flatnonzero(dropped).tolist()):
            node = table.nodes[row]
            kind = (
                node.shape,
                node.partition_table,
                self._reservations.closed_to(self._pod, node.name),
            )
            if number < _MAX_DIAGNOSED or kind not in spoken:
                outcome = self._match(row)
                spoken[kind] = outcome.causes if isinstance(outcome, FitError) else ()
            for cause in spoken[kind]:
                causes[cause] += 1
        return causes

    def _unreadable_causes(self, dropped: Mask) -> Counter[str]:
        info = (self._table.info[row] for row in np.flatnonzero(dropped))
        return Counter(_unreadable(each.unknown_holders.values()) for each in info)


def _best_first(scores: Scores) -> Iterator[int]:
    """The first usually fits, so the rest are sorted only if it does not. Ties go by name."""
    yield int(scores.argmin())
    rows = np.flatnonzero(scores < np.inf)
    yield from rows[scores[rows].argsort(kind="stable")][1:].tolist()


def _shortage(resource: str) -> str:
    return "Too many pods" if resource == "pods" else f"Insufficient {resource}"


def _unreadable(holders: Collection[str]) -> str:
    return f"node(s) had a pod whose allocation is unreadable ({min(holders)})"
