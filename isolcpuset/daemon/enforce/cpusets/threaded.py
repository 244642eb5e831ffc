"""Seats on cgroup v2: threaded children of the joiner's own cgroup.

    <anchor>/                 the container or service, with its limits and its other threads
        isolcpuset/           the home, which holds no thread
            cpus-2-3/         a seat

A threaded child shares its parent's memory limit, device rules and fate. The middle level also
outwits systemd: on reload it turns off a plain service's controllers, which the kernel refuses
while a child hands one further down.
"""

from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from isolcpuset.daemon.enforce.cpusets.base import HOME, SEAT, Cpusets, ensure, seat_name
from isolcpuset.daemon.enforce.steps import Create, Drain, Remove, Step, Write
from isolcpuset.daemon.state.ledger import Seat
from isolcpuset.daemon.state.pools import Layout
from isolcpuset.host import cgroups, sysfs, units
from isolcpuset.host.cgroups import MOUNT
from isolcpuset.topology.cpuset import CpuSet

# Where systemd runs ExecStop= and the like for a service with Delegate=yes. Beside a threaded
# cgroup, one that is not threaded can hold no task.
CONTROL = ".control"


class Threaded(Cpusets):
    def leaf(self, seat: Seat) -> Path:
        return group(seat.anchor) / HOME / seat_name(seat.cpus)

    def can_stand(self, seat: Seat) -> bool:
        return group(seat.anchor).exists()

    def survey(self, layout: Layout) -> tuple[list[Seat], set[str]]:
        seats, anchors = [], set()
        for found in cgroups.walk(MOUNT):
            if found.name == HOME and found.parent != MOUNT and cgroups.is_roots(found):
                anchor = name(found.parent)
                anchors.add(anchor)
                seats += [
                    Seat("", anchor, cgroups.cpus(leaf), cgroups.cpus(leaf, "cpuset.mems"))
                    for leaf in leaves(found)
                    if cgroups.threads(leaf)
                ]
        return seats, anchors

    def plan_homes(self, anchors: Iterable[str]) -> Iterator[Step]:
        homes = [group(anchor) / HOME for anchor in sorted(anchors)]
        above = {parent for home in homes for parent in cgroups.lineage(home.parent)}
        for parent in sorted(above):
            yield from hand_down_cpuset(parent)
        for home in homes:
            yield from threaded(home)
            yield from hand_down_cpuset(home)
            if home.parent.suffix == ".service" and units.is_delegated(home.parent):
                yield from threaded(home.parent / CONTROL)

    def plan_seats(self, seats: Iterable[Seat]) -> Iterator[Step]:
        for seat in seats:
            leaf = self.leaf(seat)
            yield from threaded(leaf)
            yield from ensure(leaf / "cpuset.cpus", seat.cpus)
            if seat.mems:
                yield from ensure(leaf / "cpuset.mems", seat.mems)

    def plan_clearing(
        self, layout: Layout, seats: Collection[Seat], anchors: set[str]
    ) -> Iterator[Step]:
        """Send the threads of unwanted seats to the jail, and remove homes with no seat."""
        wanted = {self.leaf(seat) for seat in seats}
        occupied = {seat.anchor: seat for seat in seats}
        for anchor in sorted(anchors):
            home = group(anchor) / HOME
            if not home.exists():
                continue
            stays = occupied.get(anchor)
            for leaf in leaves(home) if stays else cgroups.children(home):
                if leaf not in wanted:
                    if cgroups.threads(leaf):
                        target = self.refuge(stays) if stays else home.parent
                        yield Drain(leaf, target, layout.jailed)
                    yield Remove(leaf)
            if not stays:
                yield from self.plan_demolition(home)

    def plan_demolition(self, home: Path) -> Iterator[Step]:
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
    return [child for child in cgroups.children(home) if child.name.startswith(SEAT)]


def granted_below(seats: Iterable[Seat]) -> dict[Path, CpuSet]:
    """For each anchor and each cgroup above one, the CPUs of the seats below it."""
    below: dict[Path, CpuSet] = {}
    for seat in seats:
        for parent in cgroups.lineage(group(seat.anchor)):
            below[parent] = below.get(parent, CpuSet()) | seat.cpus
    return below


def threaded(group: Path) -> Iterator[Step]:
    kind = sysfs.read(group / "cgroup.type")
    if kind is None:
        yield Create(group)
    if kind != "threaded":
        yield Write(group / "cgroup.type", "threaded")


def hand_down_cpuset(group: Path) -> Iterator[Step]:
    if not cgroups.hands_down_cpuset(group):
        yield Write(group / "cgroup.subtree_control", "+cpuset")


def confine(group: Path, layout: Layout) -> Iterator[Step]:
    """Put a cgroup, and so all below it, in the jail. An empty list means every CPU."""
    listed = cgroups.cpus(group)
    if (wanted := layout.confine(listed)) != listed:
        yield Write(group / "cpuset.cpus", str(wanted), was=str(listed))
