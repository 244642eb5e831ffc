"""GPU pods refused for fragmentation under each ranking, at 90% load. It needs no cluster.

Usage: python -m benchmarks.churn
"""

import random
from collections.abc import Iterator, Sequence
from statistics import mean

import msgspec

from benchmarks.fleets import node_document
from benchmarks.report import print_table
from isolcpuset.api.request import Align, Group, Request
from isolcpuset.manifests.nodes import NodeManifest, to_node
from isolcpuset.placement.model.node import Node
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.model.settings import Ranking, Settings
from isolcpuset.simulator.trace import Arrival, replay

LOAD = 0.9
SEEDS = range(10)
ARRIVALS = 4000
SHARES = {1: 0.4, 2: 0.3, 4: 0.2, 8: 0.1}  # of pods, by their GPUs
FLEETS = {
    "32 of 8 GPUs": ["quads"] * 32,
    "16 of 4, 16 of 8, 4 of 16": (["gpu4", "gpu8", "gpu4", "quads"] * 2 + ["gpu16"]) * 4,
}
RANKINGS = (Ranking.HOLES, Ranking.FIRST_FIT, Ranking.MOST_ALLOCATED)


def arrivals(gpus: int, seed: int) -> list[Arrival]:
    """Poisson arrivals with exponential lifetimes, which no ranking is told."""
    rng = random.Random(seed)
    lifetime = LOAD * gpus / sum(size * share for size, share in SHARES.items())
    trace, now = [], 0.0
    for size in rng.choices(list(SHARES), list(SHARES.values()), k=ARRIVALS):
        now += rng.expovariate(1)
        group = Group("main", 2 * size, gpus=size, align=Align.NUMA if size < 8 else Align.NONE)
        pod = Pod(uid="", name=f"gpus-{size}", request=Request((group,)))
        trace.append(Arrival(now, pod, rng.expovariate(1 / lifetime)))
    return trace


def rows(title: str, nodes: Sequence[Node]) -> Iterator[list[object]]:
    gpus = sum(len(node.shape.gpus) for node in nodes if node.shape)
    traces = [arrivals(gpus, seed) for seed in SEEDS]
    runs = {r: [replay(nodes, trace, Settings(ranking=r)) for trace in traces] for r in RANKINGS}
    baseline = mean(outcome.fragmented for outcome in runs[Ranking.FIRST_FIT])
    for ranking, outcomes in runs.items():
        counts = [outcome.fragmented for outcome in outcomes]
        yield [
            title,
            f"`{ranking.value}`",
            f"{mean(counts):.0f} ({min(counts)}-{max(counts)})",
            f"{mean(counts) / baseline:.2f}",
            f"{mean(outcome.refused for outcome in outcomes):.0f}",
            f"{mean(outcome.gpu_use or 0 for outcome in outcomes):.1%}",
        ]


def nodes_of(kinds: Sequence[str]) -> list[Node]:
    documents = (node_document(f"node-{n:02}", kind) for n, kind in enumerate(kinds))
    return [to_node(msgspec.convert(document, NodeManifest)) for document in documents]


if __name__ == "__main__":
    print_table(
        ("Nodes", "Ranking", "For fragmentation", "To first fit", "All refusals", "GPUs in use"),
        (row for title, kinds in FLEETS.items() for row in rows(title, nodes_of(kinds))),
    )
