"""The agent's life: its loops, its probes, and leaving the cluster."""

import logging
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily, Metric

from agent.condition import Condition
from agent.grants import Grants
from agent.monitor import Monitor
from agent.resource_topology import ResourceTopology
from agent.resources import Advertiser, withdraw
from agent.sync import Sync
from isolcpuset.kube.client import Client
from isolcpuset.kube.errors import NotFound
from isolcpuset.kube.events import Recorder
from isolcpuset.rpc.admin import AdminClient
from isolcpuset.rpc.metrics import daemon_metrics, exposition, gauges
from isolcpuset.serving.address import Address
from isolcpuset.serving.probes import probes
from isolcpuset.serving.tasks import race
from nfd_hooks.node import label_node

log = logging.getLogger(__name__)


async def serve(
    node: str,
    kubeconfig: Path | None,
    socket: Path,
    *,
    listen: Address | None,
    grace: float,
    gpu_resource: str,
    plugins: Path,
    topology: bool,
) -> None:
    """Relay grants until cancelled. Those in force then stay so."""
    # Two connections: a poll that reconnected the sync's would hide a restart from it.
    async with (
        Client(kubeconfig) as client,
        AdminClient(socket) as daemon,
        AdminClient(socket) as polled,
    ):
        log.info("relaying the grants of node %s from %s to %s", node, client.server, socket)
        events, condition = Recorder(client, "isolcpuset-agent", host=node), Condition(client, node)
        grants = Grants(events, gpu_resource)
        zones = ResourceTopology(client, grants) if topology else None
        advertiser = Advertiser(client, node, grants, plugins=plugins, topology=zones)
        sync = Sync(node, client, daemon, grants)
        monitor = Monitor(polled, grants, events, condition, grace=grace)

        async def scrape() -> bytes:  # from memory: no scrape reaches the daemon
            return exposition(metrics(sync, monitor, condition))

        readiness = partial(_unready, sync, monitor)
        checks = partial(probes, health=lambda: None, readiness=readiness, scrape=scrape)
        async with checks(listen) if listen else nullcontext():
            await race(sync.run(), monitor.run(), condition.run(), advertiser.run(), events.run())


def _unready(sync: Sync, monitor: Monitor) -> str | None:
    if not sync.listed:
        return "the node's pods are not listed yet"
    if not monitor.up:
        return "no daemon answers"
    return None if sync.handed_over else "the daemon has not taken the grants yet"


def metrics(sync: Sync, monitor: Monitor, condition: Condition) -> Iterator[Metric]:
    yield from daemon_metrics(monitor.status, up=monitor.up)
    meaning = "Pods' grants, as of the daemon's last answer."
    yield gauges("isolcpuset_agent_grants", meaning, "state", sync.tally)
    broken = bool(condition.verdict and condition.verdict.broken)
    for name, meaning, value in (
        ("unused_grants", "Running pods with CPUs that no process has joined.", monitor.unused),
        ("ready", "1 while /readyz passes.", not _unready(sync, monitor)),
        ("isolation_broken", "1 while isolation is broken.", broken),
        ("condition_failing", "1 while the Node's condition cannot be kept.", condition.failing),
    ):
        yield GaugeMetricFamily(f"isolcpuset_agent_{name}", meaning, value)


async def leave(node: str, kubeconfig: Path | None) -> None:
    """The labels go first, so that a broken node is never open to the binder."""
    async with Client(kubeconfig) as client:
        try:
            await label_node(client, node, {})
            await Condition(client, node).remove()
            await withdraw(client, node)
        except NotFound:
            log.warning("%s has no Node named %s, so there is nothing to do", client.server, node)
        else:
            log.info("node %s has none of our labels, conditions and resources", node)
