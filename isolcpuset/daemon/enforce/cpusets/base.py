"""What the three ways have in common."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from pathlib import Path

from isolcpuset.daemon.enforce.steps import Step, Write
from isolcpuset.daemon.state.ledger import Seat
from isolcpuset.daemon.state.pools import Layout
from isolcpuset.host import cgroups, sysfs
from isolcpuset.topology.cpuset import CpuSet

HOME = "isolcpuset"
SEAT = "cpus-"
_INSIDE_HOME = re.compile(rf"/{HOME}(/[^/]+)?$")
_A_SEAT = re.compile(rf"(/{HOME}|^/isolated)/{SEAT}[^/]+$")


class Cpusets(ABC):
    mode: str
    missing: tuple[str, ...] = ()  # the guarantees that it cannot give in full
    jailed_units: Collection[tuple[str, str]] = ()  # who gets a drop-in, and its section

    @abstractmethod
    def plan(self, layout: Layout, seats: Collection[Seat], anchors: set[str]) -> Iterator[Step]:
        """Build the jail and these seats, and clear what else was built at these anchors."""

    @abstractmethod
    def plan_removal(self, layout: Layout, anchors: set[str]) -> Iterator[Step]:
        """Remove every cgroup of ours."""

    @abstractmethod
    def leaf(self, seat: Seat) -> Path:
        """The cgroup that holds a seat's threads."""

    @abstractmethod
    def refuge(self, seat: Seat) -> Path:
        """The jailed cgroup that they go back to."""

    @abstractmethod
    def survey(self, layout: Layout) -> tuple[list[Seat], set[str]]:
        """The occupied seats that the kernel has, and every anchor with traces of ours."""

    def plan_unblocking(self, layout: Layout, seats: Collection[Seat]) -> Iterator[Step]:
        """Clear obstacles that are too costly to look for until a plan has failed."""
        return iter(())

    def can_stand(self, seat: Seat) -> bool:
        """Whether what a seat is built on is still there."""
        return True

    def check(self, layout: Layout) -> None:  # noqa: B027 (most have nothing to check)
        """Refuse a node that cannot be set up, before anything is written."""

    def fault(self, seat: Seat, layout: Layout) -> str | None:
        """Why a seat is not fit to be sat in."""
        file = "cpuset.cpus.effective" if cgroups.version() == 2 else "cpuset.effective_cpus"
        found = cgroups.cpus(self.leaf(seat), file)
        if found != seat.cpus & layout.online:
            return f"the kernel gives its cpuset {found or 'no CPUs'}"
        return None


def seat_name(cpus: CpuSet) -> str:
    listed = str(cpus)
    if len(listed) > 64:  # every other CPU of a large machine would pass NAME_MAX
        listed = hashlib.sha256(listed.encode()).hexdigest()[:16]
    return SEAT + listed


def anchor_of(tid: int) -> str | None:
    """The cgroup of a task's container or service, whether or not the task has joined."""
    cgroup = cgroups.unit_of_task(tid)
    return cgroup and (_INSIDE_HOME.sub("", cgroup) or "/")


def is_seated(tid: int) -> bool:
    cgroup = cgroups.of_task(tid, "cpuset") or ""
    root = cgroups.MOUNT if cgroups.version() == 2 else cgroups.V1_CPUSET
    return bool(_A_SEAT.search(cgroup)) and cgroups.is_roots(Path(f"{root}{cgroup}"))


def ensure(path: Path, value: object, *, foreign: bool = False) -> Iterator[Step]:
    """A write, unless the file says so already."""
    found = sysfs.read(path) or ""
    if found != str(value):
        yield Write(path, str(value), found if foreign else None)
