"""Nodes for servers that are not bought yet, as their kubelets and hooks would publish them."""

import hashlib
import uuid
from collections import Counter
from collections.abc import Mapping
from typing import Any

from isolcpuset.api.resources import HUGEPAGES
from isolcpuset.parsing.quantity import format_bytes, parse_quantity
from isolcpuset.placement.hardware.shape import shape_of
from isolcpuset.topology import labels
from isolcpuset.topology.model import Topology

ASSUMED_GIB_A_CPU = 4
_MAX_PODS, _DISK = "110", "1Ti"


def knows_memory(topology: Topology) -> bool:
    return any(node.memory_gib for node in topology.numa_nodes)


def allocatable_of(topology: Topology) -> dict[str, str]:
    """Ordinary pods have the CPUs that are not isolated, and the memory that is not hugepages."""
    pages: Counter[int] = Counter()
    for pool in topology.hugepages:
        size = parse_quantity(pool.size)
        pages[size] += size * pool.count
    gib = sum(node.memory_gib or 0 for node in topology.numa_nodes)
    memory = (gib << 30) - pages.total() if gib else ASSUMED_GIB_A_CPU * len(topology.cpus) << 30
    return {
        "cpu": str(len(topology.online() - topology.isolated)),
        "memory": format_bytes(max(memory, 0)),
        "ephemeral-storage": _DISK,
        "pods": _MAX_PODS,
        **{f"{HUGEPAGES}{format_bytes(size)}": format_bytes(n) for size, n in pages.items()},
        **{name: str(count) for name, count in shape_of(topology).resources.items()},
    }


def planned_node(
    name: str,
    topology: Topology,
    own_labels: Mapping[str, str],
    allocatable: Mapping[str, str],
    *,
    own_identities: bool = False,
) -> dict[str, Any]:
    """Without `own_identities`, its UUIDs and MACs come from its name, the same on every run."""

    def digest(kind: str, number: int) -> bytes:
        return hashlib.sha256(f"{name} {kind} {number}".encode()).digest()

    identities = labels.Identities(
        tuple(f"GPU-{uuid.UUID(bytes=digest('gpu', n)[:16])}" for n in range(len(topology.gpus))),
        tuple(f"02:{digest('nic', n)[:5].hex(':')}" for n in range(len(topology.nics))),
    )
    usual = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
    ours = labels.encode(
        topology if own_identities else labels.with_identities(topology, identities)
    )
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {**usual, **own_labels, **ours}},
        "spec": {},
        "status": {
            "capacity": allocatable,
            "allocatable": allocatable,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }
