"""Join, Pin and Leave: who may do what, and the moving of their threads."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from isolcpuset.daemon.callers import Caller
from isolcpuset.daemon.cpusets.base import anchor_of
from isolcpuset.daemon.grants import Grant, Group, Seat, choose_for_host
from isolcpuset.daemon.node import Node
from isolcpuset.daemon.refusals import Conflict, Denied, Exhausted, Invalid, NoGrant, Refusal
from isolcpuset.daemon.steps import move_threads, set_affinity, write
from isolcpuset.host import cgroups, tasks
from isolcpuset.host.owners import owner_of
from isolcpuset.topology.cpuset import CpuSet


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
    groups = _select(grant, wish.groups)
    tids = caller.threads(wish.threads)
    seat = _seat(node, grant, groups, caller.peer.pid, caller.anchor, wish.wake_latency_us)
    with _moving(node, seat):
        caller.peer.check_alive()
        _move(node, seat, caller.peer.pid, tids)
        try:
            caller.peer.check_alive()
        except Refusal:  # its pid may have gone to another process just before the move
            _evict(node, seat, tids or tasks.threads(caller.peer.pid))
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
        _evict(node, seat, tids)
        node.remember(seat)
    node.release_unused()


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
    seat = _seat(node, grant, _select(grant, ()), first, anchor, None)
    with _moving(node, seat), suppress(psutil.NoSuchProcess):
        process, moved = psutil.Process(first), set[int]()
        # Once a process has moved its new children are born in the seat, so this ends.
        while family := {first, *(c.pid for c in process.children(recursive=True))} - moved:
            outside = {pid for pid in family - set(node.threads(seat)) if anchor_of(pid) == anchor}
            for pid in outside:
                with suppress(ProcessLookupError):
                    _move(node, seat, pid, [])
            if not outside:
                break
            moved |= family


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


def _select(grant: Grant, names: Sequence[str]) -> list[Group]:
    known = [group.name for group in grant.groups]
    if unknown := [name for name in names if name not in known]:
        raise Invalid(
            f"{grant.holder} has no group {unknown[0][:64]!r}", hint=f"it has {', '.join(known)}"
        )
    groups = [group for group in grant.groups if not names or group.name in names]
    if not any(group.cpus for group in groups):
        raise Refusal(f"{grant.holder} was granted no CPUs there", hint="add `cpus` to its request")
    return groups


def _seat(
    node: Node, grant: Grant, groups: list[Group], pid: int, anchor: str, latency: int | None
) -> Seat:
    """Find or build the seat for these groups in this cgroup."""
    cpus = CpuSet.union(group.cpus for group in groups)
    if anchor == "/" and cgroups.version() == 2:
        raise Refusal(
            "a process in the root cgroup cannot join",
            hint="start it in a unit, as with `systemd-run --scope`",
        )
    if not anchor.isprintable():
        raise Refusal(f"the cgroup {anchor!a} has an unprintable name", hint="rename it")
    if not cpus & node.layout.refreshed().online:
        raise Refusal(f"CPUs {cpus} are offline", hint="bring them online")
    existing = None
    for seat in node.state.seats:
        if seat.anchor != anchor and seat.cpus & cpus:
            raise Refusal(
                f"CPUs {seat.cpus & cpus} are in use in {seat.anchor}",
                hint="a group serves one container at a time, so give each its own",
            )
        if seat.cpus == cpus:
            existing = seat
    nodes = node.layout.nodes_of(cpus) | CpuSet.union(group.numa for group in groups)
    limits = (latency, grant.wake_latency_us, existing.wake_latency_us if existing else None)
    seat = Seat(
        grant=grant.key,
        anchor=anchor,
        cpus=cpus,
        mems=nodes & node.layout.memory_nodes,
        origin=existing.origin if existing else cgroups.of_task(pid, "cpuset") or "/",
        wake_latency_us=min((limit for limit in limits if limit is not None), default=None),
    )
    node.add_seat(grant, seat)
    return seat


@contextmanager
def _moving(node: Node, seat: Seat) -> Iterator[None]:
    """Afterwards, give back any seat that was left empty, such as this one after a failure."""
    before = set(node.threads(seat))
    try:
        yield
    except OSError as error:
        _evict(node, seat, [tid for tid in node.threads(seat) if tid not in before])
        raise Refusal(
            f"cannot move onto CPUs {seat.cpus}: {error.strerror}",
            hint="a SCHED_DEADLINE thread must join before it sets its policy",
        ) from error
    finally:
        for other in node.state.seats:
            if other.anchor == seat.anchor:
                node.remember(other)
        node.release_unused()


def _move(node: Node, seat: Seat, pid: int, tids: list[int]) -> None:
    """Threads that are there already keep their pins."""
    leaf, present = node.cpusets.leaf(seat), set(node.threads(seat))
    if tids:
        move_threads((tid for tid in tids if tid not in present), leaf, seat.cpus)
    else:
        if not present.issuperset(tasks.threads(pid)):
            write(leaf / "cgroup.procs", pid)  # all threads at once, even those being born
        tids = tasks.threads(pid)
        for tid in set(tids) - present:
            with suppress(ProcessLookupError):
                set_affinity(tid, seat.cpus)
    for tid in tids:
        if stray := tasks.affinity(tid) - seat.cpus:
            raise OSError(0, f"thread {tid} can still run on CPUs {stray}")


def _evict(node: Node, seat: Seat, tids: list[int]) -> None:
    seated = set(node.threads(seat))
    move_threads(seated.intersection(tids), node.cpusets.refuge(seat), node.layout.jailed)


def _seats_at(node: Node, caller: Caller) -> list[Seat]:
    return [seat for seat in node.state.seats if seat.anchor == caller.anchor]
