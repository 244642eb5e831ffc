"""A machine's topology, from the sysfs and procfs under a root."""

from pathlib import Path

import msgspec

from isolcpuset.errors import InputError
from isolcpuset.host import cpus
from isolcpuset.host.gpus import read_gpus
from isolcpuset.host.memory import read_hugepages, read_numa_nodes
from isolcpuset.host.nics import read_nics
from isolcpuset.host.pci import read_pci
from isolcpuset.topology.cpuset import CpuSet, decode_hook
from isolcpuset.topology.model import Topology

NODE_FILE = "run/isolcpuset/node.json"


class _NodeFile(msgspec.Struct, rename="camel"):
    version: int
    isolated: CpuSet = CpuSet()
    host_reserve: CpuSet = CpuSet()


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
    path = root / NODE_FILE
    hint = "restart the daemon, which writes this file"
    try:
        node = msgspec.json.decode(path.read_bytes(), type=_NodeFile, dec_hook=decode_hook)
    except FileNotFoundError:
        return cpus.kernel_isolated(root)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", hint=hint) from error
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"{path}: {error}", hint=hint) from error
    if node.version != 1:
        raise InputError(
            f"{path}: version {node.version} is not supported",
            hint="run the same release of isolcpuset as the daemon",
        )
    return node.isolated - node.host_reserve
