"""A reconcile round. Each controller repairs one thing and returns what is still amiss with it.

Health is made of those findings alone. A controller that raises is a finding, and stops no other.
"""

import logging
from collections.abc import Iterator
from functools import partial

from isolcpuset.api.events import REALTIME_THROTTLED, REALTIME_UNGUARDED
from isolcpuset.daemon.enforce import dropins, sweep
from isolcpuset.daemon.manager.autojoin import auto_join
from isolcpuset.daemon.manager.health import Finding, attempt
from isolcpuset.daemon.manager.interfaces import carriers, interfaces
from isolcpuset.daemon.manager.manager import Controller, Manager
from isolcpuset.daemon.manager.resizing import resize, widen
from isolcpuset.daemon.manager.watching import disturbances
from isolcpuset.host.realtime import guard

log = logging.getLogger(__name__)


def run(manager: Manager, *controllers: Controller) -> None:
    for controller in controllers:
        name = controller.__name__
        manager.health.record(name, attempt(name, partial(controller, manager)))


def start(manager: Manager) -> list[str]:
    """Set the node up, or adopt it. Returns what could not be done to the cpusets."""
    if manager.pools.isolated != manager.wanted:
        run(manager, Manager.release_unused, resize)
    run(manager, drop_ins, interrupts)
    manager.release_unused()
    run(manager, cpusets, widen, tasks, grants, realtime)
    manager.health.check()
    return manager.problems


def reconcile(manager: Manager, *, socket: list[Finding], thorough: bool) -> None:
    """Release what is unused and repair drift; if thorough, in interrupts and tasks too."""
    manager.health.record("listening", socket)
    pools = manager.pools
    run(manager, hotplug, Manager.release_unused, resize)
    changes = manager.reconciler.changes
    run(manager, cpusets)
    if thorough or manager.pools is not pools:
        run(manager, disturbances)  # before the repairs, which would hide an intruder
        run(manager, drop_ins, interrupts, widen, tasks, grants, carriers, realtime)
        manager.health.check()
    resized = manager.pools.isolated != pools.isolated
    if (steps := manager.reconciler.changes - changes) and not resized:
        manager.repairs += 1
        log.info("repaired drift in %d steps", steps)
    follow_grants(manager)


def follow_grants(manager: Manager) -> None:
    run(manager, *manager.late_controllers, auto_join, interfaces, Manager.publish)


def hotplug(manager: Manager) -> None:
    manager.pools = manager.pools.refreshed()


def cpusets(manager: Manager) -> list[Finding]:
    return [Finding("cpuset", problem) for problem in manager.converge()]


def drop_ins(manager: Manager) -> list[Finding]:
    plan = partial(dropins.plan, manager.pools, dict(manager.cpusets.jailed_units))
    return [Finding("cpuset", problem) for problem in manager.reconciler.converge(plan)]


def interrupts(manager: Manager) -> list[Finding]:
    return [Finding("cpuset", problem) for problem in manager.reconciler.masks(manager.pools)]


def tasks(manager: Manager) -> Iterator[Finding]:
    found = sweep.sweep(manager.pools, manager.tally, first=not manager.health.checks)
    for task, cpus in found.items():
        yield Finding("intruder", sweep.describe(task), cpus, subject=task.identity)


def realtime(manager: Manager) -> Iterator[Finding]:
    """Allow it only where it cannot hang the node, and tell its pods what the kernel will do."""
    asking = [g for g in manager.ledger.grants.values() if any(e.realtime for e in g.groups)]
    if not (manager.config.max_realtime or asking):
        return
    kind, detail = guard(manager.pools.isolated)
    manager.max_realtime = 0 if kind == "none" else manager.config.max_realtime
    if kind == "none":
        yield Finding("pod", f"realtime is not allowed: {detail}")
    reason = {"none": REALTIME_UNGUARDED, "throttling": REALTIME_THROTTLED}.get(kind)
    for grant in asking if reason else ():
        told = f"{grant.holder}: {detail}; see `isolcpuset doctor` on the node"
        yield Finding("pod", told, pod_uid=grant.key, reason=reason or "")


def grants(manager: Manager) -> Iterator[Finding]:
    """Those whose CPUs are not in force. A clash of devices leaves isolation whole."""
    ledger, pools = manager.ledger, manager.pools
    for uid, why in manager.unbuilt.items():
        yield Finding("grant", f"{ledger.grants[uid].holder}: {why}", pod_uid=uid)
    for uid, refused in ledger.refused.items():
        if not refused.for_device:
            yield Finding("grant", f"{refused.holder}: {refused.reason}", pod_uid=uid)
    for each in filter(manager.cpusets.can_stand, ledger.attachments):
        offline = each.cpus - pools.online
        if fault := f"{offline} offline" if offline else manager.cpusets.fault(each, pools):
            grant = ledger.grants[each.grant]
            detail = f"{grant.holder}: CPUs {each.cpus} are not in force: {fault}"
            yield Finding("grant", detail, pod_uid=grant.key if grant.pod else "")
