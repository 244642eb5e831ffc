"""Put the PCIe tree of an NCCL topology file in place of the flat one that a VM shows."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from isolcpuset.discovery.gpu import nccl_file
from isolcpuset.discovery.gpu.nccl_file import Device, Node
from isolcpuset.discovery.gpu.nvlinks import pair_up
from isolcpuset.errors import InputError, within
from isolcpuset.parsing.reader import read_text
from isolcpuset.topology.address import address_number, address_text
from isolcpuset.topology.model import PciDevice, Topology

log = logging.getLogger(__name__)

_BRIDGE = "0604"
_FIRST_PORT = address_number("fffe:00:00.0")  # the clouds' own made-up switches are in ffff


def apply_nccl(topology: Topology, path: Path, gpus_on_bus: Sequence[PciDevice]) -> Topology:
    """The file's NUMA nodes, switches and rates, and its NVLinks if no others are known."""
    text = read_text(path, limit=1 << 20)
    with within(path):
        nodes, listed = nccl_file.parse(text)
        _check(topology, listed, gpus_on_bus)
    taken = {*listed, *(a for device in topology.pci for a in (device.address, *device.bridges))}
    ports = (port for port in map(address_text, count(_FIRST_PORT)) if port not in taken)
    places: dict[str, PciDevice] = {}
    for node in sorted(nodes, key=lambda node: [top.address for top in node.devices]):
        numa = _numa(topology, node, path)
        for top in node.devices:
            places |= {place.address: place for place in _place(top, numa, (), ports)}
    ends = {address: device.nvlinks for address, device in listed.items()}
    return replace(
        topology,
        pci=_merge(topology, places),
        nvlinks=topology.nvlinks or pair_up(topology.gpus, ends),
    )


def _check(topology: Topology, listed: Mapping[str, Device], on_bus: Sequence[PciDevice]) -> None:
    """A file covers one vendor's GPUs, so a card from another does not count against it."""
    vendor_of = {gpu.address: gpu.vendor for gpu in on_bus}
    gpus = [device for device in listed.values() if device.is_gpu or device.address in vendor_of]
    vendors = {vendor_of[gpu.address] for gpu in gpus if gpu.address in vendor_of}
    present = sum(gpu.vendor in vendors for gpu in on_bus) or len(on_bus)
    usable = sum(vendor_of.get(gpu.address or "") in vendors for gpu in topology.gpus) or present
    if len(gpus) not in (present, usable):
        raise InputError(
            f"it lists {len(gpus)} GPUs, but this machine has {present}",
            hint="give the file of this machine type, or a dump from a job that used every GPU",
        )
    for gpu in gpus:
        if gpu.address not in vendor_of:
            raise nccl_file.garbled(gpu.line, f"this machine has no GPU at {gpu.address}")
    for device in topology.pci:
        entry = listed.get(device.address)
        if entry and entry.children and device.device_class != _BRIDGE:
            raise nccl_file.garbled(entry.line, f"{entry.address} is no switch on this machine")


def _numa(topology: Topology, node: Node, path: Path) -> int | None:
    """By its CPUs if they are all on one node here, since a VM may number its nodes otherwise."""
    online = {cpu.id: cpu.numa for cpu in topology.cpus}
    homes = {online.get(cpu) for cpu in node.cpus}
    if len(homes) == 1 and None not in homes:
        return homes.pop()
    if node.numa in topology.numa_ids():
        return node.numa
    if node.numa is not None:
        log.warning("%s: ignoring NUMA node %d, which this machine lacks", path, node.numa)
    return None


def _place(
    device: Device, numa: int | None, above: tuple[str, ...], ports: Iterator[str]
) -> Iterator[PciDevice]:
    """The file names no root port or downstream port, so each device gets a made-up one."""
    bridges = (*above, next(ports))
    code = _BRIDGE if device.children else None
    yield PciDevice(device.address, code, numa=numa, gbps=device.gbps, bridges=bridges)
    for child in device.children:
        yield from _place(child, numa, (*bridges, device.address), ports)


def _merge(topology: Topology, places: Mapping[str, PciDevice]) -> tuple[PciDevice, ...]:
    """A VF goes with its PF, and a card's other functions with the first, which alone is listed."""
    owners = {vf: nic.address for nic in topology.nics for vf in nic.vfs}
    devices = []
    for device in (device for device in topology.pci if device.device_class != _BRIDGE):
        owner = owners.get(device.address, device.address)
        place = places.get(device.address) or places.get(owner) or places.get(f"{owner[:-1]}0")
        if place:
            numa = device.numa if place.numa is None else place.numa
            gbps = place.gbps or device.gbps
            device = replace(device, numa=numa, gbps=gbps, bridges=place.bridges)
        devices.append(device)
    in_use = {port for device in devices for port in device.bridges}
    ports = {d.address: d for d in (*topology.pci, *places.values()) if d.device_class == _BRIDGE}
    devices += [port for address, port in ports.items() if address in in_use]
    return tuple(sorted(devices, key=lambda device: address_number(device.address)))
