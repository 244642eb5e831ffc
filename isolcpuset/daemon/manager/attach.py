"""Building a seat for some groups of a grant, and moving threads in and out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from isolcpuset.daemon.enforce.steps import move_threads, set_affinity, write
from isolcpuset.daemon.manager.manager import Node
from isolcpuset.daemon.state.errors import Invalid, Refusal
from isolcpuset.daemon.state.ledger import Grant, Group, Seat
from isolcpuset.host import cgroups, tasks
from isolcpuset.topology.cpuset import CpuSet


def select(grant: Grant, names: Sequence[str]) -> list[Group]:
    known = [group.name for group in grant.groups]
    if unknown := [name for name in names if name not in known]:
        raise Invalid(
            f"{grant.holder} has no group {unknown[0][:64]!r}", hint=f"it has {', '.join(known)}"
        )
    groups = [group for group in grant.groups if not names or group.name in names]
    if not any(group.cpus for group in groups):
        raise Refusal(f"{grant.holder} was granted no CPUs there", hint="add `cpus` to its request")
    return groups


def find_or_build(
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
        mems=node.layout.memory_for(nodes),
        origin=existing.origin if existing else cgroups.of_task(pid, "cpuset") or "/",
        wake_latency_us=min((limit for limit in limits if limit is not None), default=None),
    )
    node.add_seat(grant, seat)
    return seat


@contextmanager
def moving(node: Node, seat: Seat) -> Iterator[None]:
    """Afterwards, give back any seat that was left empty, such as this one after a failure."""
    before = set(node.threads(seat))
    try:
        yield
    except OSError as error:
        evict(node, seat, [tid for tid in node.threads(seat) if tid not in before])
        raise Refusal(
            f"cannot move onto CPUs {seat.cpus}: {error.strerror}",
            hint="a SCHED_DEADLINE thread must join before it sets its policy",
        ) from error
    finally:
        for other in node.state.seats:
            if other.anchor == seat.anchor:
                node.remember(other)
        node.release_unused()


def move(node: Node, seat: Seat, pid: int, tids: list[int]) -> None:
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


def evict(node: Node, seat: Seat, tids: list[int]) -> None:
    seated = set(node.threads(seat))
    move_threads(seated.intersection(tids), node.cpusets.refuge(seat), node.layout.jailed)
