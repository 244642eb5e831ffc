"""Containers that are moved without their asking."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import psutil

from isolcpuset.daemon.enforce.cpusets.base import parent_cgroup
from isolcpuset.daemon.manager import attach
from isolcpuset.daemon.manager.health import Finding, attempt
from isolcpuset.daemon.manager.manager import Manager
from isolcpuset.daemon.state.errors import Refusal
from isolcpuset.daemon.state.ledger import Grant
from isolcpuset.host import tasks
from isolcpuset.host.owners import owner_of


def auto_join(manager: Manager) -> Iterator[Finding]:
    """Move the running container of each pod that asked for it with `join: auto`."""
    attached = {(a.grant, owner_of(a.parent).container) for a in manager.ledger.attachments}
    waiting = {
        (grant.key, grant.auto_join_container): grant
        for grant in manager.ledger.grants.values()
        if grant.auto_join_container and (grant.key, grant.auto_join_container) not in attached
    }
    if not waiting:
        return
    # A container's first process is its oldest; the others outside its family were exec'd.
    members = []
    for pid in psutil.pids():
        owner = owner_of(parent := parent_cgroup(pid) or "")
        if (owner.pod_uid, owner.container) in waiting and (task := tasks.read(pid)):
            members.append((task.started, pid, parent, owner.pod_uid, owner.container))
    for _, pid, parent, uid, container in sorted(members):
        if grant := waiting.pop((uid or "", container or ""), None):
            job = partial(_join_container, manager, grant, pid, parent)
            yield from attempt(f"moving the container of {grant.holder}", job)


def _join_container(manager: Manager, grant: Grant, pid: int, parent: str) -> Iterator[Finding]:
    name = next(iter(grant.containers), "")
    try:
        _join_family(manager, manager.ledger.for_container(grant.key, name), pid, parent)
    except Refusal as refusal:
        detail = f"{grant.holder}: cannot move its container: {refusal}"
        yield Finding("pod", detail, pod_uid=grant.key)


def _join_family(manager: Manager, grant: Grant, first: int, parent: str) -> None:
    attachment = attach.find_or_build(manager, grant, attach.select(grant, ()), first, parent, None)
    with attach.moving(manager, attachment), suppress(psutil.NoSuchProcess):
        process, moved = psutil.Process(first), set[int]()
        # Once a process has moved its new children are born in the attachment, so this ends.
        while family := {first, *(c.pid for c in process.children(recursive=True))} - moved:
            unmoved = family - set(manager.threads(attachment))
            outside = {pid for pid in unmoved if parent_cgroup(pid) == parent}
            for pid in outside:
                with suppress(ProcessLookupError):
                    attach.move(manager, attachment, pid, [])
            if not outside:
                break
            moved |= family
