"""One request against one node's free hardware: an allocation, or the reason for none."""

from collections.abc import Mapping
from functools import lru_cache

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

SEARCH_STEPS = 50_000


class FitError(Struct, frozen=True):
    causes: tuple[str, ...]


def match(
    request: Request,
    available: Available,
    steps: int = SEARCH_STEPS,
    partitions: Partitions | None = None,
) -> Allocation | FitError:
    """Nodes of equal shape and state share one answer, so it holds no UUIDs: see `with_uuids`."""
    outcome = solve(request, available, steps, partitions)
    return (
        FitError(reasons.diagnose(request, available, partitions)) if outcome is None else outcome
    )


@lru_cache(maxsize=8192)
def solve(
    request: Request, available: Available, steps: int, partitions: Partitions | None
) -> Allocation | FitError | None:
    """None if it does not fit, which is cheaper to find than why. A Misfit ran out of steps."""
    if not available.shape.has_cpu_model(request.cpu_model):
        return None
    if request.is_empty:
        return Allocation(version=VERSION, groups=())
    usable = available.shape.gpus_of_model(request.gpu_model)
    offers = [usable]
    if partitions and (count := request.gpus):
        offers = [
            m for m in compact_first(partitions, available.gpu_mask, count) if not m & ~usable
        ]
    budget = Budget(steps)
    try:
        for gpus in offers:
            if plan := Search(request, available.with_gpus(gpus), budget).run():
                return allocation_of(request, plan, available)
    except OutOfBudget:
        return FitError((reasons.OUT_OF_BUDGET,))
    return None


def with_uuids(allocation: Allocation, uuids: Mapping[int, str]) -> Allocation:
    groups = [
        replace(group, gpus=tuple([GpuGrant(g.index, uuids.get(g.index)) for g in group.gpus]))
        if group.gpus
        else group
        for group in allocation.groups
    ]
    return replace(allocation, groups=tuple(groups))
