"""The mix of pods that arrive, which the objective A_BINPACK follows."""

from collections import OrderedDict
from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

MAX_UIDS = 20_000
_MEMORY = 100  # pods; the mean of the demand is exact up to here, and exponential after


class DemandHistory:
    def __init__(self, resources: int) -> None:
        self._seen: OrderedDict[Hashable, bool] = OrderedDict()
        self._pods = 0
        self.mean = np.zeros(resources)
        self.covariance = np.zeros((resources, resources))

    def observe(self, uid: Hashable, demand: NDArray[np.float64]) -> None:
        """Count a pod's demand, before it is scored. A retry counts for nothing."""
        is_retry, self._seen[uid] = self._seen.pop(uid, False), True
        if len(self._seen) > MAX_UIDS:
            self._seen.popitem(last=False)
        if is_retry:
            return
        self._pods += 1
        weight = 1 / min(self._pods, _MEMORY)
        step = demand[: len(self.mean)] - self.mean
        self.mean = self.mean + weight * step
        # The same as M - mean * mean', but exactly 0 while all pods are alike.
        self.covariance = (1 - weight) * (self.covariance + weight * np.outer(step, step))
