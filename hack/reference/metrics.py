"""Each program's metrics, as it serves them."""

import asyncio
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.core import Metric

from agent import service as agent
from hack.reference.markdown import code, table
from isolcpuset.api.allocation import VERSION, Allocation
from isolcpuset.binder.metrics import Metrics
from isolcpuset.binder.usage import usage_metrics
from isolcpuset.extender.server import counters
from isolcpuset.manifests.config import parse_config
from isolcpuset.placement.cache.cache import Cache
from isolcpuset.placement.hardware.shape import shape_of
from isolcpuset.placement.model.node import Node
from isolcpuset.placement.model.pod import Pod
from isolcpuset.rpc import daemon_pb2 as pb
from isolcpuset.serving.worker_thread import WorkerThread
from isolcpuset.topology.servers import EXAMPLES, topology_from

_OPEN_LABELS = "mode", "group", "pool", "pod_namespace", "reservation"


def metrics(program: str) -> str:
    families = {"node": _node, "binder": _binder, "extender": _extender}[program]()
    ours = (each for each in families if each.name.startswith("isolcpuset_"))
    return table(("Series", "Type", "Labels", "Meaning"), map(_row, ours))


def _row(family: Metric) -> tuple[str, ...]:
    values: dict[str, dict[str, None]] = {}
    for sample in family.samples:
        for label, value in sample.labels.items():
            values.setdefault(label, {})[value] = None
    values.pop("le", None)
    labels = (
        code(label) + ("" if label in _OPEN_LABELS or "" in seen else f" ({', '.join(seen)})")
        for label, seen in values.items()
    )
    name = family.name + "_total" * (family.type == "counter")
    return code(name), family.type, ", ".join(labels), family.documentation


def _node() -> Iterable[Metric]:
    status = pb.StatusReply(health=pb.Health(), handover="true", disturbances=[pb.Disturbance()])
    tally = {"accepted": 0, "refused": 0}
    part: Any = SimpleNamespace(
        status=status, up=True, unused=0, tally=tally, listed=False, verdict=None, failing=False
    )
    return agent.metrics(part, part, part)


def _binder() -> Iterable[Metric]:
    settings = "reservations: [{name: r, size: 1, count: 1, namespaces: [n]}]"
    served, cache = Metrics(), Cache(parse_config(settings, "").placement)
    cache.set_node(Node(name="n", shape=shape_of(topology_from(EXAMPLES[0]))))
    nothing = Allocation(version=VERSION, groups=())
    cache.confirm(Pod(uid="p", name="p", namespace="n", node="n", allocation=nothing))
    served.usage = asyncio.run(usage_metrics(cache, "", WorkerThread("reference")))
    return served.registry.collect()


def _extender() -> Iterable[Metric]:
    counters(registry := CollectorRegistry())
    return registry.collect()
