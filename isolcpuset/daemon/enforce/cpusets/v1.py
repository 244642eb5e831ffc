"""cgroup v1: `jailed`, and a set for each seat below `isolated`.

Only the cpuset hierarchy is touched, so a joiner keeps its place in every other one.
`cpu_exclusive` stays off: with it, the kubelet fails to start.
"""

from collections.abc import Collection, Iterator
from pathlib import Path

from isolcpuset.daemon.enforce.cpusets.base import Cpusets, anchor_of, ensure, seat_name
from isolcpuset.daemon.enforce.steps import Create, Drain, Remove, Step, Write
from isolcpuset.daemon.state.ledger import Seat
from isolcpuset.daemon.state.pools import Layout
from isolcpuset.errors import Error
from isolcpuset.host import cgroups, sysfs
from isolcpuset.host.cgroups import V1_CPUSET as ROOT
from isolcpuset.topology.cpuset import CpuSet

JAILED = ROOT / "jailed"
ISOLATED = ROOT / "isolated"


class V1(Cpusets):
    mode = "cgroup-v1"
    missing = (
        "exclusion: on cgroup v1, a task that root puts in the root cpuset, or in a cpuset that"
        " lists isolated CPUs, can use them until the next reconcile",
    )

    def leaf(self, seat: Seat) -> Path:
        return ISOLATED / seat_name(seat.cpus)

    def refuge(self, seat: Seat) -> Path:
        origin = Path(f"{ROOT}{seat.origin}")
        usable = origin != ROOT and ISOLATED not in (origin, origin.parent)
        return origin if usable and cgroups.cpus(origin) else JAILED

    def check(self, layout: Layout) -> None:
        for other in _others():
            if cgroups.cpus(other) and sysfs.read(other / "cpuset.cpu_exclusive") == "1":
                raise Error(
                    f"the cpuset {other} holds CPUs {cgroups.cpus(other)} exclusively",
                    hint="remove it, or write 0 to its cpuset.cpu_exclusive",
                )

    def plan(self, layout: Layout, seats: Collection[Seat], anchors: set[str]) -> Iterator[Step]:
        jail, mems = layout.jailed & layout.online, cgroups.cpus(ROOT, "cpuset.mems")
        # A v1 cpuset may list only online CPUs, and loses for good those that go offline.
        yield from _plan_set(JAILED, jail, mems)
        for other in _others():
            yield from _plan_narrowing(other, layout, jail)
        yield from _plan_set(ISOLATED, layout.isolated & layout.online, mems, balanced=False)
        # While the root balances load, every CPU shares one scheduling domain.
        yield from ensure(ROOT / "cpuset.sched_load_balance", 0, foreign=True)
        yield from self._plan_clearing(layout, seats)
        for seat in seats:
            leaf = self.leaf(seat)
            yield from _plan_set(leaf, seat.cpus & layout.online, seat.mems or mems, balanced=False)

    def plan_removal(self, layout: Layout, anchors: set[str]) -> Iterator[Step]:
        yield from self._plan_clearing(layout, ())
        if ISOLATED.exists():
            yield Remove(ISOLATED)
        if not JAILED.exists():
            return
        if cgroups.threads(JAILED):
            yield Drain(JAILED, ROOT, CpuSet())
        # runc 1.1 makes its cpusets below pid 1's. Those in use stay, as wide as it made them.
        nested = [JAILED, *cgroups.walk(JAILED)]
        used = {p for s in nested[1:] if cgroups.threads(s) for p in cgroups.lineage(s, ROOT)}
        for path in nested:
            if path in used and cgroups.cpus(path) == layout.jailed & layout.online:
                yield Write(path / "cpuset.cpus", str(layout.online))
        yield from (Remove(path) for path in reversed(nested) if path not in used)

    def survey(self, layout: Layout) -> tuple[list[Seat], set[str]]:
        seats = [
            Seat("", anchor, cgroups.cpus(leaf), cgroups.cpus(leaf, "cpuset.mems"))
            for leaf in cgroups.children(ISOLATED)
            for tid in cgroups.threads(leaf)[:1]
            if (anchor := anchor_of(tid))
        ]
        return seats, set()

    def _plan_clearing(self, layout: Layout, seats: Collection[Seat]) -> Iterator[Step]:
        wanted = {self.leaf(seat) for seat in seats}
        unwanted = [leaf for leaf in cgroups.children(ISOLATED) if leaf not in wanted]
        # The kernel moves a set's tasks to its parent when its last CPU goes offline.
        for path in (ISOLATED, *unwanted):
            if cgroups.threads(path):
                yield Drain(path, JAILED, layout.jailed)
        yield from map(Remove, unwanted)


def _others() -> list[Path]:
    return [top for top in cgroups.children(ROOT) if top not in (JAILED, ISOLATED)]


def _plan_set(path: Path, cpus: CpuSet, mems: CpuSet, *, balanced: bool = True) -> Iterator[Step]:
    if not path.exists():
        yield Create(path)
    yield from ensure(path / "cpuset.sched_load_balance", int(balanced))
    yield from ensure(path / "cpuset.mems", mems)
    yield from ensure(path / "cpuset.cpus", cpus)


def _plan_narrowing(path: Path, layout: Layout, fallback: CpuSet) -> Iterator[Step]:
    """A list must lie within its parent's, so sets widen from the top and narrow from below."""
    listed = cgroups.cpus(path)
    if not listed & layout.isolated:
        return
    file, wanted = path / "cpuset.cpus", listed - layout.isolated or fallback
    if not wanted <= listed:
        yield Write(file, str(listed | wanted), was=str(listed))
    for child in cgroups.children(path):
        yield from _plan_narrowing(child, layout, wanted)
    yield Write(file, str(wanted), was=str(listed))
