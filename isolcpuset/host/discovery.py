"""A machine's topology, from the sysfs and procfs under a root."""

from pathlib import Path

from isolcpuset.host import cpus, node_file
from isolcpuset.host.gpus import read_gpus
from isolcpuset.host.memory import read_hugepages, read_numa_nodes
from isolcpuset.host.nics import read_nics
from isolcpuset.host.pci import read_pci
from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.topology.model import Topology


def discover(root: Path = Path("/")) -> Topology:
    """Raises InputError if the CPUs cannot be read. An unreadable device is logged and skipped."""
    processors = cpus.read_cpus(root)
    nodes = read_numa_nodes(root)
    devices = read_pci(root, {node.id for node in nodes})
    return Topology(
        cpus=processors,
        isolated=_isolated_for_pods(root) & CpuSet(cpu.id for cpu in processors),
        cpu_model=cpus.read_model(root),
        hugepages=read_hugepages(root),
        pci=devices,
        gpus=read_gpus(root, devices),
        nics=read_nics(root, devices),
        numa_nodes=nodes,
    )


def _isolated_for_pods(root: Path) -> CpuSet:
    """The daemon's set less the host's reserve, or the kernel's where no daemon has spoken."""
    node = node_file.read(root)
    return node.isolated - node.host_reserve if node else cpus.kernel_isolated(root)
