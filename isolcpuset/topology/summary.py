"""The readable tier of labels, for selectors and people. Counts suit `Gt` and `Lt`."""

import re
from collections import Counter

from isolcpuset.topology.model import Topology

MAX_VALUE = 63


def summarize(topology: Topology) -> dict[str, str]:
    """Label values by name, without the prefix."""
    cores = topology.cores()
    nics = [nic for nic in topology.nics if nic.offered()]
    models = {gpu.model for gpu in topology.gpus}
    isolated = str(topology.isolated).replace(",", "_")
    pages: Counter[str] = Counter()
    for pool in topology.hugepages:
        pages[pool.size] += pool.count
    facts = {
        #: Online CPUs.
        "cpus": len(topology.cpus),
        #: Online cores.
        "cores": len(cores),
        #: Of the widest core.
        "threads-per-core": max(map(len, cores)),
        #: Absent if unknown.
        "sockets": len({cpu.socket for cpu in topology.cpus} - {None}) or None,
        #: With those that have no CPUs.
        "numa-nodes": len(topology.numa_ids()) or None,
        #: The processor's name.
        "cpu-model": label_value(topology.cpu_model or ""),
        #: How many pods may be granted.
        "isolated-cpus": len(topology.isolated),
        #: `_` stands for a comma. Absent if longer than 63 characters.
        "isolated-list": isolated if len(isolated) <= MAX_VALUE else None,
        #: Pages, over all NUMA nodes.
        **{f"hugepages-{size}": count for size, count in sorted(pages.items())},
        #: Without faulty ones.
        "gpus": len(topology.gpus),
        #: `mixed` if they differ.
        "gpu-model": "mixed" if len(models) > 1 else label_value(next(iter(models), "") or ""),
        #: Absent without one.
        "nvlink": "true" if any(link.links for link in topology.nvlinks) else None,
        #: Above the listed devices.
        "pcie-switches": len(topology.switches()),
        #: Those that are offered.
        "nics": len(nics),
        #: Likewise.
        "vfs": sum(len(nic.offered_vfs()) for nic in nics),
        #: `true`, `no-cdi`, or `false` as when absent. `unknown`, where no daemon has run,
        #: counts as `true`.
        "handover": topology.handover or "unknown",
        #: The highest priority that a group may have. Absent where none is allowed.
        "realtime": topology.realtime or None,
    }
    return {name: str(value) for name, value in facts.items() if value not in (None, "")}


def label_value(text: str) -> str:
    """The nearest valid label value: `TITAN X (Pascal)` gives `TITAN-X-Pascal`."""
    words = re.findall(r"[A-Za-z0-9_.]+", re.sub(r"(?i)\((R|TM)\)", " ", text))
    return "-".join(words)[:MAX_VALUE].strip("-_.")
