"""What a pod was granted, in its `isolcpuset.io/allocation` annotation."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from isolcpuset.errors import InputError
from isolcpuset.parsing.quantity import parse_quantity
from isolcpuset.topology.cpuset import CpuSet, decode_hook
from isolcpuset.topology.document import to_plain
from isolcpuset.topology.model import Driver, Priority

VERSION = 1

_Gbps = Annotated[int, Meta(ge=0, le=10**9)] | Annotated[float, Meta(ge=0, le=1e9)]
_NO_CPUS = CpuSet()


class _Record(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    pass


class GpuGrant(_Record, frozen=True):
    index: int
    uuid: str | None = None


class NicGrant(_Record, frozen=True, kw_only=True):
    """A VF, or without one the whole NIC. `address` is given for a whole or an unnamed NIC."""

    name: str | None = None
    #: Of a whole or an unnamed NIC.
    address: str | None = None
    vf: str | None = None
    rx: _Gbps = 0
    tx: _Gbps = 0
    driver: Driver | None = None  # if the request named one
    whole: bool = False  # as the request said; then its VFs go to nobody


class GroupGrant(_Record, frozen=True):
    name: str = ""
    numa: tuple[int, ...] = ()
    cpus: CpuSet = _NO_CPUS
    #: Siblings, and the rest of its own L3 caches, that nobody may use.
    idle: CpuSet = _NO_CPUS
    gpus: tuple[GpuGrant, ...] = ()
    #: In the order of the request, with rates in Gb/s. Without `vf`, the whole NIC.
    nics: tuple[NicGrant, ...] = ()
    hugepages: dict[str, str] = {}
    hugepages_by_numa: dict[int, dict[str, str]] = {}  # if `numa` names several: `{"0": {...}}`
    #: Its NICs' traffic is booked to its GPUs, and not to the host. If absent, the request decides.
    peer: bool = False
    container: str | None = None
    align: str | None = None  # what `align: best` came to
    realtime: Priority = 0

    def pages(self) -> dict[tuple[int, int], int]:
        """Bytes held, by NUMA node and page size. With no split given, each node is charged all."""
        split = self.hugepages_by_numa or dict.fromkeys(self.numa, self.hugepages)
        return {
            (numa, parse_quantity(size)): parse_quantity(amount)
            for numa, amounts in split.items()
            for size, amount in amounts.items()
        }


class HelperGrant(_Record, frozen=True):
    cpus: CpuSet = _NO_CPUS
    idle: CpuSet = _NO_CPUS


class Allocation(_Record, frozen=True, kw_only=True):
    version: int
    groups: tuple[GroupGrant, ...]
    helpers: HelperGrant | None = None

    def held_cpus(self) -> CpuSet:
        """Every CPU kept from other pods, idle siblings included."""
        bits = self.helpers.cpus.bits | self.helpers.idle.bits if self.helpers else 0
        for group in self.groups:
            bits |= group.cpus.bits | group.idle.bits
        return CpuSet.from_bits(bits)

    def to_json(self) -> str:
        return msgspec.json.encode(self.to_document()).decode()

    def to_document(self) -> dict[str, Any]:
        return {"version": self.version, "groups": []} | to_plain(self)


def parse_allocation(text: str) -> Allocation:
    hint = "only the binder writes this annotation; recreate the pod"
    try:
        document = msgspec.json.decode(text, type=dict[str, Any])
        allocation = msgspec.convert(
            {"groups": (), **document}, Allocation, dec_hook=decode_hook, str_keys=True
        )
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"unreadable allocation: {error}", hint=hint) from error
    if allocation.version != VERSION:
        raise InputError(
            f"the allocation has version {allocation.version}, not {VERSION}",
            hint="run the same release of isolcpuset everywhere",
        )
    for group in allocation.groups:
        group.pages()  # a bad quantity is refused here, not in another pod's decision
    return allocation
