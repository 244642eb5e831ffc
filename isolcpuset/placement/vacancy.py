"""What is free on a node, derived from its shape and its pods' allocations."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from isolcpuset.placement.allocation import Allocation, NicGrant
from isolcpuset.placement.shape import Core, GpuSlot, Pool, Port, Shape
from isolcpuset.topology.cpuset import CpuSet


class Vacancy(Struct, frozen=True, cache_hash=True):
    """Names no node and no UUID, so nodes of equal shape and state are equal here."""

    shape: Shape
    cores: tuple[Core, ...]
    gpus: tuple[GpuSlot, ...]
    ports: tuple[Port, ...]
    pools: tuple[Pool, ...]


def vacancy_of(shape: Shape, uuids: Mapping[int, str], held: Sequence[Allocation]) -> Vacancy:
    """An allocation that names hardware the node has lost blocks only what it still overlaps."""
    cpus = CpuSet.union(allocation.held_cpus() for allocation in held)
    groups = [group for allocation in held for group in allocation.groups]
    # A GPU's index can change at boot; its UUID cannot.
    index_of = {uuid: index for index, uuid in uuids.items()}
    gpus = {
        index_of.get(gpu.uuid, None if gpu.index in uuids else gpu.index) if gpu.uuid else gpu.index
        for group in groups
        for gpu in group.gpus
    }
    nics = [nic for group in groups for nic in group.nics]
    memory: Counter[tuple[int, int]] = Counter()
    for group in groups:
        memory.update(group.pages())
    return Vacancy(
        shape,
        cores=tuple(core for core in shape.cores if not core.threads.bits & cpus.bits),
        gpus=tuple(gpu for gpu in shape.gpus if gpu.index not in gpus),
        ports=tuple(left for port in shape.ports if (left := _remainder(port, nics)).slots),
        pools=tuple(
            replace(pool, count=max(0, pool.count + -memory[pool.numa, pool.size] // pool.size))
            for pool in shape.pools
        ),
    )


def _remainder(port: Port, grants: Sequence[NicGrant]) -> Port:
    uses = [
        grant
        for grant in grants
        if grant.address == port.address
        or (grant.name is not None and grant.name == port.name)
        or (grant.vf is not None and grant.vf in port.slots)
    ]
    if not uses:
        return port
    vfs = {use.vf for use in uses}
    return replace(
        port,
        rx=port.rx - sum(round(use.rx * 10**9) for use in uses),
        tx=port.tx - sum(round(use.tx * 10**9) for use in uses),
        slots=() if None in vfs else tuple(vf for vf in port.slots if vf and vf not in vfs),
    )
