"""The mix of pods that arrive, which the objective A_BINPACK follows."""

import numpy as np
from numpy.typing import NDArray

_MEMORY = 100  # pods; the mean of the demand is exact up to here, and exponential after


class DemandHistory:
    def __init__(self, resources: int) -> None:
        self._seen: set[str] = set()
        self._pods = 0
        self.mean = np.zeros(resources)
        self.covariance = np.zeros((resources, resources))

    def observe(self, uid: str, demand: NDArray[np.float64]) -> None:
        """Count a pod's demand, before it is scored. A retry counts for nothing."""
        if uid in self._seen:
            return
        self._seen.add(uid)
        self._pods += 1
        weight = 1 / min(self._pods, _MEMORY)
        step = demand[: len(self.mean)] - self.mean
        self.mean = self.mean + weight * step
        # The same as M - mean * mean', but exactly 0 while all pods are alike.
        self.covariance = (1 - weight) * (self.covariance + weight * np.outer(step, step))

    def forget(self, uid: str) -> None:
        """Drop the UID of a pod that is gone. Its demand stays in the history."""
        self._seen.discard(uid)
