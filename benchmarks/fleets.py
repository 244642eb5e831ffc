"""Made-up servers and requests, for the benchmarks of placement and of the binder."""

import json
import random
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, product
from typing import Any

from msgspec.structs import replace

from isolcpuset.placement.hardware.partitions import PARTITIONS_LABEL
from isolcpuset.topology import labels
from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.topology.model import Cpu, Gpu, Hugepages, Nic, NvLink, PciDevice, Topology

LINK_GBPS = 126  # PCIe 3.0 x16
# Of every 20 nodes.
MIX = ["edge"] * 5 + ["dpdk"] * 6 + ["gpu4"] * 3 + ["gpu8", "quads"] * 2 + ["gpu16"] * 2


def server(
    sockets: int, cores: int, tiers: Sequence[int], *, gpus: int, nics: int, gbps: int
) -> Topology:
    """`tiers` is how many switches hang from a socket, then from each of those, and so on.

    `gpus` and `nics` are under each lowest switch. Two cores of each socket are not isolated.
    """
    total = sockets * cores
    cpus = [
        Cpu(i, i % total, i % total // cores, i % total // cores, i % total // 8)
        for i in range(2 * total)
    ]
    pci: dict[str, PciDevice] = {}
    names: dict[object, str] = {}
    found_gpus: list[Gpu] = []
    found_nics: list[Nic] = []

    def address(*key: object) -> str:
        return names.setdefault(key, f"0000:{len(names) + 1:02x}:00.0")

    for path in product(range(sockets), *map(range, tiers)):
        bridges: tuple[str, ...] = ()
        for depth in range(2, len(path) + 1):
            above, switch = address("port", path[:depth]), address("switch", path[:depth])
            pci[switch] = PciDevice(switch, "0604", gbps=LINK_GBPS, bridges=(*bridges, above))
            bridges += above, switch
        for slot in range(gpus + nics):
            chain, device = (*bridges, address("port", path, slot)), address("card", path, slot)
            code = "0302" if slot < gpus else "0200"
            pci[device] = PciDevice(device, code, None, path[0], LINK_GBPS, chain)
            if slot < gpus:
                found_gpus.append(Gpu(len(found_gpus), device, len(found_gpus), "V100"))
            else:
                vfs = tuple(f"{device[:8]}{1 + n // 8:02x}.{n % 8}" for n in range(16))
                found_nics.append(Nic(device, f"ens{len(found_nics)}", gbps, vfs))
    return Topology(
        cpus=tuple(cpus),
        isolated=CpuSet(cpu.id for cpu in cpus if cpu.core % cores >= 2),
        hugepages=tuple(Hugepages(numa, "1Gi", 64) for numa in range(sockets)),
        pci=tuple(pci.values()),
        gpus=tuple(found_gpus),
        nics=tuple(found_nics),
    )


@cache
def hardware(kind: str) -> Topology:
    if kind == "edge":
        return server(1, 32, [], gpus=0, nics=2, gbps=25)
    if kind == "dpdk":
        return server(2, 32, [1], gpus=0, nics=2, gbps=100)
    if kind == "gpu4":
        return server(2, 24, [1], gpus=2, nics=1, gbps=100)
    if kind == "gpu16":  # every pair is joined through NVSwitches
        links = tuple(NvLink(pair, 6) for pair in combinations(range(16), 2))
        return replace(server(2, 48, [2, 2], gpus=2, nics=2, gbps=100), nvlinks=links)
    # Two quads, each fully linked, with one link between each GPU and its opposite.
    counts = {(a, b): {1: 2, 2: 1, 3: 1, 4: 1}.get(a ^ b) for a, b in combinations(range(8), 2)}
    links = tuple(NvLink(pair, count) for pair, count in counts.items() if count)
    return replace(server(2, 32, [2], gpus=2, nics=1, gbps=100), nvlinks=links)


def node_document(name: str, kind: str) -> dict[str, Any]:
    """GPU UUIDs are left out, as encoding them anew for each node takes longer than a benchmark."""
    table = {PARTITIONS_LABEL: "two-quads"} if kind == "quads" else {}
    resources = {"cpu": "8", "memory": "512Gi", "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name} | _labels(kind) | table,
        },
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def mixed_fleet(size: int) -> Iterator[dict[str, Any]]:
    return (node_document(f"node-{n:04}", MIX[n * 7 % len(MIX)]) for n in range(size))


def random_request(rng: random.Random) -> str:
    """One to three groups. There are so many such requests that few occur twice."""
    with_gpus = rng.random() < 0.25

    def group() -> dict[str, Any]:
        wants: dict[str, Any] = {"cpus": rng.randint(1, 8), "smt": rng.random() < 0.4}
        if with_gpus:
            wants["gpus"] = rng.choice([1, 1, 1, 2, 2, 4])
        if rng.random() < 0.5:
            wants["nics"] = [{"rx": rng.randint(1, 20), "tx": rng.randint(1, 20)}]
            wants["align"] = rng.choice(["numa", "pcie"]) if with_gpus else "numa"
        if rng.random() < 0.3:
            wants["hugepages"] = {"1Gi": f"{rng.randint(1, 8)}Gi"}
        return wants

    request: dict[str, Any] = {"groups": [group() for _ in range(rng.choice([1, 1, 2, 3]))]}
    if rng.random() < 0.2:
        request["helpers"] = {"cpus": rng.randint(1, 2), "smt": True}
    return json.dumps(request)


def eight_groups(rng: random.Random) -> str:
    """Takes every GPU of a `gpu16`, each pair with a NIC under its switch."""
    nics = [{"rx": rng.randint(10, 80), "tx": rng.randint(10, 80)} for _ in range(8)]
    groups = [{"cpus": rng.randint(2, 8), "gpus": 2, "nics": [n], "align": "pcie"} for n in nics]
    return json.dumps({"groups": groups})


@cache
def _labels(kind: str) -> dict[str, str]:
    return labels.encode(hardware(kind))
