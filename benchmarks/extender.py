"""kube-scheduler alone and with the extender in cached mode, in turn on one real API server.

Usage: python -m benchmarks.extender [--pods N] [NODES]
"""

import asyncio
import json
import random
import sys
from contextlib import ExitStack, suppress
from urllib.request import ProxyHandler, build_opener

import click
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.binder import PODS, THEIRS, cpu_once_idle, create, note_binds, pod, until
from benchmarks.fleets import mixed_fleet
from benchmarks.report import print_table
from isolcpuset.command import execute
from isolcpuset.kube.client import Client
from rig.control_plane import ControlPlane, free_ports
from rig.process import Child, wait_for
from rig.tools import tool


def fetch(url: str) -> str:
    """Empty until the server is ready."""
    with suppress(OSError), build_opener(ProxyHandler({})).open(url, timeout=30) as response:
        return str(response.read().decode())
    return ""


def start_extender(plane: ControlPlane, port: int) -> Child:
    options = "--listen", f"127.0.0.1:{port}", "--kubeconfig", plane.kubeconfig
    argv = sys.executable, "-m", "isolcpuset", "extender", *options
    return Child(*argv, log=plane.folder / "extender.log")


def start_scheduler(plane: ControlPlane, url: str | None) -> Child:
    extender = {
        "urlPrefix": f"{url}/scheduler",
        "prioritizeVerb": "priorities/pigeon-holing",
        "weight": 10,
        "nodeCacheCapable": True,
    }
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 5000, "burst": 5000},
        "leaderElection": {"leaderElect": False},
        "extenders": [extender] if url else [],
    }
    config = plane.folder / "scheduler.json"
    config.write_text(json.dumps(settings))
    return Child(tool(THEIRS), "--secure-port=0", "--config", config, log=plane.folder / "ks.log")


async def measure(plane: ControlPlane, client: Client, pods: int, extended: bool) -> list[str]:
    rng = random.Random(0)
    await create(client, PODS, (pod(f"waiting-{n}", THEIRS, rng) for n in range(pods)))
    bound: dict[str, float] = {}
    url, cost = None, ["", "", ""]
    with ExitStack() as stack:
        stack.callback(asyncio.create_task(note_binds(client, bound)).cancel)
        await asyncio.sleep(1)
        if extended:
            (port,) = free_ports(1)
            url, extender = f"http://127.0.0.1:{port}", start_extender(plane, port)
            stack.callback(extender.kill)
            wait_for(lambda: fetch(f"{url}/readyz"), "the extender", timeout=120)
            process = psutil.Process(extender.process.pid)
            before = await cpu_once_idle(process)
        scheduler = start_scheduler(plane, url)
        stack.callback(scheduler.kill)
        await until(bound, pods, scheduler)
        if extended:
            spent = await cpu_once_idle(process) - before
            families = text_string_to_metric_families(fetch(f"{url}/metrics"))
            counts = {family.name: family.samples[0].value for family in families}
            calls, nodes = (counts[f"isolcpuset_extender_{n}"] for n in ("calls", "candidates"))
            cost = [f"{calls:,.0f}", f"{nodes / calls:.0f}", f"{spent * 1000 / calls:.2f}"]
    rate = (pods - 1) / (max(bound.values()) - min(bound.values()))
    return ["with the extender" if extended else "alone", f"{rate:.0f}", *cost]


async def compare(nodes: int, pods: int) -> list[list[str]]:
    with ControlPlane() as plane:
        async with Client(plane.kubeconfig) as client:
            await create(client, "/api/v1/nodes", mixed_fleet(nodes))
            alone = await measure(plane, client, pods, extended=False)
            plane.request("DELETE", PODS, {"gracePeriodSeconds": 0})
            return [alone, await measure(plane, client, pods, extended=True)]


@click.command()
@click.option("--pods", type=click.IntRange(2), default=1000)
@click.argument("nodes", type=click.IntRange(100), default=5000)
def command(pods: int, nodes: int) -> None:
    header = "kube-scheduler", "Pods/s", "Calls", "Candidates a call", "Extender CPU-ms a call"
    print_table(header, asyncio.run(compare(nodes, pods)))


if __name__ == "__main__":
    execute(command)
