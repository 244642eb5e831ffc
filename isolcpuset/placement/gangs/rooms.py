"""How many members of one kind each node has room for: a bound at first, exact where it counts."""

from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from functools import lru_cache

import numpy as np

from isolcpuset.api.allocation import Allocation
from isolcpuset.api.gang import MAX_SIZE
from isolcpuset.api.resources import RESOURCES
from isolcpuset.placement.allocator.budget import Budget
from isolcpuset.placement.cache.cache import Cache
from isolcpuset.placement.cache.table import Mask, State
from isolcpuset.placement.cache.totals import CORES, GPUS
from isolcpuset.placement.cycle.filters import Filtered
from isolcpuset.placement.gangs.kinds import Kind
from isolcpuset.placement.gangs.network import Numbers
from isolcpuset.placement.gangs.packing import Effort, Rails, pack
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.plugins.hardware_fit import HardwareFit
from isolcpuset.placement.plugins.interface import Check
from isolcpuset.placement.plugins.scores import installed


def state_of(cache: Cache, row: int, pods: Iterable[Pod], without: Collection[str] = ()) -> State:
    """A node's free hardware, without the GPUs that are reserved against any of the pods."""
    table, closed = cache.table(), 0
    for pod in pods:
        closed |= cache.reservations.closed_to(pod, table.names[row])
    available = table.infos[row].available(without)
    return State(available and available.with_gpus(~closed), table.infos[row].partitions)


class Rooms:
    """It keeps what it has read, so it serves again when the cache is back as it was."""

    def __init__(
        self,
        cache: Cache,
        kind: Kind,
        checks: Sequence[Check],
        effort: Effort,
        *,
        empty: bool = False,
    ) -> None:
        """`empty` is as if all pods but the permanent ones were gone."""
        self.kind, self._effort = kind, effort
        self.filtered = state = Filtered(cache, kind.pod, Budget(), checks)
        self.rails: Rails | None = None
        self._found: dict[int, list[Allocation]] = {}
        self._plainly: Callable[[], Mask] | None = None
        self.counts = self._as_if_empty(state) if empty else self._as_it_is(state)
        for key in kind.apart:
            labelled = ~state.label(key).among([None])
            self.counts = np.where(labelled, np.minimum(self.counts, 1), self.counts)
        if kind.pod.host_ports or kind.pod.exclusive_claims:
            self.counts = np.minimum(self.counts, 1)

    def on(self, rails: Rails | None, nodes: Mask | bool = True) -> "Rooms":
        twin = copy(self)
        twin.counts = self.counts * nodes
        if rails != self.rails and any(group.nics for group in self.kind.pod.request.groups):
            twin.rails, twin._found = rails, {}
        return twin

    def one_a_node(self, nodes: Mask) -> "Rooms":
        twin = copy(self)
        twin.counts = np.minimum(self.counts, nodes)
        return twin

    def idle(self) -> Mask:
        """The nodes on which no pod has a GPU, or if the kind asks for none, a core."""
        table, column = self.filtered.table, GPUS if self.kind.pod.request.gpus else CORES
        untouched: Mask = table.totals[0, column] >= installed(table, column)
        return untouched

    def allocations(self, row: int, count: int) -> list[Allocation]:
        """If they are fewer, so are the counts of all nodes in that state from now on."""
        code, found = int(self.codes[row]), []
        if self._effort.is_hurried and self._plainly and not self._plainly()[row]:
            self._effort.cut_short = True  # what is left is kept, so hard nodes hide no easy one
        else:
            requests = [self.kind.pod.request] * count
            found = pack(requests, self.states[code], self.rails, self._effort)
        if len(found) < len(known := self._found.get(code, ())):  # the effort has run out since
            found = [*known[:count]]
        elif len(found) > len(known):
            self._found[code] = found
        if len(found) < count:
            self.counts = np.where(
                self.codes == code, np.minimum(self.counts, len(found)), self.counts
            )
        return found

    def verify(self, most: int, nodes: Mask | bool = True) -> None:
        """Make the counts exact, as far as they are below `most`."""
        rows = np.flatnonzero((self.counts > 0) & nodes)
        rows = rows[np.argsort(-self.counts[rows], kind="stable")]
        for row in np.sort(rows[np.unique(self.codes[rows], return_index=True)[1]]).tolist():
            self.allocations(row, min(int(self.counts[row]), most))

    def _as_it_is(self, state: Filtered) -> Numbers:
        cache, table, pod, result = state.cache, state.table, state.pod, state.result.copy()
        self.codes, self.states = table.states()
        if reserved := [
            table.rows[name] for name in cache.reservations.nodes() if pod.request.gpus
        ]:
            self.codes[reserved] = range(len(self.states), len(self.states) + len(reserved))
            self.states = [*self.states, *(state_of(cache, row, [pod]) for row in reserved)]
        most = np.full(len(table), float(MAX_SIZE))
        if not pod.request.is_empty:
            (fit := HardwareFit(state)).apply(result)
            most, self._plainly = np.minimum(most, fit.most()), lru_cache(fit.plainly)
        for name, amount in pod.resources.items():
            if amount:
                most = np.minimum(most, table.resource(name).free / amount)
        return np.where(result.kept, most, 0).astype(int)

    def _as_if_empty(self, state: Filtered) -> Numbers:
        table = state.table
        hardware = table.column("hardware", lambda n: (n.shape, n.partition_table, n.withdrawn))
        self.codes = hardware.codes.copy()
        self.states = states = [State(None, None)] * (self.codes.max() + 1)
        for code, row in zip(*np.unique(self.codes, return_index=True), strict=True):
            states[code] = State(table.infos[row].empty, table.infos[row].partitions)
        most = np.full(len(table), float(MAX_SIZE))
        settled = [(row, info) for row, info in enumerate(table.infos) if info.permanent]
        for name, amount in state.pod.resources.items():
            if amount:
                room = table.resource(name).allocatable.copy()
                for row, info in () if name in RESOURCES else settled:
                    room[row] -= sum([p.resources.get(name, 0) for p in info.permanent.values()])
                most = np.minimum(most, room / amount)
        return np.where(state.usable(evicting=True), np.maximum(most, 0), 0).astype(int)
