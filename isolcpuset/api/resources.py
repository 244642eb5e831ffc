"""What a pod asks for in its containers' resources, and how that joins its annotation."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from isolcpuset.api.annotations import REQUEST_ANNOTATION
from isolcpuset.api.request import MAX_GPUS, MAX_NICS, Align, Group, Request, Traffic, complete
from isolcpuset.errors import InputError, within
from isolcpuset.parsing.quantity import parse_quantity
from isolcpuset.topology.cpuset import MAX_CPUS

#: Resource: logical CPUs, on whole cores. With an odd number, one sibling is held idle.
CPU = "isolcpuset.io/cpu"
#: Resource: whole GPUs.
GPU = "isolcpuset.io/gpu"
#: Resource: VFs, and NICs that have none.
NIC = "isolcpuset.io/nic"
RESOURCES = CPU, GPU, NIC
HUGEPAGES = "hugepages-"
# An extended resource. The API server keeps kubernetes.io and the prefix of quotas for itself.
RESOURCE_NAME = (
    r"(?!requests\.|[^/]*kubernetes\.io/|isolcpuset\.io/(cpu|nic)$)"
    r"[a-z0-9]([-a-z0-9.]{0,242}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
)

Quantities = Mapping[str, object]
# NVIDIA's plugin, also when it shares or slices GPUs, then AMD's and Alibaba's.
_PLUGIN_GPU = re.compile(r"nvidia\.com/(gpu|mig-).*|amd\.com/gpu|aliyun\.com/gpu-(mem|count)")
_MOST = {CPU: MAX_CPUS, NIC: MAX_NICS}
_NOUNS = "CPUs", "GPUs", "NICs"


class Totals(NamedTuple):
    cpus: int
    gpus: int
    nics: int

    def __str__(self) -> str:
        return " and ".join(f"{n} {noun}" for n, noun in zip(self, _NOUNS, strict=True) if n)

    @staticmethod
    def of(groups: Iterable[Group]) -> "Totals":
        rows = [(group.cpus, group.gpus, len(group.nics)) for group in groups]
        return Totals(*map(sum, zip((0, 0, 0), *rows, strict=True)))


def names_of(gpu_resource: str) -> tuple[str, str, str]:
    """In the order of `Totals`."""
    return CPU, gpu_resource, NIC


@lru_cache(maxsize=256)
def is_plugin_gpu(resource: str) -> bool:
    return bool(_PLUGIN_GPU.fullmatch(resource))


def asks_for(resources: Iterable[Quantities], gpu_resource: str = GPU) -> bool:
    """Whether any of some requests or limits names hardware of ours. Charts often write a 0."""
    return any(
        name in each and str(each[name]) != "0"
        for each in resources
        if each
        for name in (*RESOURCES, gpu_resource)
    )


def implied_group(name: str, requests: Quantities, limits: Quantities, gpu_resource: str) -> Group:
    """Of one container. It may be empty, or have only hugepages."""
    counts = dict.fromkeys((*RESOURCES, gpu_resource), 0)
    for resource in counts:
        with within(resource):
            most = _MOST.get(resource, MAX_GPUS)
            given = [
                _count(each[resource], most) for each in (requests, limits) if resource in each
            ]
            if given and given[0] != given[-1]:
                problem = f"the request is {given[0]} and the limit {given[1]}"
                raise InputError(problem, hint="give only the limit")
            counts[resource] = given[0] if given else 0
    pages = _page_counts({**limits, **requests})
    return Group(
        name=name,
        container=name,
        cpus=counts.pop(CPU),
        smt=True,
        nics=(Traffic(),) * counts.pop(NIC),
        gpus=sum(counts.values()),
        hugepages=tuple(sorted(each for each in pages.items() if each[1])),
        align=Align.BEST,
    )


def _count(value: object, most: int) -> int:
    with suppress(InputError):
        count, fraction = divmod(parse_quantity(str(value), scale=10**9), 10**9)
        if not fraction and count <= most:
            return count
    problem = f"{str(value)[:40]!r} is not a whole number from 0 to {most}"
    raise InputError(problem, hint="write a count, as 2")


@lru_cache(maxsize=256)
def combine(written: Request, implied: tuple[Group, ...], main: str) -> Request:
    """The annotation's groups, with the kinds of hardware that only the containers name."""
    named = Totals.of(written.parts())
    groups = list(written.groups)
    spare = _pages(implied) - _pages(groups)
    for own in implied:
        owners = [group.container or main for group in groups]
        its = [n for n, owner in enumerate(owners) if owner == own.container]
        pages = (_pages([own]) - _pages(groups[n] for n in its)) & spare
        extra = replace(
            own,
            cpus=0 if named.cpus else own.cpus,
            gpus=0 if named.gpus else own.gpus,
            nics=() if named.nics else own.nics,
            hugepages=tuple(sorted(pages.items())),
        )
        if its:
            groups[its[0]] = _with(groups[its[0]], replace(extra, hugepages=()))
            # Its memory will be bound to the NUMA nodes of its CPUs.
            paged = [n for n in its if groups[n].hugepages]
            takers = [n for n in its if groups[n].cpus] or paged or (its if own.devices else [])
            if not takers:
                continue
            _share(pages, groups, takers if paged else takers[:1])
        elif extra.cpus or extra.devices:
            is_taken = any(group.name == own.name for group in written.parts())
            groups.append(replace(extra, name="") if is_taken else extra)
        else:
            continue
        spare -= pages
    if tuple(groups) == written.groups:
        return written
    return complete(replace(written, groups=tuple(groups)))


def with_all_pages(
    request: Request, resources: Mapping[str, int], may_use: Callable[[Group], bool]
) -> Request:
    """Book what the pod as a whole asks for beyond its groups, on those that may use it."""
    asked = Counter(_page_counts(resources)) - _pages(request.groups)
    takers = [n for n, group in enumerate(request.groups) if group.cpus and may_use(group)]
    if not (asked and takers):
        return request
    groups = list(request.groups)
    _share(asked, groups, takers)
    return replace(request, groups=tuple(groups))


def _share(pages: Mapping[int, int], groups: list[Group], takers: Sequence[int]) -> None:
    """Add pages to some groups, so that their totals come as near to equal as they can."""
    for size, count in pages.items():
        own = {n: dict(groups[n].hugepages).get(size, 0) for n in takers}
        poorest = sorted(takers, key=own.__getitem__)
        while own[poorest[-1]] * len(poorest) > (total := count + sum(own[n] for n in poorest)):
            poorest.pop()
        each, odd = divmod(total, len(poorest))
        for place, n in enumerate(poorest):
            more = each + (place < odd) - own[n]
            groups[n] = _with(groups[n], Group(hugepages=((size, more),)))


def _pages(groups: Iterable[Group]) -> Counter[int]:
    """By size."""
    return sum((Counter(dict(group.hugepages)) for group in groups), Counter[int]())


def _page_counts(resources: Quantities) -> dict[int, int]:
    pages = {}
    for resource, amount in resources.items():
        if resource.startswith(HUGEPAGES):
            with within(resource):
                size = parse_quantity(resource.removeprefix(HUGEPAGES)) or 1
                pages[size] = -(-parse_quantity(str(amount)) // size)
    return pages


def _with(group: Group, extra: Group) -> Group:
    if extra.cpus:
        group = replace(group, cpus=extra.cpus, smt=True, container=extra.container)
    pages = tuple(sorted(_pages([group, extra]).items()))
    gpus, nics = group.gpus + extra.gpus, group.nics + extra.nics
    return replace(group, gpus=gpus, nics=nics, hugepages=pages)


def check_totals(
    request: Request,
    counted: Totals,
    gpu_resource: str,
    *,
    counted_only: bool,
    source: str = REQUEST_ANNOTATION,
) -> None:
    """What a quota has counted must be what the pod gets."""
    asked = Totals.of(request.parts())
    kinds = zip(_NOUNS, names_of(gpu_resource), asked, counted, strict=True)
    for noun, name, wanted, count in kinds:
        if wanted != count and (count or counted_only):
            problem = f"{source} asks for {wanted} {noun}, and the pod's resources for {count}"
            if count:
                raise InputError(problem, hint=f"make the total of {name} agree, or drop one")
            hint = f"with countedOnly, add `{name}: {wanted}` to a container's resources.limits"
            raise InputError(problem, hint=hint)
