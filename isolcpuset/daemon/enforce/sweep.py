"""Finding the tasks that could run on an isolated CPU uninvited, and moving them."""

import errno
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from isolcpuset.daemon.enforce.cpusets.base import is_attached
from isolcpuset.daemon.enforce.cpusets.v1 import JAILED
from isolcpuset.daemon.enforce.steps import write
from isolcpuset.daemon.state.pools import CpuPools
from isolcpuset.host import cgroups, tasks
from isolcpuset.host.tasks import Task
from isolcpuset.topology.cpuset import CpuSet


@dataclass
class Tally:
    moved: int = 0
    unmovable: int = 0  # as of the last sweep; the other two add up
    vanished: int = 0


def intruders(isolated: CpuSet) -> Iterator[tuple[Task, CpuSet]]:
    """Each task without an attachment whose affinity has isolated CPUs, with that affinity."""
    for tid in tasks.everyone():
        mask = tasks.affinity(tid)
        if mask & isolated and not is_attached(tid) and (task := tasks.read(tid)):
            yield task, mask


def describe(task: Task) -> str:
    return f"{task.name}[{task.tid}] in {cgroups.unit_of_task(task.tid)}"


def loose() -> list[Task]:
    """The tasks that no cpuset confines, among them nearly all kernel threads."""
    root = cgroups.MOUNT if cgroups.version() == 2 else cgroups.V1_CPUSET
    return [task for tid in cgroups.threads(root) if (task := tasks.read(tid))]


def sweep(pools: CpuPools, tally: Tally, *, first: bool) -> dict[Task, CpuSet]:
    """Returns the movable intruders, each with the isolated CPUs that it had.

    The first sweep also pins loose tasks that are in the jail by luck: without a mask of
    their own, the kernel widens them whenever a partition changes."""
    found = {}
    if first or cgroups.version() == 1:
        found = {task.tid: task for task in loose() if task.movable and (first or not task.kernel)}
    masks = dict(intruders(pools.isolated))
    found |= {task.tid: task for task in masks}
    jail(found.values(), pools, tally)
    return {task: mask & pools.isolated for task, mask in masks.items() if task.movable}


def jail(found: Iterable[Task], pools: CpuPools, tally: Tally) -> None:
    tally.unmovable = 0
    for task in found:
        if not task.movable:
            tally.unmovable += 1
            continue
        try:
            mask = pools.confine(tasks.affinity(task.tid))
            on_v1 = not task.kernel and cgroups.version() == 1
            if on_v1 and cgroups.of_task(task.tid, "cpuset") == "/":
                write(cgroups.threads_file(JAILED), task.tid)
            os.sched_setaffinity(task.tid, mask)
            tally.moved += 1
        except ProcessLookupError:
            tally.vanished += 1
        except OSError as error:
            # Its cpuset has no jailed CPU, or it is a SCHED_DEADLINE task.
            if error.errno not in (errno.EINVAL, errno.EBUSY):
                raise
            tally.unmovable += 1
