"""Whether one kind of hardware can serve groups that have each been given a place.

Once the places are fixed, cores, GPUs, NICs and hugepages are independent problems. Places are
nested or disjoint, so serving the narrowest first is exact for things that are interchangeable.
Cores of mixed widths and NIC bandwidth are bin packing, and are searched.

Each function answers per claim, in the order of the claims, or None if they cannot all be served.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from isolcpuset.placement.request import Group, Traffic
from isolcpuset.placement.shape import Core, GpuSlot, Place, Pool, Port, within

Quota = tuple[tuple[int, int], ...]  # (threads a core, cores)


class Claim(NamedTuple):
    group: Group
    place: Place


class OutOfBudget(Exception):
    """The search was stopped, which says nothing about whether the request fits."""


class Budget:
    """Counts steps rather than time, so the same input always gives the same answer."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def spend(self, steps: int = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise OutOfBudget


def narrowest_first(claims: Sequence[Claim]) -> list[int]:
    return sorted(range(len(claims)), key=lambda index: -len(claims[index].place))


def count_cores(cores: Sequence[Core]) -> Counter[tuple[Place, int]]:
    """Cores by place and width, for the machine and for each NUMA node."""
    counts: Counter[tuple[Place, int]] = Counter(((), len(core.threads)) for core in cores)
    counts.update((core.place, len(core.threads)) for core in cores if core.place)
    return counts


def core_quotas(
    claims: Sequence[Claim], free: Counter[tuple[Place, int]], budget: Budget
) -> list[Quota] | None:
    """How many cores of each width. Which ones is left to the CPU policy."""
    order = [index for index in narrowest_first(claims) if claims[index].group.cpus]
    widths = sorted({width for _, width in free}, reverse=True)
    quotas: list[Quota] = [()] * len(claims)
    dead_ends = set()

    def serve(step: int, left: dict[tuple[Place, int], int]) -> bool:
        if step == len(order):
            return True
        state = step, *left.values()
        if state in dead_ends:
            return False
        group, place = claims[order[step]]
        stock = [(width, n) for width in widths if (n := left.get((place[:1], width)))]
        for quota in _covers(group.cpus, stock, smt=group.smt):
            budget.spend()
            after = dict(left)
            for width, count in quota:
                for scope in {place[:1], ()}:
                    after[scope, width] -= count
            quotas[order[step]] = quota
            if serve(step + 1, after):
                return True
        dead_ends.add(state)
        return False

    return quotas if serve(0, free) else None


def _covers(cpus: int, stock: Sequence[tuple[int, int]], *, smt: bool) -> Iterator[Quota]:
    """Every way to supply `cpus` with no core to spare, wide cores first."""
    if cpus <= 0:
        yield ()
    elif cpus <= sum(count * (width if smt else 1) for width, count in stock):
        width, available = stock[0]
        each = width if smt else 1
        for count in range(min(available, -(-cpus // each)), -1, -1):
            for rest in _covers(cpus - count * each, stock[1:], smt=smt):
                yield ((width, count), *rest) if count else rest


def assign_gpus(claims: Sequence[Claim], free: Sequence[GpuSlot]) -> list[list[GpuSlot]] | None:
    left = list(free)
    chosen: list[list[GpuSlot]] = [[] for _ in claims]
    for index in narrowest_first(claims):
        group, place = claims[index]
        if group.gpus:
            chosen[index] = [gpu for gpu in left if within(gpu.place, place)][: group.gpus]
            if len(chosen[index]) < group.gpus:
                return None
            left = [gpu for gpu in left if gpu not in chosen[index]]
    return chosen


def assign_pages(claims: Sequence[Claim], free: Sequence[Pool]) -> list[list[Pool]] | None:
    left = {pool: pool.count for pool in free}
    chosen: list[list[Pool]] = [[] for _ in claims]
    for index in narrowest_first(claims):
        group, place = claims[index]
        for size, needed in group.hugepages:
            for pool in free:
                serves = pool.size == size and within((pool.numa,), place[:1])
                if serves and (count := min(needed, left[pool])):
                    chosen[index].append(Pool(pool.numa, size, count))
                    left[pool] -= count
                    needed -= count
            if needed:
                return None
    return chosen


class _Room(NamedTuple):
    rx: int
    tx: int
    slots: int
    reach: tuple[Place, ...]  # the claimed places that hold this NIC


def assign_ports(
    claims: Sequence[Claim], free: Sequence[Port], budget: Budget
) -> list[list[Port]] | None:
    """A NIC for each interface: the tightest that works, to keep the fast ones open."""
    flows = [
        (index, number, traffic)
        for index, claim in enumerate(claims)
        for number, traffic in enumerate(claim.group.nics)
    ]
    if not flows:
        return [[] for _ in claims]
    flows.sort(key=lambda flow: (-len(claims[flow[0]].place), -max(flow[2].rx, flow[2].tx)))
    places = list(dict.fromkeys(claim.place for claim in claims if claim.group.nics))
    rooms = [
        _Room(port.rx, port.tx, len(port.slots), tuple(p for p in places if within(port.place, p)))
        for port in free
    ]
    for place in places:
        inside = [traffic for index, _, traffic in flows if within(claims[index].place, place)]
        if _exceeds(inside, [room for room in rooms if place in room.reach]):
            return None
    chosen: dict[tuple[int, int], Port] = {}
    dead_ends = set()

    def serve(step: int) -> bool:
        if step == len(flows):
            return True
        budget.spend()
        state = tuple(sorted(rooms))  # which of two like NICs took a flow makes no difference
        if state in dead_ends:
            return False
        index, number, traffic = flows[step]
        for at, room in sorted(enumerate(rooms), key=lambda item: item[1].rx + item[1].tx):
            rx, tx = room.rx - traffic.rx, room.tx - traffic.tx
            if room.slots and rx >= 0 and tx >= 0 and claims[index].place in room.reach:
                rooms[at] = _Room(rx, tx, room.slots - 1, room.reach)
                chosen[index, number] = free[at]
                if serve(step + 1):
                    return True
                rooms[at] = room
        dead_ends.add(state)
        return False

    if not serve(0):
        return None
    return [
        [chosen[index, number] for number in range(len(claim.group.nics))]
        for index, claim in enumerate(claims)
    ]


def _exceeds(flows: Sequence[Traffic], rooms: Sequence[_Room]) -> bool:
    return (
        len(flows) > sum(room.slots for room in rooms)
        or sum(flow.rx for flow in flows) > sum(max(room.rx, 0) for room in rooms)
        or sum(flow.tx for flow in flows) > sum(max(room.tx, 0) for room in rooms)
    )
