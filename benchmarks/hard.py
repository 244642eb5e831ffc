"""CPU time of the decisions that are hardest to bound. It needs no cluster.

Usage: python -m benchmarks.hard
"""

import random
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from benchmarks.fleets import mixed_fleet, node_document, server
from benchmarks.report import print_table
from isolcpuset.api.annotations import ALLOCATION_ANNOTATION, REQUEST_ANNOTATION
from isolcpuset.manifests.nodes import NodeManifest, to_node
from isolcpuset.manifests.pods import PodManifest
from isolcpuset.manifests.prepare import MAX_TERMS, prepare
from isolcpuset.placement.allocator.budget import Budget, OutOfBudget
from isolcpuset.placement.cache.cache import Cache, Placement
from isolcpuset.placement.cycle.preempt import ALL_STEPS, find_victims
from isolcpuset.placement.cycle.schedule import schedule
from isolcpuset.placement.model.pod import Pod
from isolcpuset.topology import labels
from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.topology.model import Cpu, Topology

Document = dict[str, Any]
HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def numa_machine(nodes: int, cores: int) -> Topology:
    cpus = tuple(Cpu(n, n, n // cores, n // cores) for n in range(nodes * cores))
    return Topology(cpus=cpus, isolated=CpuSet(range(len(cpus))))


EIGHT_NUMA = numa_machine(8, 16)
# No NUMA node of a hard node takes two of these groups, and one takes none.
HARD_REQUEST = f"groups: {[{'cpus': cpus} for cpus in (7, 8, 9, 10, 11, 12, 13, 7)]}"
HARD_ROOM = 11, 11, 12, 12, 13, 13, 13, 4


def allocation_leaving(rng: random.Random, room: Sequence[int] = HARD_ROOM) -> str:
    """What leaves that many cores free on the NUMA nodes of EIGHT_NUMA, in a random order."""
    free = enumerate(rng.sample(room, len(room)))
    held = CpuSet(cpu for numa, left in free for cpu in range(16 * numa + left, 16 * numa + 16))
    return f'{{"version": 1, "groups": [{{"cpus": "{held}"}}]}}'


def spread(count: int, key: str = "") -> Document:
    selectors = ({"matchLabels": {"app": f"app-{n}"}} for n in range(count))
    constraints = [
        {"topologyKey": key or f"example.com/key-{n}", "maxSkew": 1, "labelSelector": selector}
        | {"whenUnsatisfiable": "DoNotSchedule"}
        for n, selector in enumerate(selectors)
    ]
    return {"topologySpreadConstraints": constraints}


def affinity(count: int, kind: str = "podAffinity") -> Document:
    """Each term selects nearly every pod, and no index can narrow that down."""
    rules = ({"key": f"key-{n}", "operator": "DoesNotExist"} for n in range(count))
    terms = [{"topologyKey": HOST, "labelSelector": {"matchExpressions": [r]}} for r in rules]
    return {"affinity": {kind: {REQUIRED: terms}}}


def _pod(name: str, request: str = "", held: str = "", **spec: Any) -> Pod:
    annotations = {REQUEST_ANNOTATION: request, ALLOCATION_ANNOTATION: held}
    metadata = {
        "uid": name,
        "name": name,
        "annotations": {key: v for key, v in annotations.items() if v},
    }
    return prepare(msgspec.convert({"metadata": metadata, "spec": spec}, PodManifest))


def nodes_like(prefix: str, count: int, machine: Topology) -> Iterator[Document]:
    sealed = labels.encode(machine)
    for name in (f"{prefix}-{n}" for n in range(count)):
        yield node_document(name, "edge") | {"metadata": {"name": name, "labels": sealed}}


def _cache(nodes: Iterable[Document], pods: Iterable[Pod] = ()) -> Cache:
    cache = Cache()
    for document in nodes:
        cache.set_node(to_node(msgspec.convert(document, NodeManifest)))
    for pod in pods:
        cache.confirm(pod)
    for _ in range(2):  # what any first decision pays: filling the arrays and the index of pods
        schedule(cache, _pod("first", **affinity(1)))
    return cache


def _hard_fleet(size: int, empty: int, room: Sequence[int] = HARD_ROOM) -> Cache:
    rng = random.Random(size)
    held = (allocation_leaving(rng, room) for _ in range(size))
    pods = (_pod(f"p{n}", held=each, nodeName=f"hard-{n}") for n, each in enumerate(held))
    return _cache(
        [*nodes_like("hard", size, EIGHT_NUMA), *nodes_like("idle", empty, EIGHT_NUMA)], pods
    )


def cases() -> Iterator[tuple[str, Cache, Pod]]:
    hard = _pod("hard", HARD_REQUEST)
    for size, empty in (200, 0), (5000, 0), (5000, 1):
        yield f"{size:,} nodes nearly fit, {empty} empty", _hard_fleet(size, empty), hard
    wider = _pod("hard", f"groups: {[{'cpus': n} for n in (8, 9, 10, 11, 12, 13, 14, 8)]}")
    yield "6 nodes nearly fit, 1 empty", _hard_fleet(6, 1, (14, 15) * 3 + (14, 4)), wider
    running = [_pod(f"p{n}", nodeName=f"node-{n % 5000:04}") for n in range(20_000)]
    cache = _cache(mixed_fleet(5000), running)
    for count in MAX_TERMS, 750:
        yield f"{count} spread constraints", cache, _pod("spread", **spread(count, HOST))
    for kind in "podAffinity", "podAntiAffinity":
        yield f"{MAX_TERMS} terms of {kind}", cache, _pod("terms", **affinity(MAX_TERMS, kind))
    cache.confirm(_pod("shy", nodeName="node-0000", **affinity(8000, "podAntiAffinity")))
    for turn in "first", "second":
        yield f"The {turn} pod beside 8,000 running terms", cache, _pod(turn, "groups: [{cpus: 1}]")
    switches = server(2, 32, [8], gpus=1, nics=0, gbps=100)
    gpus = _pod("gpus", "groups: [{gpus: 8, align: none}]")
    yield "8 of 16 GPUs under 16 switches", _cache(nodes_like("gpu", 1, switches)), gpus
    cache = _cache([*mixed_fleet(2000), *nodes_like("wide", 1, numa_machine(1024, 2))])
    yield "One node of 1,024 NUMA nodes", cache, _pod("p", "groups: [{cpus: 2}, {cpus: 1}]")


def rows() -> Iterator[list[object]]:
    for name, cache, pod in cases():
        start = time.process_time()
        outcome = schedule(cache, pod)
        decided = time.process_time()
        if isinstance(outcome, Placement):
            yield [name, "placed", f"{1000 * (decided - start):.0f}", ""]
            continue
        with suppress(OutOfBudget):
            find_victims(cache, pod, lambda victim: True, Budget(ALL_STEPS), set())
        spans = decided - start, time.process_time() - decided
        result = "refused" if outcome.cut_short is None else "cut short"
        yield [name, result, *(f"{1000 * span:.0f}" for span in spans)]


if __name__ == "__main__":
    print_table(("Case", "Result", "Decision, CPU-ms", "Search for victims, CPU-ms"), rows())
