"""Made-up nodes and pods, which reach the fleet as manifests and labels do."""

import msgspec

from isolcpuset.manifests.nodes import NodeManifest, to_node
from isolcpuset.manifests.pods import PodManifest, to_pod
from isolcpuset.placement.fleet import Fleet, Placement
from isolcpuset.topology import labels
from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.topology.model import Cpu, Gpu, Hugepages, Nic, PciDevice, Topology


def gpu(numa=0, *switches, **facts):
    return numa, switches, {"model": "V100", **facts}


def nic(numa=0, *switches, gbps=100, vfs=4, **facts):
    return numa, switches, {"gbps": gbps, "vfs": vfs, **facts}


def machine(cores=(4,), *, threads=2, isolated=None, gpus=(), nics=(), pages=()):
    """`cores` and `pages` are per NUMA node. Siblings are i and i + the number of cores."""
    numa_of = [numa for numa, count in enumerate(cores) for _ in range(count)]
    widths = [threads] * len(numa_of) if isinstance(threads, int) else threads
    cpus = [
        Cpu(thread * len(numa_of) + core, core, numa, numa)
        for thread in range(max(widths))
        for core, numa in enumerate(numa_of)
        if thread < widths[core]
    ]
    pci = []

    def plug(numa, switches):
        bus = 0x80 if numa is None else 0x10 * numa
        bridges = [f"1000:{bus:02x}:{(switches or [31])[0]:02x}.0"]
        for depth in range(1, len(switches) + 1):
            path = int("".join(str(s + 1) for s in switches[:depth]))
            below = switches[depth] if depth < len(switches) else 8 + len(pci) % 24
            bridges += [f"2{path:03}:{bus:02x}:00.0", f"3{path:03}:{bus:02x}:{below:02x}.0"]
        pci.append(PciDevice(f"0000:{len(pci) + 1:02x}:00.0", numa=numa, bridges=tuple(bridges)))
        return pci[-1].address

    found_gpus = [
        Gpu(index, plug(numa, switches), **{"uuid": f"GPU-{index}", **facts})
        for index, (numa, switches, facts) in enumerate(gpus)
    ]
    found_nics = []
    for index, (numa, switches, facts) in enumerate(nics):
        address = plug(numa, switches)
        vfs = tuple(f"{address[:-1]}{n + 1}" for n in range(facts["vfs"]))
        found_nics.append(Nic(address, **{"name": f"eth{index}", **facts, "vfs": vfs}))
    return Topology(
        cpus=tuple(cpus),
        isolated=CpuSet(cpu.id for cpu in cpus) if isolated is None else CpuSet.parse(isolated),
        hugepages=tuple(Hugepages(numa, "1Gi", count) for numa, count in enumerate(pages)),
        pci=tuple(pci),
        gpus=tuple(found_gpus),
        nics=tuple(found_nics),
    )


def node_document(name="n", topology=None, *, extra_labels=(), ready="True", **spec):
    return {
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": labels.encode(topology or machine()) | dict(extra_labels),
        },
        "spec": spec,
        "status": {
            "allocatable": {"cpu": "4", "memory": "8Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": ready}],
        },
    }


def pod_document(name="p", request=None, *, allocation=None, phase="Pending", meta=(), **spec):
    annotations = {"isolcpuset.io/request": request, "isolcpuset.io/allocation": allocation}
    return {
        "kind": "Pod",
        "metadata": {
            "name": name,
            "uid": name,
            "annotations": {key: text for key, text in annotations.items() if text is not None},
            **dict(meta),
        },
        "spec": spec,
        "status": {"phase": phase},
    }


def read_node(document):
    return to_node(msgspec.json.decode(msgspec.json.encode(document), type=NodeManifest))


def node(*args, **kwargs):
    return read_node(node_document(*args, **kwargs))


def pod(*args, **kwargs):
    text = msgspec.json.encode(pod_document(*args, **kwargs))
    return to_pod(msgspec.json.decode(text, type=PodManifest))


def fleet_of(*nodes, **topologies):
    fleet = Fleet()
    for each in (*nodes, *(node(name, topology) for name, topology in topologies.items())):
        fleet.set_node(each)
    return fleet


def place(fleet, request):
    """Choose for a new pod, and book the choice."""
    newcomer = pod(f"pod{len(fleet.pods())}", request)
    outcome = fleet.choose(newcomer)
    if isinstance(outcome, Placement):
        fleet.assume(newcomer, outcome)
    return outcome
