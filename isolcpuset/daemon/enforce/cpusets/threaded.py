"""Attachments on cgroup v2: threaded children of the joiner's own cgroup.

    <parent>/                 the container or service, with its limits and its other threads
        isolcpuset/           the home, which holds no thread
            cpus-2-3/         an attachment

A threaded child shares its parent's memory limit, device rules and fate. The middle level also
outwits systemd: on reload it turns off a plain service's controllers, which the kernel refuses
while a child hands one further down.
"""

from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path

from isolcpuset.daemon.enforce.cpusets.base import HOME, LEAF, Cpusets, ensure, leaf_name
from isolcpuset.daemon.enforce.steps import Create, Drain, Plan, Remove, Write
from isolcpuset.daemon.state.ledger import Attachment
from isolcpuset.daemon.state.pools import CpuPools
from isolcpuset.host import cgroups, sysfs, units
from isolcpuset.host.cgroups import MOUNT
from isolcpuset.topology.cpuset import CpuSet

# Where systemd runs ExecStop= and the like for a service with Delegate=yes. Beside a threaded
# cgroup, one that is not threaded can hold no task.
CONTROL = ".control"


class Threaded(Cpusets):
    def leaf(self, attachment: Attachment) -> Path:
        return group(attachment.parent) / HOME / leaf_name(attachment.cpus)

    def can_stand(self, attachment: Attachment) -> bool:
        return group(attachment.parent).exists()

    def is_owners_doing(self, attachment: Attachment) -> bool:
        children = {child.name for child in cgroups.children(group(attachment.parent))}
        return bool(children - {HOME, CONTROL}) or not self.can_stand(attachment)

    def survey(self, pools: CpuPools) -> tuple[list[Attachment], set[str]]:
        attachments, parents = [], set()
        for found in cgroups.walk(MOUNT):
            if found.name == HOME and found.parent != MOUNT and cgroups.is_roots(found):
                parent = name(found.parent)
                parents.add(parent)
                attachments += [
                    Attachment("", parent, cgroups.cpus(leaf), cgroups.cpus(leaf, "cpuset.mems"))
                    for leaf in leaves(found)
                    if cgroups.threads(leaf)
                ]
        return attachments, parents

    def plan_homes(self, parents: Iterable[str]) -> Plan:
        homes = [group(parent) / HOME for parent in sorted(parents)]
        above = {ancestor for home in homes for ancestor in cgroups.lineage(home.parent)}
        for ancestor in sorted(above):
            yield from hand_down_cpuset(ancestor)
        for home in homes:
            yield from threaded(home)
            yield from hand_down_cpuset(home)
            if home.parent.suffix == ".service" and units.is_delegated(home.parent):
                yield from threaded(home.parent / CONTROL)

    def plan_leaves(self, attachments: Iterable[Attachment]) -> Plan:
        for attachment in attachments:
            leaf = self.leaf(attachment)
            yield from threaded(leaf)
            yield from ensure(leaf / "cpuset.cpus", attachment.cpus)
            if attachment.mems:
                yield from ensure(leaf / "cpuset.mems", attachment.mems)

    def plan_clearing(
        self, pools: CpuPools, attachments: Collection[Attachment], parents: set[str]
    ) -> Plan:
        """Send the threads of unwanted attachments to the jail, and remove homes left empty."""
        wanted = {self.leaf(attachment) for attachment in attachments}
        occupied = {attachment.parent: attachment for attachment in attachments}
        for parent in sorted(parents):
            home = group(parent) / HOME
            if not home.exists():
                continue
            stays = occupied.get(parent)
            for leaf in leaves(home) if stays else cgroups.children(home):
                if leaf not in wanted:
                    if cgroups.threads(leaf):
                        target = self.refuge(stays) if stays else home.parent
                        yield Drain(leaf, target, pools.jailed)
                    yield Remove(leaf)
            if not stays:
                yield from self.plan_demolition(home)

    def plan_demolition(self, home: Path) -> Plan:
        control = home.parent / CONTROL
        ours = [home]
        if sysfs.read(control / "cgroup.type") == "threaded" and not cgroups.threads(control):
            ours.insert(0, control)
        yield from map(Remove, ours)
        # With tasks and a controller to hand down, it could have none but threaded children.
        if cgroups.children(home.parent) == ours and cgroups.hands_down_cpuset(home.parent):
            yield Write(home.parent / "cgroup.subtree_control", "-cpuset")


@lru_cache(maxsize=1024)
def group(cgroup: str) -> Path:
    return Path(f"{MOUNT}{cgroup}")


def name(group: Path) -> str:
    return f"/{group.relative_to(MOUNT)}"


def leaves(home: Path) -> list[Path]:
    return [child for child in cgroups.children(home) if child.name.startswith(LEAF)]


def granted_below(attachments: Iterable[Attachment]) -> dict[Path, CpuSet]:
    """For each parent and each cgroup above one, the CPUs of the attachments below it."""
    below: dict[Path, CpuSet] = {}
    for attachment in attachments:
        for ancestor in cgroups.lineage(group(attachment.parent)):
            below[ancestor] = below.get(ancestor, CpuSet()) | attachment.cpus
    return below


def threaded(group: Path) -> Plan:
    kind = sysfs.read(group / "cgroup.type")
    if kind is None:
        yield Create(group)
    if kind != "threaded":
        yield Write(group / "cgroup.type", "threaded")


def hand_down_cpuset(group: Path) -> Plan:
    if not cgroups.hands_down_cpuset(group):
        yield Write(group / "cgroup.subtree_control", "+cpuset")


def confine(group: Path, pools: CpuPools) -> Plan:
    """Put a cgroup, and so all below it, in the jail. An empty list means every CPU."""
    listed = cgroups.cpus(group)
    if (wanted := pools.confine(listed)) != listed:
        yield Write(group / "cpuset.cpus", str(wanted), was=str(listed))
