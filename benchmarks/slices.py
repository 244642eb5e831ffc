"""How long the worst inputs hold the real binder's loop, and a plain pod that comes meanwhile.

Usage: python -m benchmarks.slices
"""

import asyncio
import logging
import multiprocessing
import random
import time
from collections.abc import Iterator
from itertools import count
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

import uvloop

from benchmarks import hard
from benchmarks.binder import OURS, PODS, create, note_binds, pod
from benchmarks.gangs import LARGE, NODES, Json, member, racked_fleet, worker
from benchmarks.report import print_table
from isolcpuset.api.annotations import ALLOCATION_ANNOTATION
from isolcpuset.binder.service import serve
from isolcpuset.binder.settings_file import SettingsFile
from isolcpuset.kube.client import Client
from isolcpuset.manifests.prepare import MAX_TERMS
from isolcpuset.serving.tasks import race
from rig.control_plane import ControlPlane

NODE_PATH = "/api/v1/nodes"
HARD_NODES, RUNNING = 200, 20_000
TICK_SECONDS, PLAIN_POD_SECONDS, CASE_SECONDS = 0.001, 0.05, 4.0
SMALL = "groups: [{cpus: 1}]"
Objects = list[tuple[str, Json]]


def run_binder(kubeconfig: Path, longest: "Synchronized[float]") -> None:
    """Beside a task that notes the longest time for which it did not get a turn."""

    async def tick() -> None:
        while True:
            start = time.monotonic()
            await asyncio.sleep(TICK_SECONDS)
            longest.value = max(longest.value, time.monotonic() - start)

    logging.disable(logging.WARNING)
    uvloop.run(race(serve(kubeconfig, SettingsFile(None, {})), tick()))


def running(name: str, node: str, allocation: str = "", **spec: object) -> Json:
    document = pod(name, "default-scheduler", None)
    document["spec"] |= {"nodeName": node, "priorityClassName": "low", **spec}
    if allocation:
        document["metadata"]["annotations"] = {ALLOCATION_ANNOTATION: allocation}
    return document


def cases() -> Iterator[tuple[str, Objects]]:
    def one(name: str, request: str, **spec: object) -> Objects:
        return [(PODS, member(name, request, None, **spec))]

    def gang(name: str, requests: list[str], **spec: object) -> Objects:
        said = {"name": name, "size": len(requests)}
        return [(PODS, member(f"{name}-{n}", r, said, **spec)) for n, r in enumerate(requests)]

    on_hard = {"nodeSelector": {"pool": "hard"}}
    yield "Plain pods alone", []
    yield "Nearly fits 200 nodes, and may evict", one("a", hard.HARD_REQUEST, **on_hard)
    yield "A gang of 8 such pods", gang("b", [hard.HARD_REQUEST] * 8, **on_hard)
    for kind in "podAffinity", "podAntiAffinity":
        terms = hard.affinity(MAX_TERMS, kind)
        yield f"{MAX_TERMS} terms of {kind}", one(kind.lower(), SMALL, **terms)
    shy = running("shy", "node-0000", **hard.affinity(8000, "podAntiAffinity"))
    yield "A running pod of 8,000 terms", [(PODS, shy)]
    containers = [{"name": f"c{n}", "image": "none"} for n in range(10_000)]
    yield "A pod of 10,000 containers", one("c", SMALL, containers=containers)
    yield f"A gang of {LARGE:,}", gang("d", [worker(2)] * LARGE)
    wide = hard.nodes_like("wide", 1, hard.numa_machine(1024, 8))
    yield "A new node of 8,192 CPUs on 1,024 NUMA nodes", [(NODE_PATH, next(wide))]


async def fill(client: Client) -> None:
    low = {"metadata": {"name": "low"}, "value": -1}
    await client.post("/apis/scheduling.k8s.io/v1/priorityclasses", low)
    nodes = list(hard.nodes_like("hard", HARD_NODES, hard.EIGHT_NUMA))
    for node in nodes:
        node["metadata"]["labels"] = node["metadata"]["labels"] | {"pool": "hard"}
    await create(client, NODE_PATH, [*racked_fleet(), *nodes])
    rng = random.Random(0)
    held = (running(f"h{n}", f"hard-{n}", hard.allocation_leaving(rng)) for n in range(HARD_NODES))
    others = (running(f"r{n}", f"node-{n % NODES:04}") for n in range(RUNNING))
    await create(client, PODS, [*held, *others])


class PlainPods:
    def __init__(self, client: Client) -> None:
        self._client, self._numbers = client, count()
        self.bound: dict[str, float] = {}

    async def longest_wait(self, beside: "asyncio.Task[None]") -> float:
        """They are sent until some seconds after `beside` has ended."""
        sent: dict[str, float] = {}
        until = float("inf")
        while time.monotonic() < until:
            if beside.done():
                until = min(until, time.monotonic() + CASE_SECONDS)
            await self._client.post(PODS, pod(name := f"plain-{next(self._numbers)}", OURS, None))
            sent[name] = time.monotonic()
            await asyncio.sleep(PLAIN_POD_SECONDS)
        beside.result()
        while sent.keys() - self.bound.keys():
            if time.monotonic() > until + 120:
                raise TimeoutError("a plain pod was not bound")
            await asyncio.sleep(PLAIN_POD_SECONDS)
        return max(self.bound[name] - at for name, at in sent.items())


async def measure(plane: ControlPlane, client: Client) -> list[list[str]]:
    async def post(objects: Objects) -> None:
        for path, body in objects:
            await client.post(path, body)

    context, plain, rows = multiprocessing.get_context("spawn"), PlainPods(client), []
    longest = context.Value("d", 0.0)
    binder = context.Process(target=run_binder, args=(plane.kubeconfig, longest))
    watcher = asyncio.create_task(note_binds(client, plain.bound))
    binder.start()
    try:
        await plain.longest_wait(asyncio.create_task(post([])))  # until it has read the cluster
        for name, objects in list(cases()):
            longest.value = 0.0
            waited = await plain.longest_wait(asyncio.create_task(post(objects)))
            rows.append([name, f"{1000 * longest.value:.0f} ms", f"{1000 * waited:.0f} ms"])
            for path, body in objects[:8]:  # or it would be tried again beside the next
                plane.request("DELETE", f"{path}/{body['metadata']['name']}?gracePeriodSeconds=0")
            await asyncio.sleep(1)
    finally:
        watcher.cancel()
        binder.kill()
    return rows


async def run() -> list[list[str]]:
    with ControlPlane() as plane:
        async with Client(plane.kubeconfig) as client:
            await fill(client)
            return await measure(plane, client)


if __name__ == "__main__":
    print_table(("Input", "Longest slice", "A plain pod's longest wait"), asyncio.run(run()))
