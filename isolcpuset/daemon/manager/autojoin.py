"""Containers that are moved without their asking."""

from contextlib import suppress

import psutil

from isolcpuset.daemon.enforce.cpusets.base import anchor_of
from isolcpuset.daemon.manager import attach
from isolcpuset.daemon.manager.manager import Node
from isolcpuset.daemon.state.errors import Refusal
from isolcpuset.daemon.state.ledger import Grant
from isolcpuset.host import tasks
from isolcpuset.host.owners import owner_of


def join_containers(node: Node) -> None:
    """Move the running container of each pod that asked for it with `join: auto`."""
    seated = {(seat.grant, owner_of(seat.anchor).container) for seat in node.state.seats}
    waiting = {
        (grant.key, grant.auto_join_container): grant
        for grant in node.state.grants.values()
        if grant.auto_join_container and (grant.key, grant.auto_join_container) not in seated
    }
    if not waiting:
        return
    # A container's first process is its oldest; the others outside its family were exec'd.
    members = []
    for pid in psutil.pids():
        owner = owner_of(anchor := anchor_of(pid) or "")
        if (owner.pod_uid, owner.container) in waiting and (task := tasks.read(pid)):
            members.append((task.started, pid, anchor, owner.pod_uid, owner.container))
    for _, pid, anchor, uid, container in sorted(members):
        if grant := waiting.pop((uid or "", container or ""), None):
            try:
                _join_family(node, grant, pid, anchor)
            except Refusal as refusal:
                node.problems.append(f"cannot move the container of {grant.holder}: {refusal}")


def _join_family(node: Node, grant: Grant, first: int, anchor: str) -> None:
    seat = attach.find_or_build(node, grant, attach.select(grant, ()), first, anchor, None)
    with attach.moving(node, seat), suppress(psutil.NoSuchProcess):
        process, moved = psutil.Process(first), set[int]()
        # Once a process has moved its new children are born in the seat, so this ends.
        while family := {first, *(c.pid for c in process.children(recursive=True))} - moved:
            outside = {pid for pid in family - set(node.threads(seat)) if anchor_of(pid) == anchor}
            for pid in outside:
                with suppress(ProcessLookupError):
                    attach.move(node, seat, pid, [])
            if not outside:
                break
            moved |= family
