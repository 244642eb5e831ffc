"""A topology arranged for the matcher, once for all nodes with the same hardware."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from msgspec import Struct

from isolcpuset.placement.packed import Layout
from isolcpuset.placement.quantity import parse_quantity
from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.topology.model import Cpu, Topology

BOOKABLE_PERCENT = 90  # of a NIC's line rate, each way

# A path down the machine: () is all of it, (0,) is NUMA node 0, and each further item is a PCIe
# switch. Any two places are therefore nested or disjoint. Unknown locality is (), which lies in
# no NUMA node.
Place = tuple[int | str, ...]


def within(place: Place, outer: Place) -> bool:
    return place[: len(outer)] == outer


@lru_cache(maxsize=1024)
def names_model(wanted: str, model: str) -> bool:
    """Whether `wanted` is a run of whole words of `model`, whatever stands between the words.

    `V100` names `Tesla V100-SXM2-32GB` and `1080Ti` names `GTX 1080 Ti`; `A10` is not `A100`.
    """
    target, words = "".join(_words(wanted)), _words(model)
    return any(target in accumulate(words[start:]) for start in range(len(words)))


def _words(model: str) -> list[str]:
    """Without trademark signs, which the model's label leaves out too."""
    return re.findall(r"[^\W_]+", re.sub(r"\((r|tm)\)", " ", model.casefold()))


class Core(Struct, frozen=True):
    threads: CpuSet
    place: Place


class GpuSlot(Struct, frozen=True):
    index: int
    place: Place
    model: str


class Port(Struct, frozen=True):
    """A NIC, with what it has left."""

    address: str
    name: str | None
    place: Place
    rx: int
    tx: int
    slots: tuple[str | None, ...]  # its VFs, or one None for the whole NIC


class Pool(Struct, frozen=True):
    """The hugepages of one size on one NUMA node."""

    numa: int
    size: int
    count: int


@dataclass(frozen=True, eq=False)
class Shape:
    """Only what can be booked. Shapes are shared, and so compare by identity."""

    topology: Topology
    layout: Layout
    numa: tuple[int, ...]
    cores: tuple[Core, ...]  # those whose threads are all isolated
    gpus: tuple[GpuSlot, ...]
    ports: tuple[Port, ...]
    pools: tuple[Pool, ...]
    switches: dict[Place, int]  # each with the number of switch tiers below it


@lru_cache(maxsize=512)
def shape_of(topology: Topology) -> Shape:
    known = topology.numa_ids() or (0,)
    pci = {device.address: device for device in topology.pci}

    def locate(numa: int | None) -> Place:
        return known if len(known) == 1 else (numa,) if numa is not None and numa in known else ()

    def place_of(address: str | None) -> Place:
        device = pci.get(address or "")
        numa = locate(device.numa if device else None)
        return numa + device.bridges[1:-1:2] if device and numa else numa

    numa_of = {cpu.id: cpu.numa for cpu in topology.cpus}
    cores = tuple(
        Core(threads, locate(numa_of[min(threads)]))
        for threads in topology.cores()
        if threads <= topology.isolated
    )
    gpus = tuple(
        GpuSlot(gpu.index, place_of(gpu.address), gpu.model or "")
        for gpu in sorted(topology.gpus, key=lambda gpu: gpu.index)
    )
    ports = tuple(
        Port(nic.address, nic.name, place_of(nic.address), room, room, slots)
        for nic in topology.nics
        if nic.offered()
        and (room := round((nic.gbps or 0) * 10**9) * BOOKABLE_PERCENT // 100)
        and (slots := nic.offered_vfs() if nic.vfs else (None,))
    )
    pools = tuple(
        Pool(pool.numa, size, pool.count)
        for pool in topology.hugepages
        if pool.count and (size := parse_quantity(pool.size))
    )
    places = [gpu.place for gpu in gpus] + [port.place for port in ports]
    switches: dict[Place, int] = {}
    for place in sorted(places):
        for depth in range(2, len(place) + 1):
            switches[place[:depth]] = max(switches.get(place[:depth], 0), len(place) - depth)
    used = {place[:1] for place in places} | {core.place for core in cores}
    used |= {(pool.numa,) for pool in pools}
    layout = Layout(
        numa=_units(topology, lambda cpu: cpu.numa),
        sockets=_units(topology, lambda cpu: cpu.socket),
        cores=topology.cores(),
    )
    numa = tuple(node for node in known if (node,) in used)
    return Shape(topology, layout, numa, cores, gpus, ports, pools, switches)


def _units(topology: Topology, unit_of: Callable[[Cpu], int | None]) -> tuple[CpuSet, ...]:
    units: dict[int | None, list[int]] = {}
    for cpu in topology.cpus:
        units.setdefault(unit_of(cpu), []).append(cpu.id)
    return tuple(CpuSet(units[unit]) for unit in sorted(units, key=lambda unit: unit or 0))
