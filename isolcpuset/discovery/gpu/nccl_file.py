"""An NCCL topology file: a cloud's `NCCL_TOPO_FILE`, or what `NCCL_TOPO_DUMP_FILE` wrote."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.parsers import expat

from isolcpuset.discovery.gpu.nvlinks import SWITCH, bus_id
from isolcpuset.discovery.pci import EMULATED, data_rate
from isolcpuset.errors import InputError
from isolcpuset.topology.cpuset import CpuSet

_HINT = "give the NCCL topology file of this machine type, unchanged"
#: Levels of nesting in NCCL's XML.
_MAX_DEPTH = 16
_NVSWITCH = "0x068000"  # NCCL writes 0x068001 for a link to a POWER CPU


@dataclass(frozen=True)
class Device:
    """A `<pci>` element. One that has children is a switch, named by its upstream port."""

    line: int
    address: str
    is_gpu: bool
    gbps: float | None
    nvlinks: Counter[str]
    children: tuple["Device", ...]
    emulated: bool = False

    def walk(self) -> Iterator["Device"]:
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True)
class Node:
    """A `<cpu>` element."""

    numa: int | None
    cpus: CpuSet
    devices: tuple[Device, ...]


@dataclass(frozen=True)
class _Element:
    tag: str
    line: int
    attributes: dict[str, str]
    children: list["_Element"] = field(default_factory=list)

    def all(self, tag: str) -> list["_Element"]:
        return [child for child in self.children if child.tag == tag]

    def text(self, name: str, pattern: str, *, required: bool = False) -> str:
        value = self.attributes.get(name, "").strip()
        if (value or required) and not re.fullmatch(pattern, value, re.IGNORECASE):
            raise self.invalid(name)
        return value.lower()

    def invalid(self, name: str) -> InputError:
        value = self.attributes.get(name)
        cause = f"lacks {name}" if value is None else f"has an invalid {name}, {value!r:.40}"
        return garbled(self.line, f"<{self.tag}> {cause}")


class Host(NamedTuple):
    nodes: tuple[Node, ...]
    listed: dict[str, Device]  # every device, by address


def parse(text: str) -> list[Host]:
    """The dump of a job on an NVLink rack has every tray of it."""
    system = _read_xml(text)
    if system.tag != "system" or not system.all("cpu"):
        raise garbled(system.line, "expected <system> with <cpu> elements in it")
    hosts: dict[int, list[Node]] = {}
    for element in system.all("cpu"):
        host = int(element.text("host_hash", r"(0x)?[0-9a-f]{1,16}") or "0", 16)
        hosts.setdefault(host, []).append(_node(element))
    return [_host(tuple(nodes)) for nodes in hosts.values()]


def _host(nodes: tuple[Node, ...]) -> Host:
    listed: dict[str, Device] = {}
    for device in (d for node in nodes for top in node.devices for d in top.walk()):
        if (first := listed.setdefault(device.address, device)) is not device:
            raise garbled(device.line, f"{device.address} is on line {first.line} too")
    return Host(nodes, listed)


def garbled(line: int, cause: str) -> InputError:
    return InputError(f"line {line}: {cause}", hint=_HINT)


def _read_xml(text: str) -> _Element:
    """With expat itself, since ElementTree keeps no line numbers and expands entities."""
    parser = expat.ParserCreate()
    body = text.lstrip()  # nothing may come before an XML declaration
    skipped = text[: len(text) - len(body)].count("\n")
    stack = [_Element("", 0, {})]

    def start(tag: str, attributes: dict[str, str]) -> None:
        element = _Element(tag, parser.CurrentLineNumber + skipped, attributes)
        if len(stack) > _MAX_DEPTH:
            raise garbled(element.line, f"nested deeper than {_MAX_DEPTH} levels")
        if tag == "pci" and stack[-1].tag not in ("cpu", "pci"):
            raise garbled(element.line, "<pci> is outside any <cpu> or switch")
        stack[-1].children.append(element)
        stack.append(element)

    def refuse(*_: object) -> None:
        raise garbled(parser.CurrentLineNumber + skipped, "a DTD or an entity is not allowed")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: stack.pop()
    parser.StartDoctypeDeclHandler = refuse
    try:
        parser.Parse(body, True)
    except expat.ExpatError as error:
        raise garbled(error.lineno + skipped, expat.ErrorString(error.code)) from error
    return stack[0].children[0]


def _node(element: _Element) -> Node:
    numa = int(element.text("numaid", r"-1|[0-9]{1,5}", required=True))
    mask = element.attributes.get("affinity", "").strip()
    try:
        cpus = CpuSet.parse_mask(mask) if mask else CpuSet()
    except InputError as error:
        raise element.invalid("affinity") from error
    return Node(numa if numa >= 0 else None, cpus, _devices(element))


def _devices(parent: _Element) -> tuple[Device, ...]:
    return tuple(sorted(map(_device, parent.all("pci")), key=lambda device: device.address))


def _device(element: _Element) -> Device:
    address = bus_id(element.attributes.get("busid", ""))
    if address is None:
        raise element.invalid("busid")
    code = element.text("class", r"0x[0-9a-f]{2,6}")
    children = _devices(element)
    if children and code and not code.startswith("0x06"):
        raise garbled(element.line, f"{address} is no bridge, yet has devices below it")
    nvlinks: Counter[str] = Counter()
    for link in (link for gpu in element.all("gpu") for link in gpu.all("nvlink")):
        to_switch = link.attributes.get("tclass") == _NVSWITCH
        end = SWITCH if to_switch else bus_id(link.attributes.get("target", "")) or ""
        nvlinks[end] += int(link.text("count", r"[0-9]{1,3}", required=True))
    ids = [
        element.attributes.get(name, "").strip().lower().removeprefix("0x")
        for name in ("vendor", "device")
    ]
    is_instinct = code.startswith("0x12") and ids[0] == "1002"
    is_gpu = code.startswith("0x03") or is_instinct or bool(element.all("gpu"))
    return Device(
        element.line, address, is_gpu, _gbps(element), nvlinks, children, ":".join(ids) in EMULATED
    )


def _gbps(element: _Element) -> float | None:
    """Both attributes are copies of sysfs files, which a VM may fill with "Unknown" and 0."""
    rate = element.text("link_speed", r"[0-9]{1,3}(\.[0-9]+)? ?GT/s.*|Unknown.*")
    width = int(element.text("link_width", r"[0-9]{1,3}") or 0)
    speed = float(rate.partition("gt/s")[0]) if rate[:1].isdigit() else 0
    return data_rate(speed, width) if speed and 0 < width <= 32 else None
