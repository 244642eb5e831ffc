"""One request against one node's free hardware: an allocation, or the reason for none."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from isolcpuset.api.allocation import VERSION, Allocation, GpuGrant
from isolcpuset.api.request import Request
from isolcpuset.placement.allocator import reasons
from isolcpuset.placement.allocator.assign import allocation_of
from isolcpuset.placement.allocator.budget import Budget, OutOfBudget
from isolcpuset.placement.allocator.search import Search
from isolcpuset.placement.hardware.available import Available
from isolcpuset.placement.hardware.partitions import Partitions, compact_first

NODE_STEPS = 20_000
_SETUP_STEPS = 20  # what any search or diagnosis costs before its first step
_DIAGNOSIS_STEPS = 5000


class FitError(Struct, frozen=True):
    causes: tuple[str, ...]


class Solution(NamedTuple):
    allocation: Allocation | None  # with no UUIDs: see `with_uuids`
    spent: int
    complete: bool = True  # false if the steps ran out, so that it may fit all the same


@lru_cache(maxsize=8192)
def solve(
    request: Request, available: Available, steps: int, partitions: Partitions | None
) -> Solution:
    """Nodes of equal shape and state share one answer. It is cheaper to find than its cause."""
    if not available.shape.has_cpu_model(request.cpu_model):
        return Solution(None, 0)
    if request.is_empty:
        return Solution(Allocation(version=VERSION, groups=()), 0)
    usable = available.shape.gpus_of_model(request.gpu_model)
    offers = [usable]
    if partitions and (count := request.gpus):
        free = compact_first(partitions, available.gpu_mask, count)
        offers = [mask for mask in free if not mask & ~usable]
    budget = Budget(steps)
    try:
        for gpus in offers:
            budget.spend(_SETUP_STEPS)
            if plan := Search(request, available.with_gpus(gpus), budget).run():
                return Solution(allocation_of(request, plan, available), budget.spent)
    except OutOfBudget:
        return Solution(None, budget.spent, complete=False)
    return Solution(None, budget.spent)


def diagnose(
    request: Request, available: Available, partitions: Partitions | None, budget: Budget
) -> tuple[str, ...]:
    """Why the request does not fit, as exactly as the budget allows."""
    if budget.left <= 0:
        return (reasons.NO_ROOM,)
    causes, spent = _diagnose(request, available, min(budget.left, _DIAGNOSIS_STEPS), partitions)
    budget.spent += spent + _SETUP_STEPS
    return causes


@lru_cache(maxsize=4096)
def _diagnose(
    request: Request, available: Available, steps: int, partitions: Partitions | None
) -> tuple[tuple[str, ...], int]:
    budget = Budget(steps)
    try:
        return reasons.causes(request, available, partitions, budget), budget.spent
    except OutOfBudget:
        return (reasons.NO_ROOM,), budget.spent


def with_uuids(allocation: Allocation, uuids: Mapping[int, str]) -> Allocation:
    groups = [
        replace(group, gpus=tuple([GpuGrant(g.index, uuids.get(g.index)) for g in group.gpus]))
        if group.gpus
        else group
        for group in allocation.groups
    ]
    return replace(allocation, groups=tuple(groups))
