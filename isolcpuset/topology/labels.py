"""A topology as Node labels, and back. docs/reference/formats.md describes the format.

Beside the readable tier are two records, each cut into numbered labels. `shape` is the same on
nodes with the same hardware, and is decoded once for all of them. `ids` holds what differs: GPU
UUIDs and MACs. The label `seal` gives the version, and each record's length and digest.
"""

import base64
import hashlib
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from isolcpuset.errors import InputError
from isolcpuset.topology import columns
from isolcpuset.topology.document import from_document, to_document
from isolcpuset.topology.model import Topology
from isolcpuset.topology.summary import summarize

PREFIX = "isolcpuset.feature.node.kubernetes.io/"
SEAL = PREFIX + "seal"
VERSION = 1
#: A record in a node's labels, inflated.
MAX_RECORD_BYTES = 1 << 20

_CHUNK = 61  # of a value's 63 characters; the first and last must be alphanumeric
_SEAL = re.compile(r"v1\.([0-9]{1,4})\.([0-9a-f]{24})\.([0-9]{1,4})\.([0-9a-f]{24})")
_RECORDS = {"shape": (1, 2), "ids": (3, 4)}  # the seal's groups for its length and digest
_MALFORMED = msgspec.DecodeError, zlib.error, ValueError, TypeError, RecursionError
_HINT = "run isolcpuset-nfd-hook on that node to publish its labels again"


class Identities(msgspec.Struct, frozen=True):
    """What sets a node apart from others of its shape, in the order of its `gpus` and `nics`."""

    uuids: tuple[str | None, ...] = ()
    macs: tuple[str | None, ...] = ()


def encode(topology: Topology) -> dict[str, str]:
    """Both tiers, under their full keys."""
    summary = summarize(topology)
    identities = Identities(
        tuple(gpu.uuid for gpu in topology.gpus), tuple(nic.mac for nic in topology.nics)
    )
    blank = Identities((None,) * len(topology.gpus), (None,) * len(topology.nics))
    shape = to_document(with_identities(topology, blank))
    _split_ports(shape.get("nics", ()))
    records = {
        "shape": _pack({"summary": summary, "topology": columns.pack([shape])}),
        "ids": _pack(msgspec.to_builtins(identities)),
    }
    return {PREFIX + name: value for name, value in summary.items()} | _sealed(records)


def reuse(published: Mapping[str, str], labels: Mapping[str, str]) -> dict[str, str]:
    """`labels`, but with the published bytes of each record that inflates to the same.

    Builds of zlib compress differently, and a new image must relabel no unchanged node.
    """
    if not labels:  # a node that leaves publishes none
        return {}
    records = {record: _gather(labels, record) for record in _RECORDS}
    own = _sealed(records)
    for record, text in records.items():
        with suppress(InputError, *_MALFORMED):
            if _unpack(old := _gather(published, record)) == _unpack(text):
                records[record] = old
    return {key: value for key, value in labels.items() if key not in own} | _sealed(records)


def decode(labels: Mapping[str, str]) -> Topology:
    """The topology that was encoded. Other labels, and stale ones of ours, are ignored."""
    return with_identities(decode_shape(labels), decode_identities(labels))


def as_lines(labels: Mapping[str, str]) -> str:
    """One `key=value` a line, as NFD and `kubectl label` read them."""
    return "\n".join(f"{key}={value}" for key, value in labels.items())


def is_labelled(labels: Mapping[str, str]) -> bool:
    """Whether any label is ours, be the set whole or not."""
    return SEAL in labels or any(key.startswith(PREFIX) for key in labels)


def decode_shape(labels: Mapping[str, str]) -> Topology:
    """The topology without UUIDs and MACs: one object, shared by nodes of the same hardware."""
    shape, summary = _unpack_shape(_gather(labels, "shape"))
    for key, value in summary.items():
        if labels.get(key) != value:
            fault = "is missing" if key not in labels else f"was changed from {value!r:.70}"
            raise InputError(f"the label {key} {fault}", hint=_HINT)
    return shape


def decode_identities(labels: Mapping[str, str]) -> Identities:
    text = _gather(labels, "ids")
    with _decoding("ids"):
        return msgspec.json.decode(_unpack(text), type=Identities)


def with_identities(shape: Topology, identities: Identities) -> Topology:
    """One node's topology. It shares all but its `gpus` and `nics` with the shape."""
    with _decoding("ids"):
        gpus = zip(shape.gpus, identities.uuids, strict=True)
        nics = zip(shape.nics, identities.macs, strict=True)
        return replace(
            shape,
            gpus=tuple([replace(gpu, uuid=uuid) for gpu, uuid in gpus]),
            nics=tuple([replace(nic, mac=mac) for nic, mac in nics]),
        )


class _ShapeRecord(msgspec.Struct):
    summary: dict[str, str]
    topology: list[Any]


@lru_cache(maxsize=512)
def _unpack_shape(text: str) -> tuple[Topology, dict[str, str]]:
    with _decoding("shape"):
        record = msgspec.json.decode(_unpack(text), type=_ShapeRecord)
        [document] = columns.unpack(record.topology)
        _join_ports(document)
        summary = {PREFIX + name: value for name, value in record.summary.items()}
        return from_document(document), summary


def _split_ports(nics: Sequence[dict[str, Any]]) -> None:
    """The first release knows no shared ports, and must overbook none: it reads a part of each."""
    functions = Counter(nic.get("port") for nic in nics)
    for nic in nics:
        if nic.get("port") and nic.get("gbps"):
            nic["portGbps"], nic["gbps"] = nic["gbps"], nic["gbps"] / functions[nic["port"]]


def _join_ports(document: object) -> None:
    nics = document.get("nics") if isinstance(document, dict) else None
    for nic in nics or ():
        if isinstance(nic, dict) and "portGbps" in nic:
            nic["gbps"] = nic.pop("portGbps")


def _sealed(records: Mapping[str, str]) -> dict[str, str]:
    seal = [f"v{VERSION}"]
    chunks: dict[str, str] = {}
    for record, text in records.items():
        values = [f"x{text[start : start + _CHUNK]}x" for start in range(0, len(text), _CHUNK)]
        chunks |= zip(_keys(record, len(values)), values, strict=True)
        seal += [str(len(values)), _digest("".join(values))]
    return {SEAL: ".".join(seal)} | chunks


def _read_seal(labels: Mapping[str, str]) -> re.Match[str]:
    if SEAL not in labels:
        raise InputError(f"the label {SEAL} is missing", hint=_HINT)
    value = str(labels[SEAL])
    if seal := _SEAL.fullmatch(value):
        return seal
    if (version := re.match(r"v([0-9]{1,4})\.", value)) and int(version[1]) > VERSION:
        raise InputError(
            f"the labels are of version {version[1]}, and this release reads {VERSION}",
            hint="upgrade isolcpuset here",
        )
    raise InputError(f"the label {SEAL} is malformed", hint=_HINT)


def _gather(labels: Mapping[str, str], record: str) -> str:
    count, digest = _read_seal(labels).group(*_RECORDS[record])
    try:
        values = [str(labels[key]) for key in _keys(record, int(count))]
    except KeyError as error:
        raise InputError(f"the label {error.args[0]} is missing", hint=_HINT) from None
    if _digest("".join(values)) != digest:
        raise InputError(f"the labels {PREFIX}{record}.* do not match their digest", hint=_HINT)
    return "".join([value[1:-1] for value in values])


@lru_cache(maxsize=128)
def _keys(record: str, count: int) -> tuple[str, ...]:
    return tuple(f"{PREFIX}{record}.{number}" for number in range(count))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def _pack(record: object) -> str:
    data = json.dumps(record, separators=(",", ":"), sort_keys=True).encode()
    if len(data) > MAX_RECORD_BYTES:
        raise InputError(
            f"the topology packs to {len(data)} bytes, and labels hold {MAX_RECORD_BYTES}",
            hint="leave VFs out of `pci`",
        )
    stream = zlib.compressobj(9, wbits=-zlib.MAX_WBITS)
    return base64.urlsafe_b64encode(stream.compress(data) + stream.flush()).decode().rstrip("=")


def _unpack(text: str) -> bytes:
    stream = zlib.decompressobj(-zlib.MAX_WBITS)
    data = stream.decompress(base64.urlsafe_b64decode(text + "=="), MAX_RECORD_BYTES + 1)
    if len(data) > MAX_RECORD_BYTES:
        raise ValueError(f"it expands to more than {MAX_RECORD_BYTES} bytes")
    if not stream.eof:
        raise ValueError("it is cut short")
    return data


@contextmanager
def _decoding(record: str) -> Iterator[None]:
    """Whoever can label a Node can also seal nonsense."""
    try:
        yield
    except (InputError, *_MALFORMED) as error:
        cause = error.message if isinstance(error, InputError) else error
        raise InputError(
            f"the labels {PREFIX}{record}.* cannot be decoded: {cause}", hint=_HINT
        ) from error
