"""The choice of CPUs under each of the kubelet's policies."""

from isolcpuset.api.policy import Policy
from isolcpuset.errors import Error
from isolcpuset.placement.cpus.distributed import distributed
from isolcpuset.placement.cpus.layout import Layout
from isolcpuset.placement.cpus.packed import packed, packed_l3, spread_cores
from isolcpuset.topology.cpuset import CpuSet


def pick(layout: Layout, free: CpuSet, count: int, policy: Policy, group_size: int = 1) -> CpuSet:
    """`count` of `free`. Only `distributed` reads `group_size`."""
    bits = free.bits & layout.online
    available = bits.bit_count()
    if count > available:
        raise Error(
            f"too few CPUs are available: {available} of the {count} requested",
            hint="ask for fewer, or make more available",
        )
    if count == available:
        taken = bits
    elif not count:
        taken = 0
    elif policy is Policy.PACKED:
        taken = packed(layout, bits, count)
    elif policy is Policy.PACKED_L3:
        taken = packed_l3(layout, bits, count)
    elif policy is Policy.SPREAD_CORES:
        taken = spread_cores(layout, bits, count)
    else:
        taken = distributed(layout, bits, count, group_size)
    return CpuSet.from_bits(taken)
