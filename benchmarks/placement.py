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
from itertools import product
from statistics import median, quantiles

import msgspec
import psutil
from msgspec.structs import replace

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
        self.cache = Cache()
        for document in mixed_fleet(size):
            self.cache.set_node(to_node(msgspec.convert(document, NodeManifest)))
        self.cores = sum(len(node.shape.cores) for node in self.cache.nodes() if node.shape)
        self.names = [node.name for node in self.cache.nodes()]
        self.held = self.count = 0
        self.running: list[tuple[str, int]] = []

    def decide(self, request: str) -> tuple[float, bool]:
        """CPU-ms to choose and book, which includes catching up with the changes before it."""
        self.count += 1
        name, resources = f"pod-{self.count}", {"cpu": 100, "memory": 1 << 30, "pods": 1}
        pod = Pod(uid=name, name=name, resources=resources, request=parse_request(request))
        start = time.process_time()
        outcome = schedule(self.cache, pod)
        if isinstance(outcome, Placement):
            self.cache.assume(pod, outcome)
        spent = (time.process_time() - start) * 1000
        if isinstance(outcome, Placement):
            self.running.append((name, len(outcome.allocation.held_cpus()) // 2))
            self.held += self.running[-1][1]
        return spent, isinstance(outcome, Placement)

    def release(self, index: int) -> None:
        self.running[index], self.running[-1] = self.running[-1], self.running[index]
        uid, cores = self.running.pop()
        self.cache.release(uid)
        self.held -= cores

    def drain_to(self, load: float) -> None:
        while self.held > load * self.cores:
            self.release(self.rng.randrange(len(self.running)))

    def fill_to(self, load: float) -> None:
        while self.held < load * self.cores:
            self.decide(random_request(self.rng))

    def update_node(self) -> float:
        """CPU-ms to take in a change of one node's label, which no pod selects on."""
        node = self.cache.node(self.names[self.count % len(self.names)])
        assert node
        node = replace(node, labels=node.labels | {"example.com/beat": str(self.count)})
        start = time.process_time()
        self.cache.set_node(node)
        return (time.process_time() - start) * 1000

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
        resident = psutil.Process().memory_info().rss
        return [
            f"{load:.0%}",
            f"{sum(not placed for _, placed in results) / DECISIONS:.1%}",
            *(f"{figure:.2f}" for figure in figures),
            f"{median(spent for spent, _ in large):.2f}{'' if large[0][1] else ' (refused)'}",
            f"{resident / 2**20:.0f} MiB",
            f"{self.cost_of_updates(load):.2f}",
        ]

    def cost_of_updates(self, load: float) -> float:
        """The median decision that follows a node's update, to the median of the others."""
        times = []
        for turn in range(DECISIONS):
            update = self.update_node() if turn % 2 else 0
            times.append(update + self.decide(random_request(self.rng))[0])
            self.drain_to(load)
        return median(times[1::2]) / median(times[::2])


def row_of(size: int, load: float) -> list[object]:
    run = Run(size)
    run.fill_to(max(LOADS) if load else 0)
    return [f"{size:,}", *run.measure(load)]


def rows(sizes: Sequence[int]) -> Iterator[list[object]]:
    for size, load in product(sizes, LOADS):
        with ProcessPoolExecutor(1) as pool:  # so that no row inherits another's caches
            yield pool.submit(row_of, size, load).result()


if __name__ == "__main__":
    times = "Median", "p99", "Worst", "Fits nowhere", "8 groups"
    print_table(
        ("Nodes", "Load", "Refused", *times, "RSS", "After an update"),
        rows([int(word) for word in sys.argv[1:]] or [50, 500, 5000]),
    )
