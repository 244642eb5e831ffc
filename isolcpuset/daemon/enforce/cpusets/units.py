"""cgroup v2 without remote partitions: each unit and container is jailed by its own list.

A child cannot have CPUs that its parent lacks, so slices stay wide and an anchor lists the jail
plus its seats. The anchor's other threads wait in a jailed sibling of those seats.
"""

from collections.abc import Collection, Iterator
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
from isolcpuset.daemon.enforce.steps import Drain, Step, Write
from isolcpuset.daemon.state.ledger import Seat
from isolcpuset.daemon.state.pools import Layout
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

    def refuge(self, seat: Seat) -> Path:
        return group(seat.anchor) / HOME / "jailed"

    def plan(self, layout: Layout, seats: Collection[Seat], anchors: set[str]) -> Iterator[Step]:
        below = granted_below(seats)
        occupied = {seat.anchor: seat for seat in seats}
        yield from _plan_jail(MOUNT, layout, below)
        yield from self.plan_homes(occupied)
        for anchor, seat in occupied.items():
            refuge, own = self.refuge(seat), layout.confine(cgroups.cpus(group(anchor)))
            yield from threaded(refuge)
            yield from ensure(refuge / "cpuset.cpus", own)
            if cgroups.threads(group(anchor)):
                yield Drain(group(anchor), refuge, CpuSet())
        yield from self.plan_clearing(layout, seats, anchors)
        yield from self.plan_seats(seats)
        for path, granted in sorted(below.items()):
            listed = cgroups.cpus(path)
            if path.suffix != ".slice":
                wanted = layout.confine(listed) | granted
            else:
                wanted = listed and listed | granted
            if wanted != listed:
                yield Write(path / "cpuset.cpus", str(wanted), was=str(listed))

    def plan_removal(self, layout: Layout, anchors: set[str]) -> Iterator[Step]:
        return self.plan_clearing(layout, (), anchors)


def _plan_jail(parent: Path, layout: Layout, below: dict[Path, CpuSet]) -> Iterator[Step]:
    """Confine each branch at its top, except slices and the way down to a seat."""
    children = [child for child in cgroups.children(parent) if child.name != HOME]
    if children:
        yield from hand_down_cpuset(parent)
    for child in children:
        if child in below or child.suffix == ".slice":
            yield from _plan_jail(child, layout, below)
        else:
            yield from confine(child, layout)
