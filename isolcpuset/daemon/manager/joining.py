"""Join, Pin and Leave: who may do what."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from isolcpuset.daemon.manager import attach
from isolcpuset.daemon.manager.callers import Caller
from isolcpuset.daemon.manager.manager import Node
from isolcpuset.daemon.state.errors import Conflict, Denied, Exhausted, Invalid, NoGrant, Refusal
from isolcpuset.daemon.state.ledger import Grant, Group, Seat, choose_for_host
from isolcpuset.host import tasks


@dataclass(frozen=True, kw_only=True)
class Wish:
    groups: Sequence[str] = ()
    count: int = 0
    smt: bool = False
    numa: int | None = None
    threads: Sequence[int] = ()
    wake_latency_us: int | None = None


def join(node: Node, caller: Caller, wish: Wish) -> tuple[Seat, list[Group]]:
    node.release_unused()
    grant = _pod_grant(node, caller, wish) if caller.pod_uid else _host_grant(node, caller, wish)
    groups = attach.select(grant, wish.groups)
    tids = caller.threads(wish.threads)
    seat = attach.find_or_build(
        node, grant, groups, caller.peer.pid, caller.anchor, wish.wake_latency_us
    )
    with attach.moving(node, seat):
        caller.peer.check_alive()
        attach.move(node, seat, caller.peer.pid, tids)
        try:
            caller.peer.check_alive()
        except Refusal:  # its pid may have gone to another process just before the move
            attach.evict(node, seat, tids or tasks.threads(caller.peer.pid))
            raise
    return seat, groups


def pin(node: Node, caller: Caller, thread: int, cpu: int) -> None:
    (tid,) = caller.threads([thread])
    seat = next((s for s in _seats_at(node, caller) if tid in node.threads(s)), None)
    if seat is None:
        raise Refusal(f"thread {thread} has not joined", hint="call Join first")
    if cpu not in seat.cpus:
        raise Denied(f"CPU {cpu} is not thread {thread}'s", hint=f"it joined CPUs {seat.cpus}")
    try:
        os.sched_setaffinity(tid, [cpu])
    except OSError as error:
        raise Refusal(
            f"cannot pin thread {thread} to CPU {cpu}: {error.strerror}",
            hint="check that the thread runs and the CPU is online",
        ) from error


def leave(node: Node, caller: Caller, threads: Sequence[int]) -> None:
    tids = caller.threads(threads) or tasks.threads(caller.peer.pid)
    for seat in _seats_at(node, caller):
        attach.evict(node, seat, tids)
        node.remember(seat)
    node.release_unused()


def _pod_grant(node: Node, caller: Caller, wish: Wish) -> Grant:
    if wish.count or wish.smt or wish.numa is not None:
        raise Denied(
            "a pod cannot choose its CPUs: it gets those that the binder granted",
            hint="ask in the annotation isolcpuset.io/request, and join without a count",
        )
    if grant := node.state.grants.get(caller.pod_uid or ""):
        return grant
    if reason := node.refused.get(caller.pod_uid or ""):
        raise NoGrant(f"this pod's grant is refused: {reason}", hint="create the pod again")
    raise NoGrant(
        f"pod {caller.pod_uid} has no grant on this node",
        hint="it needs the annotation isolcpuset.io/request and schedulerName: isolcpuset,"
        " and the node needs isolcpuset-agent",
    )


def _host_grant(node: Node, caller: Caller, wish: Wish) -> Grant:
    if not caller.on_host:
        raise Denied(
            "the caller is in a container that is not a pod's",
            hint="run it as a pod with a request, or on the host",
        )
    held = node.state.grants.get(caller.process.identity)
    if held and wish.count not in (0, len(held.cpus)):
        raise Conflict(f"this process holds CPUs {held.cpus} already", hint="call Leave first")
    if held:
        return held
    if not wish.count:  # a child shares the grant that it was born into
        for seat in _seats_at(node, caller):
            if caller.peer.pid in node.threads(seat):
                return node.state.grants[seat.grant]
        raise Invalid("a host process must say how many CPUs it wants", hint="pass --cpus N")

    if caller.peer.uid != 0 and node.host_gid not in caller.peer.gids:
        raise Denied(
            f"user {caller.peer.uid} may not take isolated CPUs",
            hint="run as root, or in the group that the daemon's hostGroup setting names",
        )
    free = node.free()
    if node.layout.host_reserve:
        free &= node.layout.host_reserve
    elif node.state.has_agent:
        raise Exhausted(
            "every isolated CPU of this node is the binder's to grant",
            hint="set hostReserve in the daemon's settings",
        )
    group = choose_for_host(node.layout, free, count=wish.count, smt=wish.smt, numa=wish.numa)
    process = caller.process
    return Grant(process.identity, f"{process.name}[{process.tid}]", False, (group,))


def _seats_at(node: Node, caller: Caller) -> list[Seat]:
    return [seat for seat in node.state.seats if seat.anchor == caller.anchor]
