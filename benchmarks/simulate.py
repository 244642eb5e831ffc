"""`isolcpuset simulate` at a usual size and at ten times it, in CPU time and peak memory."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from benchmarks.fleets import mixed_fleet, random_request
from benchmarks.report import print_table
from isolcpuset.api.annotations import REQUEST_ANNOTATION

USUAL = 500  # nodes, with twice as many pods
REPEATS = 3
# A child's ru_maxrss starts from its parent's size, so the child reports its own high-water mark.
_CHILD = """
import atexit, sys
from isolcpuset.cli.main import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main()
"""


def pods(count: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(0)
    for number in range(count):
        annotations = {REQUEST_ANNOTATION: random_request(rng)}
        resources = {"requests": {"cpu": "100m", "memory": "1Gi"}}
        yield {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"pod-{number}", "annotations": annotations},
            "spec": {"containers": [{"name": "main", "image": "app", "resources": resources}]},
        }


def write_dump(path: Path, nodes: int) -> None:
    """One List, as kubectl prints it. The trip through JSON leaves nothing for YAML to alias."""
    items = [*mixed_fleet(nodes), *pods(2 * nodes)]
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=4)
    if path.suffix == ".yaml":
        text = yaml.dump(json.loads(text), Dumper=yaml.CSafeDumper)
    path.write_text(text)


def measure(dump: Path) -> tuple[float, float, int]:
    """CPU seconds, peak MiB and pods placed."""
    before = os.times()
    argv = ["simulate", "--nodes", str(dump), "--pods", str(dump), "--json"]
    done = subprocess.run(
        [sys.executable, "-c", _CHILD, *argv], capture_output=True, text=True, check=True
    )
    after = os.times()
    seconds = sum(after[2:4]) - sum(before[2:4])
    peak = int(done.stderr.split("VmHWM:")[1].split()[0]) / 1024
    placed = sum(bool(entry["node"]) for entry in json.loads(done.stdout)["placements"])
    return seconds, peak, placed


def rows(folder: Path) -> Iterator[list[object]]:
    for form in ("json", "yaml"):
        dumps = {nodes: folder / f"{nodes}.{form}" for nodes in (10, USUAL, 10 * USUAL)}
        for nodes, dump in dumps.items():
            write_dump(dump, nodes)
        rounds = [[measure(dump) for dump in dumps.values()] for _ in range(REPEATS)]
        medians = [
            [statistics.median(values) for values in zip(*runs, strict=True)]
            for runs in zip(*rounds, strict=True)
        ]
        for (nodes, dump), (seconds, peak, placed) in zip(dumps.items(), medians, strict=True):
            size = f"{dump.stat().st_size / 2**20:.1f} MiB"
            counts = f"{nodes:,}", f"{2 * nodes:,}", f"{placed:,}"
            yield [form.upper(), *counts, size, f"{seconds:.2f} s", f"{peak:.0f} MiB"]
        _, usual, tenfold = medians
        yield ["", "ratio", "", "", "", *(f"{tenfold[n] / usual[n]:.1f}" for n in (0, 1))]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        header = ["Form", "Nodes", "Pods", "Placed", "File", "CPU", "Peak RSS"]
        print_table(header, rows(Path(scratch)))
