"""What a pod asks for, in its `isolcpuset.io/request` annotation."""

from collections.abc import Sequence
from enum import Enum
from functools import lru_cache
from typing import Annotated

from msgspec import field
from msgspec.structs import replace

from isolcpuset.api.policy import Policy
from isolcpuset.errors import InputError
from isolcpuset.parsing import spelling, values
from isolcpuset.parsing.quantity import format_bytes, parse_quantity
from isolcpuset.parsing.reader import naming_the_unseen, parse_document
from isolcpuset.parsing.spelling import FieldError, expected
from isolcpuset.parsing.values import Flag, Rate, Record, choice, count, listed, matching, read_by
from isolcpuset.topology.cpuset import MAX_CPUS
from isolcpuset.topology.model import MAX_REALTIME, Driver

#: A request.
MAX_BYTES = 64 << 10
#: Keys and values of a request in YAML. The largest, spelt out, has under 3,000.
MAX_WRITTEN_VALUES = 5_000
#: Values that a request's aliases expand to, where 100 characters count as one.
MAX_ALIASED_VALUES = 20_000
#: Groups of a request.
MAX_GROUPS = 64
MAX_GPUS = 1024
MAX_MODEL_LENGTH = 128
MAX_NAME = 63
#: NICs of a request, over all groups.
MAX_NICS = 256

_EXAMPLE = "write, for example, groups: [{name: main, cpus: 2}]"
_NAME = matching(
    r"([A-Za-z0-9][A-Za-z0-9_.-]{0,62})?", "a name", "use up to 63 letters, digits and -_."
)
_CONTAINER = matching(
    r"([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?", "a container's name", "write it as in the pod's spec"
)
_MODEL = matching(f".{{0,{MAX_MODEL_LENGTH}}}", "a model name", "write it as in the node's labels")


def _size(value: object) -> int:
    word = spelling.binary_size(spelling.text(value))
    try:
        return parse_quantity(word)
    except InputError as error:
        raise expected("a size", value, hint="write it as 2Mi or 4Gi") from error


def _hugepages(value: object) -> list[tuple[int, int]]:
    seen = set()

    def pool(key: object, amount: object) -> tuple[int, int]:
        if (size := _size(key)) < 4096 or size.bit_count() != 1:
            raise expected("a page size", key, hint="the usual ones are 2Mi and 1Gi")
        if size in seen:
            raise InputError(f"{format_bytes(size)} is given twice", hint="keep one")
        seen.add(size)
        pages, rest = divmod(_size(amount), size)
        if rest:
            hint = f"give the amount of memory, as {format_bytes(4 * size)} for 4 pages"
            raise expected(f"a multiple of {format_bytes(size)}", amount, hint=hint)
        return size, pages

    pools = values.entries(value, pool, hint="write page size: amount, as {1Gi: 4Gi}")
    return sorted((size, pages) for size, pages in pools if pages)


_Cpus = Annotated[int, count(MAX_CPUS)]
_SIZES = {"type": "object", "additionalProperties": {"type": ["string", "integer"]}}
_Hugepages = Annotated[tuple[tuple[int, int], ...], read_by(_hugepages, _SIZES)]


class Align(Enum):
    NUMA = "numa"
    PCIE = "pcie"
    NONE = "none"
    BEST = "best"  # as NONE, once the cycle has tried the other two in its place


class CacheUse(Enum):
    EXCLUSIVE = "exclusive"


class Traffic(Record, frozen=True, gc=False):
    """One interface's bandwidth, in bits per second, and how it is used."""

    #: Inbound bandwidth to book, such as `15G` or `500M`. A bare number is Gb/s.
    rx: Rate = 0
    #: Likewise outbound.
    tx: Rate = 0
    #: Only a function that can be used this way. By default, any that has a driver.
    driver: Annotated[Driver | None, choice(*Driver)] = None
    #: All of a NIC: the pod gets the physical function, and nobody gets its VFs. A rate then only
    #: asks for that line rate. A NIC of which the node uses a VF does not qualify.
    whole: Flag = False


class WholeNic(Traffic, frozen=True, gc=False):
    """What `whole` is read as. It books no bandwidth, since nobody shares the NIC."""

    line_rate: int = 0  # at least


class Group(Record, frozen=True, gc=False, cache_hash=True):
    #: Unique in the pod, and not `helpers` beside helpers. By default `group0`, `group1` and so on.
    name: Annotated[str, _NAME] = ""
    #: Exclusive CPUs, on top of the containers' `requests.cpu`.
    cpus: _Cpus = 0
    #: Whether siblings count as CPUs. Otherwise each CPU is a core, with its siblings held idle.
    smt: Flag = False
    #: Whole GPUs.
    gpus: Annotated[int, count(MAX_GPUS)] = 0
    #: One interface an entry: a VF, or a NIC that has none.
    nics: Annotated[tuple[Traffic, ...], listed(MAX_NICS, "write it as [{rx: 15G, tx: 50G}]")] = ()
    #: Amounts of memory by page size, as `{1Gi: 4Gi}`.
    hugepages: _Hugepages = ()  # once read: bytes a page, and pages
    #: `numa`: all on one NUMA node. `pcie`: its devices also under one switch. `none`: anywhere on
    #: the node. `best`: the tightest of these that some node can give now.
    align: Annotated[Align, choice(*Align)] = Align.NUMA
    #: Which cores. By default `packed`, or `distributed` if its GPUs span NUMA nodes.
    cpu_policy: Annotated[Policy | None, choice(*Policy)] = None
    #: The container, init container or sidecar that is handed it. Without one, the pod joins the
    #: CPUs.
    container: Annotated[str | None, _CONTAINER] = None
    # In a request that has been read, there is a group for each.
    #: So many groups like this one, named `NAME-0` and so on.
    copies: Annotated[int | None, count(MAX_GROUPS, least=1)] = field(default=None, name="count")
    #: Whole L3 caches, whose other cores are held idle. One that is unknown, or has a jailed or
    #: reserved CPU, does not qualify. Quotas count only `cpus`.
    cache: Annotated[CacheUse | None, choice(*CacheUse)] = None
    #: Its threads' `SCHED_FIFO` priority, on a node whose `maxRealtime` allows it.
    realtime: Annotated[int, count(MAX_REALTIME)] = 0

    @property
    def is_aligned(self) -> bool:
        return self.align is Align.NUMA or self.align is Align.PCIE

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

    def cores(self, width: int) -> int:
        """The whole cores that it takes, where each has `width` threads."""
        return -(-self.cpus // width) if self.smt else self.cpus

    def wants(self) -> "Group":
        """All but the names."""
        return replace(self, name="", container=None)


class Helpers(Record, frozen=True, gc=False):
    #: How many.
    cpus: _Cpus = 0
    #: As in a group.
    smt: Flag = False


class Request(Record, frozen=True, gc=False, cache_hash=True):
    #: Sets of hardware that belong together. All are on one node.
    groups: Annotated[tuple[Group, ...], listed(MAX_GROUPS, _EXAMPLE)] = ()
    #: Exclusive CPUs on any NUMA node, and on one if possible. They are joined, or come with `join:
    #: auto`.
    helpers: Helpers = Helpers()
    #: Consecutive whole words of the model's name, in any case: `A10` does not match `A100`.
    gpu_model: Annotated[str | None, _MODEL] = None
    #: The same for the CPU, as `Xeon Gold 6230`.
    cpu_model: Annotated[str | None, _MODEL] = None

    def parts(self) -> tuple[Group, ...]:
        """The groups, then any helpers as one more."""
        if not self.helpers.cpus:
            return self.groups
        return *self.groups, Group("helpers", self.helpers.cpus, self.helpers.smt, align=Align.NONE)

    @property
    def gpus(self) -> int:
        return sum(group.gpus for group in self.groups)

    @property
    def needs_handover(self) -> bool:
        return any(group.container for group in self.groups)

    @property
    def realtime(self) -> int:
        return max([group.realtime for group in self.groups], default=0)

    def check_containers(self, names: Sequence[str]) -> None:
        """`names` are those of the pod's containers, init containers included."""
        for index, group in enumerate(self.groups):
            if group.container and group.container not in names:
                problem = f"the pod has no container {group.container!r}"
                hint = f"choose from {', '.join(names[:20])}"
                raise FieldError(problem, "groups", index, "container", hint=hint)

    @property
    def is_empty(self) -> bool:
        return not (self.groups or self.helpers.cpus)


def parse_request(text: str) -> Request:
    """Read the annotation. An InputError names the field at fault."""
    if len(text.encode(errors="replace")) > MAX_BYTES:
        raise InputError("the request is too long", hint=f"the limit is {format_bytes(MAX_BYTES)}B")
    outcome = _outcome(text)
    if isinstance(outcome, Request):
        return outcome
    raise InputError(outcome[0], hint=outcome[1])


@lru_cache(maxsize=256)
def _outcome(text: str) -> Request | tuple[str, str]:
    """Replicas repeat one text, good or bad. A kept exception would keep its frames alive."""
    try:
        with naming_the_unseen(text):
            document = parse_document(text, written=MAX_WRITTEN_VALUES, aliased=MAX_ALIASED_VALUES)
            return complete(spelling.read(document, Request))
    except InputError as error:
        return error.message, error.hint


def complete(request: Request) -> Request:
    """Name the groups that have no name, and check what no one field can."""
    groups: dict[str, Group] = {}
    for index, group in enumerate(request.groups):
        if not (group.cpus or group.gpus or group.nics or group.hugepages):
            hint = "give it cpus, gpus, nics or hugepages"
            raise FieldError("the group asks for nothing", "groups", index, hint=hint)
        if not group.cpus and (group.cache or group.realtime):
            key = "cache" if group.cache else "realtime"
            raise FieldError("the group has no CPUs", "groups", index, key, hint="give it cpus")
        nics = tuple([_whole(nic) if nic.whole else nic for nic in group.nics])
        for name in _names(group, index):
            if name in groups:
                hint = "give each group its own"
                raise FieldError(f"{name!r} is used twice", "groups", index, "name", hint=hint)
            groups[name] = replace(group, name=name, nics=nics, copies=None)
    if len(groups) > MAX_GROUPS:
        hint = f"the limit is {MAX_GROUPS}"
        raise FieldError(f"there are {len(groups)} in all", "groups", hint=hint)
    if request.is_empty:
        raise FieldError("the request asks for nothing", "groups", hint=_EXAMPLE)
    # On the node, the helpers are joined as a group of that name.
    if request.helpers.cpus and "helpers" in groups:
        raise FieldError("a group is named helpers too", "helpers", hint="rename the group")
    if sum(len(group.nics) for group in groups.values()) > MAX_NICS:
        raise FieldError("too many nics in all", "groups", hint=f"the limit is {MAX_NICS}")
    if request.gpu_model and not request.gpus:
        raise FieldError("no group asks for a GPU", "gpuModel", hint="add gpus to a group")
    return replace(request, groups=tuple(groups.values()))


def _names(group: Group, index: int) -> list[str]:
    stem = group.name or f"group{index}"
    names = [f"{stem}-{n}" for n in range(group.copies)] if group.copies else [stem]
    if len(names[-1]) > MAX_NAME:
        hint = f"with its number, a name has up to {MAX_NAME} characters"
        raise FieldError("is too long for `count`", "groups", index, "name", hint=hint)
    return names


def _whole(nic: Traffic) -> Traffic:
    if isinstance(nic, WholeNic):
        return nic
    return WholeNic(driver=nic.driver, whole=True, line_rate=max(nic.rx, nic.tx))
