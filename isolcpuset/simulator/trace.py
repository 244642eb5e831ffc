"""Replay arrivals and departures, and count what a ranking refuses."""

import heapq
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from isolcpuset.manifests.files import Surrounding, furnish
from isolcpuset.placement.cache.cache import Cache, Placement
from isolcpuset.placement.cycle.schedule import schedule_offline
from isolcpuset.placement.model.node import Node
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.model.settings import Ranking, Settings


class Arrival(Struct, frozen=True):
    at: float  # seconds
    pod: Pod  # a template: each arrival is a pod of its own
    lasts: float = math.inf


class Outcome(Struct, frozen=True):
    ranking: Ranking
    arrived: int
    refused: int
    fragmented: int  # refused although the fleet as a whole had enough free GPUs and cores
    gpu_use: float | None  # the mean share held from the first arrival to the last
    core_use: float | None  # None where the fleet has none

    def to_document(self) -> dict[str, Any]:
        uses = {"gpus": self.gpu_use, "cores": self.core_use}
        return {
            "ranking": self.ranking.value,
            "arrived": self.arrived,
            "refused": self.refused,
            "fragmented": self.fragmented,
            "meanUse": {name: use and round(use, 4) for name, use in uses.items()},
        }


def replay(
    nodes: Iterable[Node],
    arrivals: Iterable[Arrival],
    settings: Settings,
    *,
    running: Iterable[Pod] = (),
    surroundings: Iterable[Surrounding] = (),
    tick: Callable[[], object] = lambda: None,
) -> Outcome:
    """A pod that fits nowhere is rejected. At one instant, departures come before arrivals.

    The `running` pods stay throughout. `tick` is called after each arrival.
    """
    ordered = sorted(arrivals, key=lambda arrival: arrival.at)
    now = start = ordered[0].at if ordered else 0.0
    cache = Cache(settings, clock=lambda: now)
    furnish(cache, surroundings)
    for node in nodes:
        cache.set_node(node)
    for pod in running:
        cache.confirm(pod)
    shapes = [node.shape for node in cache.nodes() if node.shape]
    total = np.array([sum(len(s.gpus) for s in shapes), sum(len(s.cores) for s in shapes)])
    threads = max((width for shape in shapes for width in shape.widths), default=1)
    free, held_seconds = np.zeros(2), np.zeros(2)  # like `total`: of GPUs, then of cores
    free_on: dict[str, tuple[int, int]] = {}

    def recount(name: str) -> None:
        left, before = cache.available(name), free_on.get(name, (0, 0))
        free_on[name] = (len(left.gpus), len(left.cores)) if left else (0, 0)
        free[:] += np.subtract(free_on[name], before)

    for node in cache.nodes():
        recount(node.name)
    departures: list[tuple[float, str, str]] = []
    refused = fragmented = 0
    for number, arrival in enumerate(ordered):
        while departures and departures[0][0] <= arrival.at:
            at, uid, name = heapq.heappop(departures)
            held_seconds, now = held_seconds + (total - free) * (at - now), at
            cache.release(uid)
            recount(name)
        held_seconds, now = held_seconds + (total - free) * (arrival.at - now), arrival.at
        pod = replace(arrival.pod, uid=f"arrival {number}")
        if isinstance(outcome := schedule_offline(cache, pod), Placement):
            cache.assume(pod, outcome)
            recount(outcome.node)
            heapq.heappush(departures, (now + arrival.lasts, pod.uid, outcome.node))
        else:
            cores = sum(group.cores(threads) for group in pod.request.parts())
            refused += 1
            fragmented += not pod.problem and all(free >= (pod.request.gpus, cores))
        tick()
    held = held_seconds / (now - start) if now > start else total - free
    uses = (float(held[kind] / total[kind]) if total[kind] else None for kind in range(2))
    return Outcome(settings.ranking, len(ordered), refused, fragmented, *uses)
