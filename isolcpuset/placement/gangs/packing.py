"""Several pods on one node: one after another, and where that fails, in one exact search."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from msgspec.structs import asdict, replace

from isolcpuset.api.allocation import Allocation, HelperGrant
from isolcpuset.api.request import Request
from isolcpuset.placement.allocator.budget import Budget
from isolcpuset.placement.allocator.matcher import NODE_STEPS, Solution, solve
from isolcpuset.placement.allocator.shares import Share, SharedGroup
from isolcpuset.placement.cache.table import State
from isolcpuset.placement.cycle.schedule import plain_steps
from isolcpuset.placement.hardware.available import Available
from isolcpuset.placement.hardware.footprint import footprint_of
from isolcpuset.placement.hardware.partitions import Partitions, compact_first

Rails = tuple[int, ...]  # positions of NICs, ascending, once for each interface of a member
_QUICK_FAILURE_STEPS = 100


class _Search(NamedTuple):
    request: Request
    available: Available
    partitions: Partitions | None
    ports: Rails | None


class Effort(Budget):
    """Never raises: past its limit, only what takes no backtracking is tried.

    `backtracked` counts the steps of single pods' hard searches, which any number of nodes may
    need. Past half the limit only short ones are made, and past the limit none.
    """

    __slots__ = ("_hard", "_most_backtracked", "backtracked", "cut_short", "firm")

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self.cut_short = self.firm = False
        self.backtracked, self._most_backtracked = 0, limit
        self._hard: dict[_Search, tuple[Solution, Available]] = {}  # each is paid for once

    def renew(self) -> None:
        self.spent, self.backtracked, self.cut_short = 0, 0, False

    @property
    def is_hurried(self) -> bool:
        return 2 * self.backtracked > self._most_backtracked

    def search(self, search: _Search) -> tuple[Allocation | None, Available]:
        """For one pod, with what it leaves."""
        result = self._hard.get(search) if self._hard else None
        if result is None:
            if self.backtracked > self._most_backtracked:
                self.cut_short = True
                return None, search.available
            plain = plain_steps(search.request)
            result = _next(search, min(plain, NODE_STEPS) if self.is_hurried else NODE_STEPS)
            allocation, spent, _ = result[0]
            if (beyond := spent - (plain if allocation else _QUICK_FAILURE_STEPS)) > 0:
                self.backtracked += beyond
                self._hard[search] = result
        (allocation, spent, complete), left = result
        self.spent += spent
        self.cut_short |= not complete
        return allocation, left

    @contextmanager
    def at_most(self, steps: int) -> Iterator[None]:
        """For what is only preferred. The limit is `firm`: past it, nothing more is tried."""
        before = self.limit, self.cut_short
        self.limit, self.firm = self.spent + steps, True
        try:
            yield
        finally:
            (self.limit, self.cut_short), self.firm = before, False

    def allows(self, steps: int = 0) -> bool:
        """A refusal is noted, since the answer may then be wrong."""
        self.spent += steps
        self.cut_short |= self.left <= 0
        return self.left > 0


def pack(
    requests: Sequence[Request], state: State, rails: Rails | None, effort: Effort
) -> list[Allocation]:
    """For the longest start of the requests that fits. The allocations have no UUIDs."""
    assert state.available
    available, ports = _on_rails(state.available, rails)
    found: list[Allocation] = []
    left = available
    for request in requests:
        allocation, left = effort.search(_Search(request, left, state.partitions, ports))
        if not allocation:
            break
        found.append(allocation)
    while 0 < len(found) < len(requests):
        more = requests[: len(found) + 1]
        if not (together := _together(more, available, state.partitions, ports, effort)):
            break
        found = together
    return found


@lru_cache(maxsize=4096)
def _on_rails(available: Available, rails: Rails | None) -> tuple[Available, Rails | None]:
    """With only those NICs, and the same as the shape numbers them."""
    if rails is None:
        return available, None
    own, siblings = available.shape.rails, available.shape.pcie.siblings
    kept = {n for port, rail in enumerate(own) if rail in rails for n in siblings[port]}
    slots = [free if port in kept else 0 for port, free in enumerate(available.slots)]
    return replace(available, slots=tuple(slots)), tuple(own.index(r) for r in rails if r in own)


@lru_cache(maxsize=16384)
def _next(search: _Search, steps: int) -> tuple[Solution, Available]:
    request, available, partitions, ports = search
    if ports is not None:
        groups = (SharedGroup(**asdict(g), share=Share(0, ports=ports)) for g in request.groups)
        request = replace(request, groups=tuple(groups))
    solution = solve(request, available, steps, partitions)
    if solution.allocation and not request.is_empty:
        available = available.less([footprint_of(available.shape, {}, solution.allocation)])
    return solution, available


def _together(
    requests: Sequence[Request],
    available: Available,
    partitions: Partitions | None,
    ports: Rails | None,
    effort: Effort,
) -> list[Allocation] | None:
    if not all(available.shape.has_cpu_model(request.cpu_model) for request in requests):
        return None
    # Pods that no share tells apart are interchangeable, which spares most of the search.
    quotas = ports if ports and (len(set(ports)) > 1 or available.shape.pcie.shared) else None
    for masks in _gpu_masks(requests, available, partitions):
        if not effort.allows(len(requests)):
            break
        groups = [
            SharedGroup(**asdict(group), share=Share(pod if quotas else 0, mask, quotas))
            for pod, (request, mask) in enumerate(zip(requests, masks, strict=True))
            for group in request.parts()
        ]
        allocation, spent, complete = solve(Request(tuple(groups)), available, NODE_STEPS, None)
        effort.spent += spent
        if allocation:
            return list(_split(allocation, requests))
        effort.cut_short |= not complete
    return None


def _gpu_masks(
    requests: Sequence[Request], available: Available, partitions: Partitions | None
) -> Iterator[tuple[int, ...]]:
    """Each way to say which GPUs each pod may have: those of its model, or one partition."""
    models = [available.shape.gpus_of_model(request.gpu_model) for request in requests]
    if sum(request.gpus for request in requests) > available.gpu_mask.bit_count():
        return

    def extend(masks: tuple[int, ...], free: int) -> Iterator[tuple[int, ...]]:
        assert partitions
        if (pod := len(masks)) == len(requests):
            yield masks
        elif not requests[pod].gpus:
            yield from extend((*masks, 0), free)
        else:
            least = masks[-1] if pod and requests[pod] == requests[pod - 1] else 0
            for mask in compact_first(partitions, free, requests[pod].gpus):
                if mask > least and not mask & ~models[pod]:
                    yield from extend((*masks, mask), free & ~mask)

    yield from extend((), available.gpu_mask) if partitions else [tuple(models)]


def _split(allocation: Allocation, requests: Sequence[Request]) -> Iterator[Allocation]:
    grants = iter(allocation.groups)
    for request in requests:
        groups = tuple(islice(grants, len(request.groups)))
        last = next(grants) if request.helpers.cpus else None
        helpers = HelperGrant(last.cpus, last.idle) if last else None
        yield replace(allocation, groups=groups, helpers=helpers)
