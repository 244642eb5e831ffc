"""The choice of CPUs under each of the kubelet's policies."""

from isolcpuset.api.policy import Policy
from isolcpuset.errors import Error
from isolcpuset.placement.cpus.distributed import distributed
from isolcpuset.placement.cpus.layout import Layout
from isolcpuset.placement.cpus.packed import packed, packed_l3, spread_cores
from isolcpuset.topology.cpuset import CpuSet

_PACKING = {Policy.PACKED: packed, Policy.PACKED_L3: packed_l3, Policy.SPREAD_CORES: spread_cores}


def pick(layout: Layout, free: CpuSet, count: int, policy: Policy, group_size: int = 1) -> CpuSet:
    """`count` of `free`. Only `distributed` reads `group_size`."""
    bits = free.bits & layout.online
    available = bits.bit_count()
    if count > available:
        raise Error(
            f"too few CPUs are available: {available} of the {count} requested",
            hint="ask for fewer, or make more available",
        )
    if count in (0, available):
        return CpuSet.from_bits(bits if count else 0)
    if policy is Policy.DISTRIBUTED:
        return CpuSet.from_bits(distributed(layout, bits, count, group_size))
    return CpuSet.from_bits(_PACKING[policy](layout, bits, count))
