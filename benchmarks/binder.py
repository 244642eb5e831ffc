"""The binder against kube-scheduler, in turn on one real API server.

Usage: python -m benchmarks.binder [--pairs N] [NODES...]
"""

import asyncio
import json
import random
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import aclosing
from statistics import median, quantiles
from typing import Any, NamedTuple

import click
import msgspec
import psutil

from benchmarks.fleets import mixed_fleet, random_request
from benchmarks.report import print_table
from isolcpuset.api.annotations import REQUEST_ANNOTATION
from isolcpuset.command import execute
from isolcpuset.kube.client import Client
from isolcpuset.kube.watch import Changed, Identity, Watch
from rig.control_plane import ControlPlane
from rig.process import Child
from rig.tools import tool

OURS, THEIRS = "isolcpuset", "kube-scheduler"
WAITING = 2000
ARRIVALS, ARRIVALS_PER_SECOND = 200, 50
PODS, EVENTS = "/api/v1/namespaces/default/pods", "/api/v1/namespaces/default/events"


class Result(NamedTuple):
    pods_per_second: float
    cpu_ms: float
    peak_mib: float
    first_bind: float
    latency_ms: float
    latency_p99_ms: float
    events: float


class _Object(msgspec.Struct):
    metadata: Identity


def pod(name: str, scheduler: str, rng: random.Random) -> dict[str, Any]:
    resources = {"requests": {"cpu": "100m", "memory": "1Gi"}}
    spec = {"containers": [{"name": "main", "image": "none", "resources": resources}]}
    if scheduler == THEIRS:
        return {"metadata": {"name": name}, "spec": spec}
    metadata = {"name": name, "annotations": {REQUEST_ANNOTATION: random_request(rng)}}
    return {"metadata": metadata, "spec": spec | {"schedulerName": OURS}}


def start(plane: ControlPlane, scheduler: str) -> Child:
    log, config = plane.folder / f"{scheduler}.log", plane.folder / "scheduler.json"
    if scheduler == OURS:
        return Child(
            sys.executable, "-m", OURS, "binder", "--kubeconfig", plane.kubeconfig, log=log
        )
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 5000, "burst": 5000},
        "leaderElection": {"leaderElect": False},
    }
    config.write_text(json.dumps(settings))
    return Child(tool(THEIRS), "--secure-port=0", "--config", config, log=log)


async def create(client: Client, path: str, bodies: Iterable[object]) -> None:
    async def writer(queue: Iterator[object]) -> None:
        for body in queue:
            await client.post(path, body)

    shared = iter(bodies)
    await asyncio.gather(*(writer(shared) for _ in range(16)))


async def note_binds(client: Client, bound: dict[str, float]) -> None:
    watch = Watch(client, PODS, _Object, selector={"fieldSelector": "spec.nodeName!="})
    async with aclosing(watch.updates()) as updates:
        async for update in updates:
            if isinstance(update, Changed):
                bound.setdefault(update.item.metadata.name, time.monotonic())


async def until(bound: dict[str, float], count: int, child: Child) -> None:
    deadline = time.monotonic() + 300
    while len(bound) < count:
        child.check()
        if time.monotonic() > deadline:
            raise TimeoutError(f"only {len(bound)} of {count} pods were bound")
        await asyncio.sleep(0.005 if count == 1 else 0.05)


async def cpu_once_idle(process: psutil.Process) -> float:
    """Events trail the Bindings, and are part of the cost."""
    before, spent = -1.0, sum(process.cpu_times()[:2])
    for _ in range(60):
        if spent - before < 0.025:
            break
        await asyncio.sleep(0.5)
        before, spent = spent, sum(process.cpu_times()[:2])
    return spent


async def measure(plane: ControlPlane, client: Client, scheduler: str, seed: int) -> Result:
    rng = random.Random(seed)
    await create(client, PODS, (pod(f"waiting-{n}", scheduler, rng) for n in range(WAITING)))
    bound: dict[str, float] = {}
    watcher = asyncio.create_task(note_binds(client, bound))
    await asyncio.sleep(1)
    launched, child = time.monotonic(), start(plane, scheduler)
    try:
        process = psutil.Process(child.process.pid)
        await until(bound, 1, child)
        cpu = sum(process.cpu_times()[:2])
        await until(bound, WAITING, child)
        first, last = min(bound.values()), max(bound.values())
        cpu = await cpu_once_idle(process) - cpu
        sent = {}
        for number in range(ARRIVALS):
            name = f"arrival-{number}"
            sent[name] = time.monotonic()
            await client.post(PODS, pod(name, scheduler, rng))
            await asyncio.sleep(sent[name] + 1 / ARRIVALS_PER_SECOND - time.monotonic())
        await until(bound, WAITING + ARRIVALS, child)
        await cpu_once_idle(process)
        with open(f"/proc/{process.pid}/status") as status:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    finally:
        watcher.cancel()
        child.process.terminate()  # which lets the binder hand its Lease back
        child.process.wait(30)
        child.kill()
    plane.request("DELETE", PODS, {"gracePeriodSeconds": 0})
    events = len(plane.request("DELETE", EVENTS)["items"])
    waits = [(bound[name] - at) * 1000 for name, at in sent.items()]
    return Result(
        (WAITING - 1) / (last - first),
        cpu * 1000 / WAITING,
        peak / 1024,
        first - launched,
        median(waits),
        quantiles(waits, n=100)[-1],
        events,
    )


async def compare(nodes: int, pairs: int) -> list[list[object]]:
    runs: dict[str, list[Result]] = {THEIRS: [], OURS: []}
    with ControlPlane() as plane:
        async with Client(plane.kubeconfig) as client:
            await create(client, "/api/v1/nodes", mixed_fleet(nodes))
            for seed in range(pairs):
                for scheduler, results in runs.items():
                    results.append(await measure(plane, client, scheduler, seed))
                    click.echo(f"{scheduler}: {', '.join(spelled(results[-1]))}", err=True)
    ratios = [
        [ours / theirs for theirs, ours in zip(*pair, strict=True)]
        for pair in zip(*runs.values(), strict=True)
    ]
    rows: list[list[object]] = [
        [f"{nodes:,}", name, *spelled(Result(*map(median, zip(*results, strict=True))))]
        for name, results in runs.items()
    ]
    return [*rows, ["", "ratio", *(f"{median(each):.2f}" for each in zip(*ratios, strict=True))]]


def spelled(result: Result) -> list[str]:
    forms = ("{:.0f}", "{:.2f}", "{:.0f} MiB", "{:.1f} s", "{:.1f} ms", "{:.0f} ms", "{:,.0f}")
    return [form.format(value) for form, value in zip(forms, result, strict=True)]


@click.command()
@click.option("--pairs", type=click.IntRange(1), default=3)
@click.argument("sizes", type=click.IntRange(1000), nargs=-1)
def command(pairs: int, sizes: tuple[int, ...]) -> None:
    rows = [row for nodes in sizes or (1000, 5000) for row in asyncio.run(compare(nodes, pairs))]
    figures = ("Pods/s", "CPU-ms a pod", "Peak RSS", "First bind", "Latency", "p99", "Events")
    print_table(("Nodes", "Scheduler", *figures), rows)


if __name__ == "__main__":
    execute(command)
