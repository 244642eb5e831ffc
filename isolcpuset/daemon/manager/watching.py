"""Counting what disturbs each granted group, and telling a pod when it is past the settings."""

from collections import Counter
from collections.abc import Iterator

from isolcpuset.api.events import CPU_DISTURBED
from isolcpuset.daemon.enforce.disturbance import Disturbance
from isolcpuset.daemon.manager.health import Finding
from isolcpuset.daemon.manager.manager import Manager
from isolcpuset.daemon.state.config import Config
from isolcpuset.host import cgroups, irqs
from isolcpuset.host.owners import owner_of
from isolcpuset.host.tasks import Task
from isolcpuset.topology.cpuset import CpuSet

_SHORTEST_SECONDS = 0.5  # over less, one kernel thread's turn would pass for a rate


def disturbances(manager: Manager) -> Iterator[Finding]:
    """Only while a group has been joined. Its start, which moves threads about, is not counted."""
    ledger = manager.ledger
    sample = manager.sampler.sample(CpuSet.union(each.cpus for each in ledger.attachments))
    totals = {}
    for grant in ledger.grants.values():
        for group in (group for group in grant.groups if group.cpus):
            found, key = sample.of(group.cpus), (grant.key, group.name)
            totals[key] = manager.disturbances.get(key, Counter()) + Counter(
                ticks=found.ticks,
                interrupts=found.interrupts.total(),
                involuntary_switches=found.switches,
                foreign_nanoseconds=found.foreign.total(),
            )
        for cpu in grant.cpus if grant.pod and sample.seconds >= _SHORTEST_SECONDS else ():
            if cause := excess(sample.of([cpu]), sample.seconds, manager.config):
                detail = f"{grant.holder}: CPU {cpu} is disturbed by {cause}"
                yield Finding("pod", detail, pod_uid=grant.key, reason=CPU_DISTURBED)
                break
    manager.disturbances = totals


def excess(found: Disturbance, seconds: float, config: Config) -> str | None:
    """The cause, without figures, so that it stays one event.

    Ticks and IPIs do not count: a program's own timers, wake-ups and unmappings cause them.
    """
    limit = config.disturbed_microseconds
    if limit and found.foreign.total() / 1000 > limit * seconds:
        [(task, _)] = found.foreign.most_common(1)
        return f"{_name(task)}: other tasks run there for over {limit} µs a second"
    limit = config.disturbed_interrupts
    devices = Counter(
        {line.number: n for line, n in found.interrupts.items() if line.name.isdigit()}
    )
    if limit and devices.total() > limit * seconds:
        [(number, _)] = devices.most_common(1)
        return f"{irqs.describe(number or 0)}: devices interrupt it over {limit} times a second"
    return None


def _name(task: Task) -> str:
    """Other tenants' names are none of the pod's business."""
    if task.kernel:
        return f"kernel thread {task.name}"
    cgroup = cgroups.unit_of_task(task.tid) or "a cgroup that is gone"
    return "a task of a pod" if owner_of(cgroup).pod_uid else f"task {task.name} in {cgroup}"
