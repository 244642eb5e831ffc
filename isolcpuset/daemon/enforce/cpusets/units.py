"""cgroup v2 without remote partitions: each unit and container is jailed by its own list.

A child cannot have CPUs that its parent lacks, so slices stay wide and a joiner's cgroup lists the
jail plus its attachments. Its other threads wait in a jailed sibling of those.
"""

from collections.abc import Collection
from pathlib import Path

from isolcpuset.daemon.enforce.cpusets.base import HOME, ensure
from isolcpuset.daemon.enforce.cpusets.threaded import (
    Threaded,
    confine,
    granted_below,
    group,
    hand_down_cpuset,
    threaded,
)
from isolcpuset.daemon.enforce.steps import Drain, Plan, Write
from isolcpuset.daemon.state.ledger import Attachment
from isolcpuset.daemon.state.pools import CpuPools
from isolcpuset.host import cgroups, units
from isolcpuset.host.cgroups import MOUNT
from isolcpuset.topology.cpuset import CpuSet


class Units(Threaded):
    mode = "units"
    missing = (
        "exclusion: this kernel has no remote partitions, so a task in the root cgroup, or in a"
        " cgroup that root gives isolated CPUs, can use them until the next reconcile",
        "grant: a process exec'd into a container that has joined can use its CPUs until the"
        " next reconcile",
    )
    jailed_units = tuple((section.lower(), section) for section in units.SECTIONS)

    def refuge(self, attachment: Attachment) -> Path:
        return group(attachment.parent) / HOME / "jailed"

    def plan(self, pools: CpuPools, attachments: Collection[Attachment], parents: set[str]) -> Plan:
        below = granted_below(attachments)
        occupied = {attachment.parent: attachment for attachment in attachments}
        yield from _plan_jail(MOUNT, pools, below)
        yield from self.plan_homes(occupied)
        for parent, attachment in occupied.items():
            refuge, own = self.refuge(attachment), pools.confine(cgroups.cpus(group(parent)))
            yield from threaded(refuge)
            yield from ensure(refuge / "cpuset.cpus", own)
            if cgroups.threads(group(parent)):
                yield Drain(group(parent), refuge, CpuSet())
        yield from self.plan_clearing(pools, attachments, parents)
        yield from self.plan_leaves(attachments)
        for path, granted in sorted(below.items()):
            listed = cgroups.cpus(path)
            if path.suffix != ".slice":
                wanted = pools.confine(listed) | granted
            else:
                wanted = listed and listed | granted
            if wanted != listed:
                yield Write(path / "cpuset.cpus", str(wanted), was=str(listed))

    def plan_removal(self, pools: CpuPools, parents: set[str]) -> Plan:
        return self.plan_clearing(pools, (), parents)


def _plan_jail(top: Path, pools: CpuPools, below: dict[Path, CpuSet]) -> Plan:
    """Confine each branch at its top, except slices and the way down to an attachment."""
    children = [child for child in cgroups.children(top) if child.name != HOME]
    if children:
        yield from hand_down_cpuset(top)
    for child in children:
        if child in below or child.suffix == ".slice":
            yield from _plan_jail(child, pools, below)
        else:
            yield from confine(child, pools)
