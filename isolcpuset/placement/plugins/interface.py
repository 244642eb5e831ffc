"""Narrowing the fleet down, while keeping what is needed to say why each node was dropped."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from isolcpuset.placement.cache.table import Column, Mask

Why = str | Callable[[Mask], Mapping[str, int]]  # one cause, or causes counted over some nodes


class FilterResult:
    """Causes are worked out only for a refusal, so a pod that fits never pays for them."""

    def __init__(self, size: int) -> None:
        self.kept: Mask = np.ones(size, dtype=bool)
        self._steps: list[tuple[Mask, Mask, Why]] = []

    def copy(self) -> "FilterResult":
        twin = FilterResult(0)
        twin.kept, twin._steps = self.kept, list(self._steps)
        return twin

    def keep(self, passing: Mask, why: Why) -> None:
        self.keep_all([(passing, why)])

    def keep_all(self, checks: Iterable[tuple[Mask, Why]]) -> None:
        """A node that fails several of these is counted under each, as kube-scheduler does."""
        before = self.kept
        for passing, why in checks:
            self._steps.append((before, passing, why))
            self.kept = self.kept & passing

    def keep_without(self, obstacles: Column[str | None]) -> None:
        """Keep the nodes whose obstacle is None."""

        def count(dropped: Mask) -> dict[str, int]:
            counts = np.bincount(obstacles.codes[dropped], minlength=len(obstacles.values))
            return {why: int(n) for why, n in zip(obstacles.values, counts, strict=True) if why}

        self.keep(obstacles.codes == obstacles.code_of.get(None, -1), count)

    def causes(self, among: Mask | None = None) -> Counter[str]:
        causes: Counter[str] = Counter()
        for before, passing, why in self._steps:
            dropped = before & ~passing if among is None else among & before & ~passing
            if count := int(np.count_nonzero(dropped)):
                causes.update({why: count} if isinstance(why, str) else why(dropped))
        return +causes
