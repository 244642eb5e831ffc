"""What a pod asks for, in its `isolcpuset.io/request` annotation."""

import re
from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from isolcpuset.api.policy import Policy
from isolcpuset.errors import InputError
from isolcpuset.parsing.fields import Field
from isolcpuset.parsing.quantity import format_bytes
from isolcpuset.parsing.reader import parse_document
from isolcpuset.topology.cpuset import MAX_CPUS

MAX_BYTES = 64 << 10
MAX_ALIASED_VALUES = 20_000  # the largest request, spelt out, has under 3,000
MAX_GROUPS = 64
MAX_GPUS = 1024
MAX_MODEL_LENGTH = 128
MAX_NICS = 256  # over all groups

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_EXAMPLE = "write, for example, groups: [{name: main, cpus: 2}]"


class Align(Enum):
    NUMA = "numa"
    PCIE = "pcie"
    NONE = "none"


class Traffic(Struct, frozen=True, gc=False):
    """One interface's bandwidth, in bits per second."""

    rx: int = 0
    tx: int = 0


class Group(Struct, frozen=True, gc=False, cache_hash=True):
    name: str
    cpus: int = 0
    smt: bool = False
    gpus: int = 0
    nics: tuple[Traffic, ...] = ()
    hugepages: tuple[tuple[int, int], ...] = ()  # (bytes a page, pages)
    align: Align = Align.NUMA
    cpu_policy: Policy | None = None  # None is packed, unless its GPUs span NUMA nodes

    @property
    def devices(self) -> int:
        return self.gpus + len(self.nics)

    @property
    def needs_switch(self) -> bool:
        """A lone device has nothing to share a switch with."""
        return self.align is Align.PCIE and self.devices > 1

    @property
    def is_peer(self) -> bool:
        """Whether its NICs' traffic goes to its GPUs, and not to the host."""
        return self.align is Align.PCIE and self.gpus > 0 and bool(self.nics)

    def wants(self) -> "Group":
        """All but the name."""
        return replace(self, name="")


class Helpers(Struct, frozen=True, gc=False):
    cpus: int = 0
    smt: bool = False


class Request(Struct, frozen=True, gc=False, cache_hash=True):
    groups: tuple[Group, ...] = ()
    helpers: Helpers = Helpers()
    gpu_model: str | None = None
    cpu_model: str | None = None

    def parts(self) -> tuple[Group, ...]:
        """The groups, then any helpers as one more."""
        if not self.helpers.cpus:
            return self.groups
        return *self.groups, Group("helpers", self.helpers.cpus, self.helpers.smt, align=Align.NONE)

    @property
    def gpus(self) -> int:
        return sum(group.gpus for group in self.groups)

    @property
    def is_empty(self) -> bool:
        return not (self.groups or self.helpers.cpus)


def parse_request(text: str) -> Request:
    """Read the annotation. An InputError names the field at fault."""
    if len(text.encode(errors="replace")) > MAX_BYTES:
        raise InputError("the request is too long", hint=f"the limit is {format_bytes(MAX_BYTES)}B")
    document = parse_document(text, aliased=MAX_ALIASED_VALUES)
    fields = Field(document).record("groups", "helpers", "gpuModel", "cpuModel")
    groups: list[Group] = []
    for index, item in enumerate(fields["groups"].items(limit=MAX_GROUPS, hint=_EXAMPLE)):
        group = _group(item, default_name=f"group{index}")
        if any(group.name == earlier.name for earlier in groups):
            raise InputError(
                f"{item.path}.name: {group.name!r} is used twice", hint="give each group its own"
            )
        groups.append(group)
    helpers = fields["helpers"].record("cpus", "smt")
    request = Request(
        tuple(groups),
        Helpers(helpers["cpus"].count(limit=MAX_CPUS), helpers["smt"].flag()),
        _model(fields["gpuModel"]),
        _model(fields["cpuModel"]),
    )
    if request.is_empty:
        raise fields["groups"].error("the request asks for nothing", hint=_EXAMPLE)
    # On the node, the helpers are joined as a group of that name.
    if request.helpers.cpus and any(group.name == "helpers" for group in groups):
        raise fields["helpers"].error("a group is named helpers too", hint="rename the group")
    if sum(len(group.nics) for group in groups) > MAX_NICS:
        raise fields["groups"].error("too many nics in all", hint=f"the limit is {MAX_NICS}")
    if request.gpu_model and not request.gpus:
        raise fields["gpuModel"].error("no group asks for a GPU", hint="add gpus to a group")
    return request


def _model(field: Field) -> str | None:
    if len(model := field.text() or "") > MAX_MODEL_LENGTH:
        raise field.expected("a model name", hint="write it as in the node's labels")
    return model or None


def _group(item: Field, *, default_name: str) -> Group:
    fields = item.record("name", "cpus", "smt", "gpus", "nics", "hugepages", "align", "cpuPolicy")
    name = fields["name"].text() or default_name
    if not _NAME.fullmatch(name):
        raise fields["name"].expected("a name", hint="use up to 63 letters, digits and -_.")
    policy = Policy(fields["cpuPolicy"].choice([policy.value for policy in Policy]))
    nics = fields["nics"].items(limit=MAX_NICS, hint="write it as [{rx: 15G, tx: 50G}]")
    group = Group(
        name=name,
        cpus=fields["cpus"].count(limit=MAX_CPUS),
        smt=fields["smt"].flag(),
        gpus=fields["gpus"].count(limit=MAX_GPUS),
        nics=tuple(map(_traffic, nics)),
        hugepages=_hugepages(fields["hugepages"]),
        align=Align(fields["align"].choice([align.value for align in Align])),
        cpu_policy=None if fields["cpuPolicy"].value is None else policy,
    )
    if not (group.cpus or group.gpus or group.nics or group.hugepages):
        raise item.error("the group asks for nothing", hint="give it cpus, gpus, nics or hugepages")
    return group


def _traffic(item: Field) -> Traffic:
    fields = item.record("rx", "tx")
    return Traffic(fields["rx"].bits_per_second(), fields["tx"].bits_per_second())


def _hugepages(field: Field) -> tuple[tuple[int, int], ...]:
    pages: dict[int, int] = {}
    for key, amount in field.entries(hint="write page size: amount, as {1Gi: 4Gi}"):
        size = key.size()
        if size < 4096 or size.bit_count() != 1:
            raise key.expected("a page size", hint="the usual ones are 2Mi and 1Gi")
        if size in pages:
            raise key.error(f"{format_bytes(size)} is given twice", hint="keep one")
        pages[size], rest = divmod(amount.size(), size)
        if rest:
            raise amount.expected(
                f"a multiple of {format_bytes(size)}",
                hint=f"give the amount of memory, as {format_bytes(4 * size)} for 4 pages",
            )
    return tuple(sorted((size, count) for size, count in pages.items() if count))
