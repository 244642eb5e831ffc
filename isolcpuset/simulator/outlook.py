"""Of a pod or gang that does not fit: whether that is for now, or for good on this fleet."""

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

from isolcpuset.placement.allocator.budget import Budget
from isolcpuset.placement.cache.cache import Cache
from isolcpuset.placement.cache.usage import usage_of
from isolcpuset.placement.cycle.never import Never, never_fits
from isolcpuset.placement.gangs.decide import could_ever_fit
from isolcpuset.placement.gangs.membership import is_loner
from isolcpuset.placement.model.pod import Pod
from isolcpuset.simulator.gangs import waiter_of

TOO_FEW = "Not now: it needs"
_STEPS = 1_000_000  # a person waits for this, and some seconds are no loss


class Outlooks:
    """Good until the cache changes."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._nevers: dict[Hashable, Never | None] = {}

    def of(self, pods: Sequence[Pod]) -> dict[str, Any]:
        """Empty if it is not the fleet that they wait for. `pods` are a gang's, or one pod."""
        cache, pod = self._cache, pods[0]
        if not (waiter := waiter_of(cache, pods, (0, 0), preemption=False)):
            return {}
        members, never = waiter.members, next(filter(None, map(self._never, pods)), None)
        if not (never or is_loner(cache, pod) or could_ever_fit(cache, waiter.gang, members)):
            most = bisect_left(
                range(1, len(members)),
                True,
                key=lambda size: not could_ever_fit(cache, waiter.gang, members[:size]),
            )
            where = f"one {waiter.gang.within}" if waiter.gang.within else "the fleet"
            because = f"{where} holds at most {most} of its {len(members)} members"
            never = Never(because, f"a size of {most}") if most else None
        if never:
            return {"never": True, "remedy": never.remedy, "outlook": str(never)}
        return {"never": False, "outlook": self._not_now(pod, sum(p.request.gpus for p in members))}

    def _never(self, pod: Pod) -> Never | None:
        rules = tuple(pod.node_selector.items()), pod.node_affinity, pod.tolerations, pod.groups
        key = pod.request, rules, tuple(pod.resources.items()), pod.problem
        if key not in self._nevers:
            self._nevers[key] = never_fits(self._cache, pod, Budget(_STEPS))
        return self._nevers[key]

    @cached_property
    def _free_gpus(self) -> list[int]:
        usages = (usage_of(self._cache, node) for node in self._cache.nodes())
        return [usage.free["gpus"] for usage in usages if usage and usage.free["gpus"]]

    def _not_now(self, pod: Pod, gpus: int) -> str:
        free = self._free_gpus if gpus else []
        if sum(free) < gpus:
            return f"{TOO_FEW} {gpus} GPU{'s' * (gpus > 1)}, and the fleet has {sum(free)} free."
        if free and sum(each // (pod.request.gpus or 1) for each in free) * pod.request.gpus < gpus:
            return (
                f"Not now: {sum(free)} GPUs are free, but on {len(free)} nodes, with at most"
                f" {max(free)} on one. `isolcpuset defrag --for {pod.key}` looks for moves."
            )
        return "Not now: the fleet has the hardware, but not free for it."
