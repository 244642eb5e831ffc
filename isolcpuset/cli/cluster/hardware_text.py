"""Requests, allocations and free hardware in a few words."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from isolcpuset.api.request import Align, Group, Request
from isolcpuset.cli.cluster.names import counted, folded
from isolcpuset.parsing.quantity import format_bytes
from isolcpuset.placement.hardware.available import Available
from isolcpuset.topology.cpuset import CpuSet

_ALIGNS = {Align.PCIE: "one switch", Align.NONE: "unaligned", Align.BEST: "best alignment"}


def wish_of(group: Group, gpu_model: str | None) -> str:
    parts = [
        _some(group.cpus, "thread" if group.smt else "core"),
        _some(group.gpus, f"{gpu_model or ''} GPU".lstrip()),
        _some(sum(nic.whole for nic in group.nics), "whole NIC"),
        _some(sum(not (nic.rx or nic.tx or nic.whole) for nic in group.nics), "NIC"),
        *(f"{n.rx / 1e9:g}/{n.tx / 1e9:g} Gb/s in/out" for n in group.nics if n.rx or n.tx),
        *(f"{format_bytes(size * count)} hugepages" for size, count in group.hugepages),
        _ALIGNS.get(group.align, ""),
    ]
    return ", ".join(filter(None, parts))


def wishes_of(request: Request) -> str:
    """Summed over its groups."""
    total: Counter[str] = Counter()
    for group in request.parts():
        total.update({"GPU": group.gpus, "NIC": len(group.nics)})
        total["thread" if group.smt else "core"] += group.cpus
    return (
        ", ".join(_some(total[n], n) for n in ("GPU", "core", "thread", "NIC") if total[n]) or "-"
    )


def holdings_of(allocation: Mapping[str, Any]) -> str:
    """Of an allocation's document, over all its groups."""
    groups = [*allocation["groups"], allocation.get("helpers", {})]
    cpus = CpuSet.union(CpuSet.parse(g.get(key, "")) for g in groups for key in ("cpus", "idle"))
    gpus = CpuSet(gpu["index"] for group in groups for gpu in group.get("gpus", ()))
    nics = [nic.get("name") or nic.get("address", "?") for g in groups for nic in g.get("nics", ())]
    parts = {"GPUs": str(gpus), "CPUs": str(cpus), "NICs": folded(nics)}
    return "; ".join(f"{kind} {text}" for kind, text in parts.items() if text) or "hugepages"


def free_by_numa(available: Available) -> Iterator[tuple[str, str, str, str]]:
    """Each NUMA node with its free cores, GPUs and NICs."""
    shape = available.shape
    for numa in shape.numa:
        cores = [core.threads for core in available.cores if core.place == (numa,)]
        all_cores = sum(core.place == (numa,) for core in shape.cores)
        gpus = CpuSet(gpu.index for gpu in available.gpus if gpu.place[:1] == (numa,))
        all_gpus = shape.gpus_in.get((numa,), 0).bit_count()
        all_nics = sum(port.place[:1] == (numa,) for port in shape.ports)
        alike: dict[str, list[str]] = {}
        for port in available.ports:
            if port.place[:1] == (numa,):
                rates = f"{port.rx / 1e9:g}/{port.tx / 1e9:g}"
                alike.setdefault(rates, []).append(port.name or port.address)
        yield (
            str(numa),
            f"{len(cores)} of {all_cores} free" + f" (CPUs {CpuSet.union(cores)})" * bool(cores),
            f"{len(gpus)} of {all_gpus} free" + f" ({gpus})" * bool(gpus) if all_gpus else "-",
            ", ".join(f"{folded(names, 200)} {rates}" for rates, names in alike.items())
            or (f"0 of {all_nics} free" if all_nics else "-"),
        )


def _some(count: int, noun: str) -> str:
    return counted(count, noun) if count else ""
