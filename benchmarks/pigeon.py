"""Pigeon's experiment (ICAC 2019), replayed by `isolcpuset simulate`. It needs no cluster.

Usage: python -m benchmarks.pigeon
"""

import json
import random
import subprocess
import sys
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.report import print_table
from isolcpuset.topology import labels
from isolcpuset.topology.model import Cpu, Topology


class Kind(NamedTuple):
    name: str
    cpu: int
    memory_gib: int
    gpus: int
    load: float  # the share of the cluster's CPU that it offers
    joins: int  # after this many arrivals


NODES, NODE_CPUS = 32, 32
KINDS = (
    Kind("a", 2, 24, 0, 0.15, 0),
    Kind("b", 8, 32, 2, 0.2, 666),
    Kind("c", 16, 96, 4, 0.2, 2000),
)
ARRIVALS = 4000
SEEDS = range(10)
# By our ranking: Pigeon's name for it, and the rejections read from its chart.
PUBLISHED = {
    "least-allocated": ("Spread", "4.7%"),
    "most-allocated": ("Pack", "0.45%"),
    "A_BINPACK": ("Adaptive bin packing", "0.33%"),
}
# GPUs are the fourth resource. The third, pods, weighs nothing on nodes that have room for so many.
CONFIG = {"resources": 4}
POD_ROOM = 1_000_000


def arrivals(seed: int) -> list[dict[str, object]]:
    """Each kind that has joined arrives once a second, by Poisson's law."""
    rng = random.Random(seed)
    trace, now = [], 0.0
    for number in range(ARRIVALS):
        active = [kind for kind in KINDS if kind.joins <= number]
        now += rng.expovariate(len(active))
        kind = rng.choice(active)
        lifetime = kind.load * NODES * NODE_CPUS / kind.cpu
        trace.append({"at": now, "pod": kind.name, "lasts": rng.expovariate(1 / lifetime)})
    return trace


def nodes() -> dict[str, Any]:
    """The labels list no GPUs and isolate nothing, so all requests are ordinary ones."""
    machine = labels.encode(Topology(cpus=tuple(Cpu(id=n, core=n) for n in range(NODE_CPUS))))
    status = {
        "allocatable": _amounts(NODE_CPUS, 256, 4) | {"pods": str(POD_ROOM)},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    items = [
        {"kind": "Node", "metadata": {"name": f"node-{n:02}", "labels": machine}, "status": status}
        for n in range(NODES)
    ]
    return {"kind": "List", "items": items}


def _pod(kind: Kind) -> dict[str, Any]:
    resources = {"requests": _amounts(kind.cpu, kind.memory_gib, kind.gpus)}
    containers = [{"name": "main", "resources": resources}]
    return {"kind": "Pod", "metadata": {"name": kind.name}, "spec": {"containers": containers}}


def _amounts(cpu: int, memory_gib: int, gpus: int) -> dict[str, str]:
    return {"cpu": str(cpu), "memory": f"{memory_gib}Gi", "nvidia.com/gpu": str(gpus)}


def rejections(seed: int) -> dict[str, float]:
    """The share of pods refused, by ranking."""
    pods = {"kind": "List", "items": [_pod(kind) for kind in KINDS]}
    trace = {"version": 1, "arrivals": arrivals(seed)}
    files = {"nodes": nodes(), "pods": pods, "config": CONFIG, "trace": trace}
    command = [sys.executable, "-m", "isolcpuset", "simulate", "--json"]
    command += [f"--ranking={ranking}" for ranking in PUBLISHED]
    with TemporaryDirectory() as folder:
        for flag, document in files.items():
            path = Path(folder, f"{flag}.json")
            path.write_text(json.dumps(document))
            command.append(f"--{flag}={path}")
        report = json.loads(subprocess.check_output(command))
    return {each["ranking"]: each["refused"] / each["arrived"] for each in report["rankings"]}


def main() -> None:
    runs = [rejections(seed) for seed in SEEDS]
    rows = []
    for ranking, (policy, published) in PUBLISHED.items():
        rates = [run[ranking] for run in runs]
        span = f"{min(rates):.2%} to {max(rates):.2%}"
        rows.append([policy, f"`{ranking}`", f"{mean(rates):.2%}", span, published])
    print_table(("Policy", "Ranking", "Rejected, mean", "Range", "Published"), rows)


if __name__ == "__main__":
    main()
