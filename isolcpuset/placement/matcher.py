"""One request against one node's free hardware: an allocation, or the reason for none."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from isolcpuset.placement import reasons
from isolcpuset.placement.allocation import (
    VERSION,
    Allocation,
    GpuGrant,
    GroupGrant,
    HelperGrant,
    NicGrant,
)
from isolcpuset.placement.packed import packed
from isolcpuset.placement.quantity import format_bytes
from isolcpuset.placement.request import Request, Traffic
from isolcpuset.placement.search import Plan, Search
from isolcpuset.placement.shape import Pool, Port, within
from isolcpuset.placement.supply import Budget, OutOfBudget, narrowest_first
from isolcpuset.placement.vacancy import Vacancy
from isolcpuset.topology.cpuset import CpuSet


class Misfit(Struct, frozen=True):
    causes: tuple[str, ...]


@lru_cache(maxsize=16384)
def match(request: Request, vacancy: Vacancy, steps: int) -> Allocation | Misfit:
    """Nodes of equal shape and state share one answer, so it holds no UUIDs: see `with_uuids`."""
    search = Search(request, vacancy, Budget(steps))
    try:
        plan = search.run()
        if plan is None:
            search.budget = Budget(steps)
            return Misfit(reasons.diagnose(search, request.gpu_model))
    except OutOfBudget:
        return Misfit((reasons.OUT_OF_BUDGET,))
    grants = list(_grants(plan, vacancy))
    helpers = grants.pop() if request.helpers.cpus else None
    return Allocation(
        version=VERSION,
        groups=tuple(grants),
        helpers=HelperGrant(helpers.cpus, helpers.idle) if helpers else None,
    )


def with_uuids(allocation: Allocation, uuids: Mapping[int, str]) -> Allocation:
    groups = (
        replace(group, gpus=tuple(GpuGrant(gpu.index, uuids.get(gpu.index)) for gpu in group.gpus))
        for group in allocation.groups
    )
    return replace(allocation, groups=tuple(groups))


def _grants(plan: Plan, vacancy: Vacancy) -> Iterator[GroupGrant]:
    held = _choose_cores(plan, vacancy)
    slots = {port.address: iter(port.slots) for port in vacancy.ports}
    for index, (group, _) in enumerate(plan.claims):
        gpus, ports, pages = plan.gpus[index], plan.ports[index], plan.pages[index]
        cores = [core for core in vacancy.cores if core.threads.bits & held[index].bits]
        threads = [cpu for core in cores for cpu in list(core.threads)[: None if group.smt else 1]]
        cpus = CpuSet(threads[: group.cpus])
        places = {core.place for core in cores} | {(pool.numa,) for pool in pages}
        places |= {gpu.place[:1] for gpu in gpus} | {port.place[:1] for port in ports}
        numa = tuple(sorted(int(place[0]) for place in places if place))
        split = {pool.numa: _amounts(p for p in pages if p.numa == pool.numa) for pool in pages}
        yield GroupGrant(
            name=group.name,
            numa=numa,
            cpus=cpus,
            idle=held[index] - cpus,
            gpus=tuple(GpuGrant(gpu.index) for gpu in gpus),
            nics=tuple(
                _nic_grant(port, next(slots[port.address]), traffic)
                for port, traffic in zip(ports, group.nics, strict=True)
            ),
            hugepages=_amounts(pages),
            hugepages_by_numa=split if len(numa) > 1 else {},
        )


def _nic_grant(port: Port, vf: str | None, traffic: Traffic) -> NicGrant:
    return NicGrant(
        name=port.name,
        address=None if vf and port.name else port.address,  # DPDK opens a whole NIC by address
        vf=vf,
        rx=_gbps(traffic.rx),
        tx=_gbps(traffic.tx),
    )


def _choose_cores(plan: Plan, vacancy: Vacancy) -> list[CpuSet]:
    """Every thread of each claim's cores."""
    held = [CpuSet()] * len(plan.claims)
    taken = CpuSet()
    for index in narrowest_first(plan.claims):
        numa = plan.claims[index].place[:1]
        for width, count in plan.cores[index]:
            offered = CpuSet.union(
                core.threads
                for core in vacancy.cores
                if len(core.threads) == width and within(core.place, numa)
            )
            held[index] |= packed(vacancy.shape.layout, offered - taken, width * count)
        taken |= held[index]
    return held


def _amounts(pages: Iterable[Pool]) -> dict[str, str]:
    counts: Counter[int] = Counter()
    for pool in pages:
        counts[pool.size] += pool.count
    return {format_bytes(size): format_bytes(size * count) for size, count in counts.items()}


def _gbps(bits: int) -> int | float:
    return bits / 10**9 if bits % 10**9 else bits // 10**9
