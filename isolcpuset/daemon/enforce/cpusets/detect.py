"""Choosing the way that this kernel allows."""

from isolcpuset.daemon.enforce.cpusets import partitions
from isolcpuset.daemon.enforce.cpusets.base import Cpusets
from isolcpuset.daemon.enforce.cpusets.units import Units
from isolcpuset.daemon.enforce.cpusets.v1 import V1
from isolcpuset.daemon.state.pools import CpuPools
from isolcpuset.errors import Error
from isolcpuset.host import cgroups

_KINDS = (partitions.Partitions, Units, V1)


def probe(pools: CpuPools) -> Cpusets:
    """Decide by a trial partition, which is a write."""
    if cgroups.version() == 1:
        return V1()
    return partitions.Partitions() if partitions.work_here(pools) else Units()


def named(mode: str) -> Cpusets:
    return next((kind() for kind in _KINDS if kind.mode == mode), None) or expect()


def expect() -> Cpusets:
    """Decide by reading alone. Kernels 6.8 to 6.10 pass this and fail the trial."""
    match cgroups.version():
        case 1:
            return V1()
        case 2 if (cgroups.MOUNT / "cpuset.cpus.isolated").exists():
            return partitions.Partitions()
        case 2:
            return Units()
    raise Error(
        f"no cpuset controller is mounted at {cgroups.MOUNT}",
        hint="boot with cgroup v2 (systemd.unified_cgroup_hierarchy=1) on a kernel with cpusets",
    )
