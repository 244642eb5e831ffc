"""CPU time and memory of a placement decision, by size and load of the fleet. It needs no cluster.

Usage: python -m benchmarks.placement [NODES...]
"""

import gc
import json
import random
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from statistics import median, quantiles

import msgspec
import psutil

from benchmarks.fleets import eight_groups, mixed_fleet, random_request
from benchmarks.report import print_table
from isolcpuset.api.request import parse_request
from isolcpuset.manifests.nodes import NodeManifest, to_node
from isolcpuset.placement.cache.cache import Cache, Placement
from isolcpuset.placement.cycle.schedule import schedule
from isolcpuset.placement.model.pod import Pod

DECISIONS = 2000
LOADS = (0.0, 0.5, 0.9)
# Each asks for more than any node has, in a way that is harder and harder to see from totals.
NOWHERE = [
    [{"cpus": 200}],
    [{"cpus": 47, "nics": [{"rx": 10}]}],
    [{"cpus": 24}, {"cpus": 24}, {"cpus": 24}],
    [{"gpus": 5, "nics": [{"rx": 10}], "align": "pcie"}],
    [{"cpus": 1, "nics": [{"rx": 64}] * 3}],
    [{"gpus": 1, "nics": [{"rx": 64}] * 2, "align": "pcie"}],
]


class Run:
    """A fleet kept at one load: pods leave at random, so its nodes are in many different states."""

    def __init__(self, size: int) -> None:
        self.rng = random.Random(size)
        self.fleet = Cache()
        for document in mixed_fleet(size):
            self.fleet.set_node(to_node(msgspec.convert(document, NodeManifest)))
        self.cores = sum(len(node.shape.cores) for node in self.fleet.nodes() if node.shape)
        self.held = self.count = 0
        self.running: list[tuple[str, int]] = []

    def decide(self, request: str) -> tuple[float, bool]:
        """CPU-ms to choose and book, which includes catching up with the changes before it."""
        self.count += 1
        name, resources = f"pod-{self.count}", {"cpu": 100, "memory": 1 << 30, "pods": 1}
        pod = Pod(uid=name, name=name, resources=resources, request=parse_request(request))
        start = time.process_time()
        outcome = schedule(self.fleet, pod)
        if isinstance(outcome, Placement):
            self.fleet.assume(pod, outcome)
        spent = (time.process_time() - start) * 1000
        if isinstance(outcome, Placement):
            self.running.append((name, len(outcome.allocation.held_cpus()) // 2))
            self.held += self.running[-1][1]
        return spent, isinstance(outcome, Placement)

    def release(self, index: int) -> None:
        self.running[index], self.running[-1] = self.running[-1], self.running[index]
        uid, cores = self.running.pop()
        self.fleet.release(uid)
        self.held -= cores

    def drain_to(self, load: float) -> None:
        while self.held > load * self.cores:
            self.release(self.rng.randrange(len(self.running)))

    def fill_to(self, load: float) -> None:
        while self.held < load * self.cores:
            self.decide(random_request(self.rng))

    def probe(self, request: str) -> tuple[float, bool]:
        spent, placed = self.decide(request)
        if placed:
            self.release(-1)
        return spent, placed

    def measure(self, load: float) -> list[object]:
        self.drain_to(load)
        self.probe(random_request(self.rng))  # catches up with the drain
        gc.collect()
        gc.freeze()  # as the binder does once it has read the cluster
        results = []
        for _ in range(DECISIONS):
            results.append(self.decide(random_request(self.rng)))
            self.drain_to(load)
        times = [spent for spent, _ in results]
        nowhere = [self.probe(json.dumps({"groups": groups})) for groups in NOWHERE]
        assert not any(placed for _, placed in nowhere)
        large = [self.probe(eight_groups(self.rng)) for _ in range(21)]
        figures = median(times), quantiles(times, n=100)[-1], max(times), max(nowhere)[0]
        return [
            f"{load:.0%}",
            f"{sum(not placed for _, placed in results) / DECISIONS:.1%}",
            *(f"{figure:.2f}" for figure in figures),
            f"{median(spent for spent, _ in large):.2f}{'' if large[0][1] else ' (refused)'}",
            f"{psutil.Process().memory_info().rss / 2**20:.0f} MiB",
        ]


def rows_of(size: int) -> list[list[object]]:
    run = Run(size)
    rows = [run.measure(LOADS[0])]
    run.fill_to(max(LOADS))
    rows += reversed([run.measure(load) for load in reversed(LOADS[1:])])
    return [[f"{size:,}", *row] for row in rows]


def rows(sizes: Sequence[int]) -> Iterator[list[object]]:
    for size in sizes:
        with ProcessPoolExecutor(1) as pool:  # so that no size inherits another's caches
            yield from pool.submit(rows_of, size).result()


if __name__ == "__main__":
    print_table(
        ("Nodes", "Load", "Refused", "Median", "p99", "Worst", "Fits nowhere", "8 groups", "RSS"),
        rows([int(word) for word in sys.argv[1:]] or [50, 500, 5000]),
    )
