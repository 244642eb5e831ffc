"""Replay arrivals and departures, and count what a ranking refuses."""

import heapq
import math
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from isolcpuset.api.request import Group, Helpers, Request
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
    meter = _Meter(start=ordered[0].at if ordered else 0.0)
    cache = Cache(settings, clock=lambda: meter.now)
    furnish(cache, surroundings)
    for node in nodes:
        cache.set_node(node)
    for pod in running:
        cache.confirm(pod)
    for node in cache.nodes():
        meter.install(node)
        meter.recount(cache, node.name)
    departures: list[tuple[float, str, str]] = []
    refused = fragmented = 0
    for number, arrival in enumerate(ordered):
        while departures and departures[0][0] <= arrival.at:
            at, uid, name = heapq.heappop(departures)
            meter.advance(at)
            cache.release(uid)
            meter.recount(cache, name)
        meter.advance(arrival.at)
        pod = replace(arrival.pod, uid=f"arrival {number}")
        outcome = schedule_offline(cache, pod)
        if isinstance(outcome, Placement):
            cache.assume(pod, outcome)
            meter.recount(cache, outcome.node)
            heapq.heappush(departures, (arrival.at + arrival.lasts, pod.uid, outcome.node))
        else:
            refused += 1
            fragmented += not pod.problem and meter.covers(pod.request)
        tick()
    uses = meter.mean_use(meter.gpus), meter.mean_use(meter.cores)
    return Outcome(settings.ranking, len(ordered), refused, fragmented, *uses)


class _Stock:
    """One kind of hardware, over the whole fleet."""

    def __init__(self) -> None:
        self.total = self.free = 0
        self.held_seconds = 0.0
        self._free_on: dict[str, int] = {}

    def set_free(self, node: str, count: int) -> None:
        self.free += count - self._free_on.get(node, 0)
        self._free_on[node] = count


class _Meter:
    """The trace's clock, and running totals that spare a pass over the fleet at each event."""

    def __init__(self, *, start: float) -> None:
        self.now = self._start = start
        self.gpus, self.cores = _Stock(), _Stock()
        self._threads = 1  # of the widest core

    def install(self, node: Node) -> None:
        if shape := node.shape:
            self.gpus.total += len(shape.gpus)
            self.cores.total += len(shape.cores)
            self._threads = max([self._threads, *(len(core.threads) for core in shape.cores)])

    def recount(self, cache: Cache, name: str) -> None:
        available = cache.available(name)
        self.gpus.set_free(name, len(available.gpus) if available else 0)
        self.cores.set_free(name, len(available.cores) if available else 0)

    def advance(self, to: float) -> None:
        for stock in (self.gpus, self.cores):
            stock.held_seconds += (stock.total - stock.free) * (to - self.now)
        self.now = to

    def covers(self, request: Request) -> bool:
        parts: list[Group | Helpers] = [*request.groups, request.helpers]
        cores = sum(math.ceil(part.cpus / (self._threads if part.smt else 1)) for part in parts)
        return request.gpus <= self.gpus.free and cores <= self.cores.free

    def mean_use(self, stock: _Stock) -> float | None:
        span = self.now - self._start
        held = stock.held_seconds / span if span else stock.total - stock.free
        return held / stock.total if stock.total else None
