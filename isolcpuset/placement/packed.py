"""The kubelet's packed choice of CPUs, tie-breaks included."""

from collections.abc import Sequence
from typing import NamedTuple

from isolcpuset.topology.cpuset import CpuSet


class Layout(NamedTuple):
    """The CPUs of each unit of the whole machine, ordered by the unit's id."""

    numa: tuple[CpuSet, ...]
    sockets: tuple[CpuSet, ...]
    cores: tuple[CpuSet, ...]

    def levels(self) -> tuple[tuple[CpuSet, ...], ...]:
        """From the largest units to the smallest."""
        if len(self.sockets) >= len(self.numa):
            return self.numa, self.sockets, self.cores
        return self.sockets, self.numa, self.cores


def packed(layout: Layout, free: CpuSet, count: int) -> CpuSet:
    """`count` of `free`: whole units while they fit, largest first, then single CPUs."""
    levels = layout.levels()
    taken = CpuSet()
    for depth in range(1, len(levels) + 1):
        for unit in _fullest_first(levels[:depth], free - taken):
            if unit <= free and not unit & taken and len(taken) + len(unit) <= count:
                taken |= unit
                if len(taken) == count:
                    return taken
    rest = free - taken
    singles = [cpu for core in _fullest_first(levels, rest) for cpu in core & rest]
    return taken | CpuSet(singles[: count - len(taken)])


def _fullest_first(levels: Sequence[Sequence[CpuSet]], free: CpuSet) -> list[CpuSet]:
    """The last level's units that have a free CPU, parent by parent."""
    order = [free]
    for units in levels:
        live = [unit for unit in units if unit.bits & free.bits]
        live.sort(key=lambda unit: (unit.bits & free.bits).bit_count())
        order = [unit for parent in order for unit in live if unit.bits & parent.bits]
    return list(dict.fromkeys(order))
