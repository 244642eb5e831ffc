"""The topology file. Keys that this release does not know are ignored, so adding one needs no
new version."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from isolcpuset.errors import InputError, within
from isolcpuset.parsing import spelling
from isolcpuset.parsing.reader import parse_document, read_text
from isolcpuset.topology.address import ADDRESS
from isolcpuset.topology.cpuset import decode_hook
from isolcpuset.topology.model import FaultyGpu, Gpu, Topology

VERSION = 1
#: A topology file.
MAX_BYTES = 16 << 20
#: Its keys and values, in YAML. 8,192 CPUs take 90,000.
MAX_YAML_VALUES = 200_000
_HINT = "`isolcpuset topology --json` prints a valid topology"
_PAGE_SIZE = re.compile(r"[1-9][0-9]{0,17}(Ki|Mi|Gi|Ti|k|M|G|T)?")


def to_document(topology: Topology) -> dict[str, Any]:
    return {"version": VERSION} | to_plain(topology)


def to_plain(record: msgspec.Struct) -> dict[str, Any]:
    """A record as JSON values, the same for equal records, without empty lists or CPU sets."""
    fields = msgspec.to_builtins(record, enc_hook=lambda cpus: str(cpus) or [], str_keys=True)
    return dict(_plain(fields))


def from_document(document: object) -> Topology:
    if not isinstance(document, dict):
        raise InputError("a topology is an object with `version` and `cpus`", hint=_HINT)
    if "version" not in document:
        raise InputError("`version` is missing", hint=_HINT)
    if type(version := document["version"]) not in (int, str) or str(version) != str(VERSION):
        raise InputError(
            f"version {version!r:.40} is not supported",
            hint=f"this release reads version {VERSION}",
        )
    if isinstance(flag := document.get("handover"), bool):  # as YAML reads it unquoted
        document = document | {"handover": str(flag).lower()}
    try:
        topology = msgspec.convert(document, Topology, strict=False, dec_hook=decode_hook)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(str(error).replace("`$.", "`"), hint=_HINT) from error
    _check_cpus(topology)
    _check_memory(topology)
    _check_devices(topology)
    return topology


def load(path: Path | str) -> Topology:
    """Read a topology file, in JSON or YAML. `-` is standard input."""
    text = read_text(path, limit=MAX_BYTES)
    with within(path):
        return parse(text)


def parse(text: str) -> Topology:
    return from_document(_SPELLER.respell(parse_document(text, written=MAX_YAML_VALUES), _File))


def _gbps(word: str) -> float | str:
    bits = spelling.bits_per_second(word)
    return word if bits is None else bits / 10**9


class _File(Topology, frozen=True):
    version: int = VERSION


_SCALARS, _SEQUENCES = (str, int, bool), (list, tuple)
_SPELLER = spelling.Speller(
    {
        **dict.fromkeys(("address", "bridges", "vfs"), str.lower),
        "gbps": _gbps,
        "handover": str.lower,
        "link": spelling.one_of("up", "down"),
        "size": spelling.binary_size,
    }
)


def _plain(value: Any) -> Any:
    """One spelling for equal values: lists for tuples, and 100 for 100.0."""
    if isinstance(value, dict):
        # `omit_defaults` goes by identity, and Python 3.10 has more than one empty tuple.
        return {
            key: item if type(item) in _SCALARS else _plain(item)
            for key, item in value.items()
            if item or item not in ((), [])
        }
    if isinstance(value, _SEQUENCES):
        return [item if type(item) in _SCALARS else _plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _check_cpus(topology: Topology) -> None:
    if not topology.cpus:
        raise InputError("cpus: the list is empty", hint=_HINT)
    _unique("cpus", (cpu.id for cpu in topology.cpus))
    _counts("cpus", (n for cpu in topology.cpus for n in (cpu.core, cpu.numa)))
    if absent := topology.isolated - topology.online():
        raise InputError(f"isolated: CPUs {absent} are not in `cpus`", hint="list only online CPUs")


def _check_memory(topology: Topology) -> None:
    _unique("numaNodes", (node.id for node in topology.numa_nodes))
    _counts("numaNodes", (n for node in topology.numa_nodes for n in (node.id, node.memory_gib)))
    _unique("hugepages", (f"{pool.size} on node {pool.numa}" for pool in topology.hugepages))
    _counts("hugepages", (n for pool in topology.hugepages for n in (pool.numa, pool.count)))
    for pool in topology.hugepages:
        if not _PAGE_SIZE.fullmatch(pool.size):
            raise InputError(
                f"hugepages: {pool.size[:40]!r} is not a page size", hint="write 2Mi or 1Gi"
            )


def _check_devices(topology: Topology) -> None:
    _addresses("pci", [device.address for device in topology.pci])
    _addresses("gpus", [gpu.address for gpu in topology.gpus if gpu.address is not None])
    _addresses("nics", [address for nic in topology.nics for address in (nic.address, *nic.vfs)])
    for device in topology.pci:
        _addresses(f"pci: bridges of {device.address}", device.bridges)
    _rates("pci", (device.gbps for device in topology.pci))
    _rates("nics", (nic.gbps for nic in topology.nics))
    _unique("nics", (nic.name for nic in topology.nics if nic.name))
    indexed: list[Gpu | FaultyGpu] = [*topology.gpus, *topology.faulty_gpus]
    _unique("gpus", (f"index {gpu.index}" for gpu in indexed))
    _counts("faultyGpus", (gpu.index for gpu in topology.faulty_gpus))
    _unique("gpus", (gpu.uuid for gpu in topology.gpus if gpu.uuid))
    _counts("gpus", (n for gpu in topology.gpus for n in (gpu.index, gpu.minor)))
    _unique("nvlinks", (tuple(sorted(link.gpus)) for link in topology.nvlinks))
    _counts("nvlinks", (link.links for link in topology.nvlinks))
    indexes = {gpu.index for gpu in topology.gpus}
    for link in topology.nvlinks:
        if len(indexes.intersection(link.gpus)) != 2:
            raise InputError(
                f"nvlinks: {list(link.gpus)} is not a pair of GPUs",
                hint="name two different indexes from `gpus`",
            )


def _unique(field: str, values: Iterable[Hashable]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise InputError(f"{field}: {value} is listed {count} times", hint="keep one")


def _counts(field: str, values: Iterable[int | None]) -> None:
    for value in values:
        if value is not None and not 0 <= value < 1 << 31:
            raise InputError(f"{field}: {value} is out of range", hint="leave out what is unknown")


def _rates(field: str, values: Iterable[float | None]) -> None:
    for value in values:
        if value is not None and not (math.isfinite(value) and 0 <= value <= 1e6):
            raise InputError(
                f"{field}: {value} is not a rate in Gb/s", hint="leave out what is unknown"
            )


def _addresses(field: str, addresses: list[str] | tuple[str, ...]) -> None:
    _unique(field, addresses)
    for address in addresses:
        if not ADDRESS.fullmatch(address):
            raise InputError(
                f"{field}: {address[:40]!r} is not a PCI address",
                hint="write it as sysfs does, such as 0000:1a:00.0",
            )
