"""Why a request does not fit a node, in words that can be counted over many nodes."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from isolcpuset.placement import supply
from isolcpuset.placement.quantity import format_bytes
from isolcpuset.placement.request import Group
from isolcpuset.placement.search import Search, needs_switch
from isolcpuset.placement.supply import Claim

OUT_OF_BUDGET = "node(s) were not fully searched, as the request has too many combinations"
NOT_TOGETHER = "node(s) had room for each group but not for all together"
_MAX_NUMA_NAMED = 4


def diagnose(search: Search, gpu_model: str | None) -> tuple[str, ...]:
    """The plainest cause: a shortage, else one group's alignment, else the groups' rivalry."""
    anywhere = [Claim(group, ()) for group in search.groups]
    if lacking := list(_lacks(search, anywhere, gpu_model)):
        return tuple(f"Insufficient {what}" for what in lacking)
    for group in search.groups:
        if not any(search.fit([Claim(group, place)]) for place in search.widest_places(group)):
            return (_misalignment(search, group, gpu_model),)
    return (NOT_TOGETHER,)


def _misalignment(search: Search, group: Group, gpu_model: str | None) -> str:
    lacks = {
        numa[0]: " and ".join(_lacks(search, [Claim(group, numa)], gpu_model))
        for numa in sorted(search.numa)
    }
    if needs_switch(group) and not all(lacks.values()):
        return f"node(s) had no PCIe switch with all the devices of group {group.name}"
    details = [f"NUMA {numa} lacks {what}" for numa, what in lacks.items()]
    if len(details) > _MAX_NUMA_NAMED:
        details[_MAX_NUMA_NAMED:] = ["..."]
    detail = "; ".join(details) or "locality is unknown"
    return f"node(s) had no NUMA node for group {group.name} ({detail})"


def _lacks(search: Search, claims: Sequence[Claim], gpu_model: str | None) -> Iterator[str]:
    vacancy, budget = search.vacancy, search.budget
    if supply.core_quotas(claims, search.cores, budget) is None:
        yield "isolated CPUs"
    if supply.assign_gpus(claims, search.gpus) is None:
        yield f"{gpu_model} GPUs" if gpu_model else "GPUs"
    if supply.assign_ports(claims, vacancy.ports, budget) is None:
        unlimited = [replace(port, rx=1 << 128, tx=1 << 128) for port in vacancy.ports]
        has_slots = supply.assign_ports(claims, unlimited, budget) is not None
        yield "NIC bandwidth" if has_slots else "NICs or VFs"
    for size in sorted({size for claim in claims for size, _ in claim.group.hugepages}):
        of_size = [
            Claim(replace(group, hugepages=((size, dict(group.hugepages).get(size, 0)),)), place)
            for group, place in claims
        ]
        if supply.assign_pages(of_size, vacancy.pools) is None:
            yield f"{format_bytes(size)} hugepages"
