"""The built-in fleet: made-up servers, published as the labels that real ones would carry."""

from importlib import resources
from itertools import combinations, product

from isolcpuset.manifests.files import Objects, parse_objects
from isolcpuset.manifests.meta import Metadata
from isolcpuset.manifests.nodes import NodeCondition, NodeManifest, NodeStatus
from isolcpuset.topology import labels
from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.topology.model import Cpu, Gpu, Hugepages, Nic, NvLink, PciDevice, Topology

_GEN3_X16_GBPS = 126


def example() -> Objects:
    objects = parse_objects(
        resources.files(__package__).joinpath("example.yaml").read_text("utf-8")
    )
    objects.nodes += [
        _node("edge-1", _server(sockets=1, cores=8, gpus_per_switch=0, nic_gbps=25)),
        _node("gpu-1", _server(sockets=2, cores=16, gpus_per_switch=2, nic_gbps=100)),
    ]
    return objects


def _server(*, sockets: int, cores: int, gpus_per_switch: int, nic_gbps: int) -> Topology:
    """Each socket is a NUMA node with two PCIe switches, and a NIC of 4 VFs under each.

    NVLink joins the GPUs of a socket: two links under one switch, and one link across.
    """
    total = sockets * cores
    cpus = [Cpu(i, i % total, i % total // cores, i % total // cores) for i in range(2 * total)]
    pci: list[PciDevice] = []
    gpus: list[Gpu] = []
    nics: list[Nic] = []
    for switch, (numa, _) in enumerate(product(range(sockets), range(2))):
        bus = 0x10 * (switch + 1)
        for slot in range(1 + gpus_per_switch):
            device = f"0000:{bus + 3 + slot:02x}:00"
            address = f"{device}.0"
            bridges = tuple(f"0000:{bus + n:02x}:{slot * (n == 2):02x}.0" for n in range(3))
            kind = "0302" if slot else "0200"
            pci.append(PciDevice(address, kind, numa=numa, gbps=_GEN3_X16_GBPS, bridges=bridges))
            if slot:
                gpus.append(Gpu(len(gpus), address, model="V100", uuid=f"GPU-{bus + slot:04x}"))
            else:
                vfs = tuple(f"{device}.{function}" for function in range(1, 5))
                nics.append(Nic(address, f"ens{switch + 1}", nic_gbps, vfs))
        pci.append(
            PciDevice(bridges[1], "0604", numa=numa, gbps=_GEN3_X16_GBPS, bridges=bridges[:1])
        )
    nvlinks = tuple(
        NvLink((a, b), 2 if a // gpus_per_switch == b // gpus_per_switch else 1)
        for a, b in combinations(range(len(gpus)), 2)
        if a // (2 * gpus_per_switch) == b // (2 * gpus_per_switch)
    )
    return Topology(
        cpus=tuple(cpus),
        isolated=CpuSet(cpu.id for cpu in cpus if cpu.core % cores >= 2),
        hugepages=tuple(Hugepages(numa, "1Gi", 16) for numa in range(sockets)),
        pci=tuple(sorted(pci, key=lambda device: device.address)),
        gpus=tuple(gpus),
        nvlinks=nvlinks,
        nics=tuple(nics),
    )


def _node(name: str, topology: Topology) -> NodeManifest:
    jailed = len(topology.online() - topology.isolated)
    return NodeManifest(
        metadata=Metadata(name=name, labels=labels.encode(topology)),
        status=NodeStatus(
            allocatable={"cpu": jailed, "memory": "128Gi", "pods": 110},
            conditions=(NodeCondition("Ready", "True"),),
        ),
    )
