"""What the three ways have in common."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path

from isolcpuset.daemon.enforce.steps import Plan, Write
from isolcpuset.daemon.state.ledger import Attachment
from isolcpuset.daemon.state.pools import CpuPools
from isolcpuset.host import cgroups, sysfs
from isolcpuset.topology.cpuset import CpuSet

HOME = "isolcpuset"
LEAF = "cpus-"
_INSIDE_HOME = re.compile(rf"/{HOME}(/[^/]+)?$")
_A_LEAF = re.compile(rf"(/{HOME}|^/isolated)/{LEAF}[^/]+$")


class Cpusets(ABC):
    mode: str
    missing: tuple[str, ...] = ()  # the guarantees that it cannot give in full
    jailed_units: Collection[tuple[str, str]] = ()  # who gets a drop-in, and its section

    @abstractmethod
    def plan(self, pools: CpuPools, attachments: Collection[Attachment], parents: set[str]) -> Plan:
        """Build the jail and these attachments, and clear what else was built at these parents."""

    @abstractmethod
    def plan_removal(self, pools: CpuPools, parents: set[str]) -> Plan:
        """Remove every cgroup of ours."""

    @abstractmethod
    def leaf(self, attachment: Attachment) -> Path:
        """The cgroup that holds an attachment's threads."""

    @abstractmethod
    def refuge(self, attachment: Attachment) -> Path:
        """The jailed cgroup that they go back to."""

    @abstractmethod
    def survey(self, pools: CpuPools) -> tuple[list[Attachment], set[str]]:
        """The occupied attachments that the kernel has, and every parent with traces of ours."""

    def plan_unblocking(self, pools: CpuPools, attachments: Collection[Attachment]) -> Plan:
        """Clear obstacles that are too costly to look for until a plan has failed."""
        return iter(())

    def can_stand(self, attachment: Attachment) -> bool:
        """Whether what an attachment is built on is still there."""
        return True

    def is_owners_doing(self, attachment: Attachment) -> bool:
        """Whether its owner kept it from being built, by exiting or by making cgroups."""
        return False

    def check(self, pools: CpuPools) -> None:  # noqa: B027 (most have nothing to check)
        """Refuse a node that cannot be set up, before anything is written."""

    def fault(self, attachment: Attachment, pools: CpuPools) -> str | None:
        """Why an attachment is not fit to hold threads."""
        file = "cpuset.cpus.effective" if cgroups.version() == 2 else "cpuset.effective_cpus"
        found = cgroups.cpus(self.leaf(attachment), file)
        if found != attachment.cpus & pools.online:
            return f"the kernel gives its cpuset {found or 'no CPUs'}"
        return None


def leaf_name(cpus: CpuSet) -> str:
    listed = str(cpus)
    if len(listed) > 64:  # every other CPU of a large machine would pass NAME_MAX
        listed = hashlib.sha256(listed.encode()).hexdigest()[:16]
    return LEAF + listed


def parent_cgroup(tid: int) -> str | None:
    """The cgroup of a task's container or service, whether or not the task has joined."""
    cgroup = cgroups.unit_of_task(tid)
    return cgroup and (_INSIDE_HOME.sub("", cgroup) or "/")


def is_attached(tid: int) -> bool:
    cgroup = cgroups.of_task(tid, "cpuset") or ""
    root = cgroups.MOUNT if cgroups.version() == 2 else cgroups.V1_CPUSET
    return bool(_A_LEAF.search(cgroup)) and cgroups.is_roots(Path(f"{root}{cgroup}"))


def ensure(path: Path, value: object, *, foreign: bool = False) -> Plan:
    """A write, unless the file says so already."""
    found = sysfs.read(path) or ""
    if found != str(value):
        yield Write(path, str(value), found if foreign else None)
