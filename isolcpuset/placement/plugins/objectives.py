"""Pigeon's objectives: how a fleet would look with a pod on each of its nodes.

Arrays have a row for each of RESOURCES and a column for each node. Whatever differs by node is
computed element by element: a matrix product may round two equal columns differently.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from isolcpuset.placement.cache.demand import DemandHistory

Floats = NDArray[np.float64]

RESOURCES = ("cpu", "memory", "pods", "nvidia.com/gpu", "ephemeral-storage")
NAMES = ("A_BINPACK", "LOAD_BALANCE", "CONSOLIDATE")
_DEFAULTS = {"cpu": 10, "memory": 16 * 2**20, "pods": 1}
_NOISE = 1e-13  # values that differ by less differ only by rounding
_TINY = 1e-9  # stands for no capacity, so that any use of it is full use


def demand_of(resources: Mapping[str, int]) -> Floats:
    """A pod's requests, with CPU in millicores and sizes in bytes."""
    return np.array([resources.get(name) or _DEFAULTS.get(name, 0) for name in RESOURCES], float)


class Objective:
    """A_BINPACK weighs the first `resources` of RESOURCES; the others, only the `prime` one."""

    def __init__(
        self, name: str, *, resources: int = 2, prime: int = 0, history: DemandHistory | None = None
    ) -> None:
        self.name, self.resources, self.prime = name, resources, prime
        self.history = history or DemandHistory(resources)

    def values(self, used: Floats, capacity: Floats, demand: Floats) -> Floats:
        """The objective with the pod on each node in turn, fit or not. Lower is better."""
        if not used.shape[1]:
            return np.zeros(0)
        if self.name == "A_BINPACK":
            rows = slice(self.resources)
            gammas = _node_gammas(used[rows], capacity[rows], demand[rows])
            return np.abs(gammas - self._demand_gamma(capacity[rows]))
        spread = _deviations(used[self.prime], capacity[self.prime], demand[self.prime])
        return spread if self.name == "LOAD_BALANCE" else -spread

    def _demand_gamma(self, capacity: Floats) -> float:
        """With each resource in units of its mean capacity, over the nodes that have it."""
        scale = np.array([np.count_nonzero(row > 0) / max(row.sum(), _TINY) for row in capacity])
        mean = self.history.mean * scale
        spread = float(mean @ (self.history.covariance * np.outer(scale, scale)) @ mean)
        return spread**0.5 / float(mean @ mean) if spread > 0 else 0.0


def priorities(values: Floats, fits: NDArray[np.bool_]) -> NDArray[np.int64]:
    """10 for the best node that fits and 1 for the worst; 0 where the pod does not fit."""
    fits = np.asarray(fits, dtype=bool)
    scores = np.zeros(len(fits), dtype=np.int64)
    if fits.any():
        fitting = np.asarray(values)[fits]
        worst, span = fitting.max(), np.ptp(fitting)
        if span <= _NOISE * max(1.0, abs(worst)):
            scores[fits] = 10
        else:  # a half rounds upward, even if rounding left it just short
            scores[fits] = np.floor(1.5 + 1e-9 + 9 * (worst - fitting) / span)
    return scores


def _deviations(used: Floats, capacity: Floats, demand: float) -> Floats:
    """The standard deviation of one resource's utilisation."""
    nodes, divisor = len(used), np.maximum(capacity, _TINY)
    before, after = used / divisor, (used + demand) / divisor
    if (lacking := capacity <= 0).any():
        before[lacking], after[lacking] = before[lacking] > 0, after[lacking] > 0
    step, offset = after - before, before - before.mean()
    squares = (offset * offset).sum() + step * (2 * offset + step * (1 - 1 / nodes))
    deviations: Floats = np.sqrt(np.maximum(squares, 0) / nodes)
    return deviations


def _node_gammas(used: Floats, capacity: Floats, demand: Floats) -> Floats:
    """sqrt(mean' * covariance * mean) / (mean' * mean) of the nodes' utilisation vectors."""
    nodes = used.shape[1]
    # One block, worked on in place: temporaries this large each cost fresh pages.
    offset, step, mean = np.empty((3, *used.shape))
    divisor = np.maximum(capacity, _TINY, out=mean)
    np.divide(used, divisor, out=offset).clip(0, 1, out=offset)
    np.divide(np.add(used, demand[:, None], out=step), divisor, out=step).clip(0, 1, out=step)
    step -= offset
    centre = offset.mean(axis=1, keepdims=True)
    offset -= centre
    scatter = np.array([offset @ row for row in offset])
    np.multiply(step, 1 / nodes, out=mean)
    mean += centre
    # Moving one node by `step` changes the scatter along `mean` as it changes a variance.
    moved, stood = _dots(mean, step), _dots(mean, offset)
    spread = moved * (2 * stood + moved * (1 - 1 / nodes))
    for row, weights in zip(mean, scatter, strict=True):
        spread += row * _dots(mean, weights)
    length = _dots(mean, mean)
    length[length <= 0] = np.inf
    gammas: Floats = np.sqrt(np.maximum(spread, 0) / nodes) / length
    return gammas


def _dots(left: Floats, right: Floats) -> Floats:
    """The dot product of each column of `left` with `right`, or with its column."""
    total: Floats = left[0] * right[0]
    for row in range(1, len(left)):
        total += left[row] * right[row]
    return total
