"""Join, Pin and Leave: who may do what."""

import os

from isolcpuset.daemon.manager import attach
from isolcpuset.daemon.manager.callers import Caller, owns_node
from isolcpuset.daemon.manager.manager import Manager
from isolcpuset.daemon.state.errors import Conflict, Denied, Exhausted, Invalid, Refusal
from isolcpuset.daemon.state.ledger import Attachment, Grant, Group, choose_for_host
from isolcpuset.host import tasks
from isolcpuset.rpc.daemon_pb2 import JoinRequest, LeaveRequest, PinRequest
from isolcpuset.topology.cpuset import CpuSet


def join(manager: Manager, caller: Caller, request: JoinRequest) -> tuple[Attachment, list[Group]]:
    manager.release_unused()
    kind = _borrowed if request.borrow else _pod_grant if caller.pod_uid else _host_grant
    grant = kind(manager, caller, request)
    groups = attach.select(grant, request.groups)
    tids = caller.threads(request.threads)
    latency = request.wake_latency_us if request.HasField("wake_latency_us") else None
    pid = caller.peer.pid
    attachment = attach.find_or_build(manager, grant, groups, pid, caller.parent, latency)
    with attach.moving(manager, attachment):
        caller.peer.check_alive()
        attach.move(manager, attachment, pid, tids)
        try:
            caller.peer.check_alive()
        except Refusal:  # its pid may have gone to another process just before the move
            attach.evict(manager, attachment, tids or tasks.threads(pid))
            raise
    if grant.borrowed:
        manager.publish()
    return attachment, groups


def pin(manager: Manager, caller: Caller, request: PinRequest) -> None:
    thread, cpu = request.thread, request.cpu
    (tid,) = caller.threads([thread])
    joined = (a for a in manager.ledger.attached_in(caller.parent) if tid in manager.threads(a))
    if not (cpus := CpuSet.union(attachment.cpus for attachment in joined)):
        raise Refusal(f"thread {thread} has not joined", hint="call Join first")
    if cpu not in cpus:
        raise Denied(f"CPU {cpu} is not thread {thread}'s", hint=f"it joined CPUs {cpus}")
    try:
        os.sched_setaffinity(tid, [cpu])
    except OSError as error:
        raise Refusal(
            f"cannot pin thread {thread} to CPU {cpu}: {error.strerror}",
            hint="check that the thread runs and the CPU is online",
        ) from error


def leave(manager: Manager, caller: Caller, request: LeaveRequest) -> None:
    tids = caller.threads(request.threads) or tasks.threads(caller.peer.pid)
    for attachment in manager.ledger.attached_in(caller.parent):
        attach.evict(manager, attachment, tids)
        manager.remember(attachment)
    manager.release_unused()


def _pod_grant(manager: Manager, caller: Caller, request: JoinRequest) -> Grant:
    if request.cpus or request.smt or request.HasField("numa"):
        raise Denied(
            "a pod cannot choose its CPUs: it gets those that the binder granted",
            hint="ask in the annotation isolcpuset.io/request, and join without a count",
        )
    uid = caller.pod_uid or ""
    grant = manager.ledger.for_container(uid, manager.container_name(caller.parent))
    others = [group for group in manager.ledger.grants[uid].groups if group not in grant.groups]
    for group in others:
        if group.name in request.groups or not grant.groups:
            raise Denied(
                f"group {group.name} is for container {group.container}",
                hint="a group that names no container may be joined by any",
            )
    return grant


def _borrowed(manager: Manager, caller: Caller, request: JoinRequest) -> Grant:
    process = caller.process
    if held := manager.ledger.grants.get(process.identity):
        return held
    if not owns_node(caller):
        raise Denied("only root may borrow CPUs", hint="use sudo, or a privileged pod with hostPID")
    free, pools = manager.free(), manager.pools
    whole = CpuSet.union(core for core in pools.cores if core <= free)
    count, smt = request.cpus or len(whole) or 1, request.smt or not request.cpus
    numa = request.numa if request.HasField("numa") else None
    try:  # the reserve first, which costs the binder nothing
        group = choose_for_host(pools, free & pools.host_reserve, count=count, smt=smt, numa=numa)
    except Exhausted:
        group = choose_for_host(pools, free, count=count, smt=smt, numa=numa)
    holder = f"{process.name}[{process.tid}]"
    return Grant(process.identity, holder, False, (group,), borrowed=True)


def _host_grant(manager: Manager, caller: Caller, request: JoinRequest) -> Grant:
    if not caller.on_host:
        raise Denied(
            "the caller is in a container that is not a pod's",
            hint="run it as a pod with a request, or on the host",
        )
    held = manager.ledger.grants.get(caller.process.identity)
    if held and request.cpus not in (0, len(held.cpus)):
        raise Conflict(f"this process holds CPUs {held.cpus} already", hint="call Leave first")
    if held:
        return held
    if not request.cpus:  # a child shares the grant that it was born into
        for attachment in manager.ledger.attached_in(caller.parent):
            if caller.peer.pid in manager.threads(attachment):
                return manager.ledger.grants[attachment.grant]
        raise Invalid("a host process must say how many CPUs it wants", hint="pass --cpus N")

    if caller.peer.uid != 0 and manager.host_gid not in caller.peer.gids:
        raise Denied(
            f"user {caller.peer.uid} may not take isolated CPUs",
            hint="use sudo, or run in the group that the daemon's hostGroup setting names",
        )
    free = manager.free()
    if manager.pools.host_reserve:
        free &= manager.pools.host_reserve
    elif manager.has_agent:
        raise Exhausted(
            "every isolated CPU of this node is the binder's to grant",
            hint="set hostReserve in the daemon's settings",
        )
    numa = request.numa if request.HasField("numa") else None
    group = choose_for_host(manager.pools, free, count=request.cpus, smt=request.smt, numa=numa)
    process = caller.process
    return Grant(process.identity, f"{process.name}[{process.tid}]", False, (group,))
