"""Taking a node over, and giving it back as it was."""

import logging
import os
from collections.abc import Iterator

from msgspec.structs import replace

from isolcpuset.daemon.enforce import dropins, sweep, tuning
from isolcpuset.daemon.enforce.cpusets import detect
from isolcpuset.daemon.enforce.cpusets.base import Cpusets
from isolcpuset.daemon.enforce.reconciler import Reconciler
from isolcpuset.daemon.enforce.undo import give_back, recall, snapshot
from isolcpuset.daemon.manager.manager import Node
from isolcpuset.daemon.state.checkpoint import State, Store, write_atomically
from isolcpuset.daemon.state.config import Config
from isolcpuset.daemon.state.ledger import Grant, Group, Seat
from isolcpuset.daemon.state.pools import ROOT, Layout, resolve
from isolcpuset.errors import Error
from isolcpuset.host import cgroups, node_file, tasks
from isolcpuset.host.owners import owner_of
from isolcpuset.topology.cpuset import CpuSet

log = logging.getLogger(__name__)

NODE_FILE = ROOT / node_file.PATH
_FIRST_NAMESPACES = {"pid": 0xEFFFFFFC, "cgroup": 0xEFFFFFFB}  # fixed in linux/proc_ns.h


def check_privileges() -> None:
    if os.geteuid() != 0:
        raise Error("only root can change cpusets", hint="use sudo; --dry-run needs no privilege")
    for kind, inode in _FIRST_NAMESPACES.items():
        if tasks.namespace("self", kind) != inode:
            raise Error(
                f"this is not the host's {kind} namespace",
                hint="run on the host, or in a privileged container with hostPID",
            )


def preview(layout: Layout) -> Iterator[str]:
    """What `take_over` would do. It writes nothing."""
    cpusets = detect.expect()
    cpusets.check(layout)
    seats, anchors = cpusets.survey(layout)
    yield from map(str, cpusets.plan(layout, seats, anchors))
    yield from map(str, tuning.plan_masks(layout))
    yield from map(str, dropins.plan(layout, dict(cpusets.jailed_units)))
    if count := sum(task.movable for task, _ in sweep.intruders(layout.isolated)):
        yield f"move {count} tasks to CPUs {layout.jailed}"


def take_over(config: Config, layout: Layout, store: Store) -> Node:
    """Build the jail, adopting what an earlier daemon left. A first build that fails is undone."""
    detect.expect().check(layout)
    undo = recall(store)
    if undo and undo.isolated != layout.isolated:
        log.info("the isolated CPUs change from %s to %s", undo.isolated, layout.isolated)
        reset(store, force=False)
        undo = None
    state = store.load(State)
    first = undo is None and state is None
    if undo is None:
        undo = snapshot(layout)
        store.save(undo)
    if not undo.mode:
        undo.mode = detect.probe(layout).mode
        store.save(undo)

    cpusets = detect.named(undo.mode)
    seats, anchors = cpusets.survey(layout)
    if state is None:
        state = _recover(seats, cpusets, layout)
    node = Node(config, layout, store, state, Reconciler(cpusets, store, undo, anchors))
    if (problems := node.build()) and first and not seats:
        reset(store, force=True)
        raise Error(problems[0], hint="the node is as it was; see `isolcpuset doctor`")
    write_atomically(NODE_FILE, node_file.encode(layout.isolated, layout.host_reserve))
    return node


def reset(store: Store, *, force: bool) -> bool:
    """Undo everything. False if no daemon had changed this node."""
    undo = recall(store)
    if undo is None:
        return False
    layout = resolve(Config(isolated=undo.isolated))
    cpusets = detect.named(undo.mode)
    seats, anchors = cpusets.survey(layout)
    if seats and not force:
        raise Error(
            f"CPUs {CpuSet.union(seat.cpus for seat in seats)} are in use",
            hint="stop their workloads, or take them away with `isolcpuset reset --force`",
        )
    if problems := give_back(Reconciler(cpusets, store, undo, anchors), layout, anchors):
        raise Error(problems[0], hint="run `isolcpuset reset` again once that is cleared")
    NODE_FILE.unlink(missing_ok=True)
    store.clear()
    return True


def _recover(seats: list[Seat], cpusets: Cpusets, layout: Layout) -> State:
    """The books that the kernel's seats imply. The agent soon fills in the pods' details."""
    state = State(isolated=layout.isolated)
    for seat in seats:
        members = [task for tid in cgroups.threads(cpusets.leaf(seat)) if (task := tasks.read(tid))]
        if not members or not seat.cpus or not seat.cpus <= layout.isolated:
            continue
        oldest = min(members, key=lambda task: (task.started, task.tid))
        process = tasks.read(int(tasks.status(oldest.tid).get("Tgid", oldest.tid))) or oldest
        uid = owner_of(seat.anchor).pod_uid
        key = uid or process.identity
        cpus = seat.cpus | (state.grants[key].cpus if key in state.grants else CpuSet())
        cores = CpuSet.union(core for core in layout.cores if core & cpus) & layout.isolated
        group = Group("main", cpus, cores - cpus, layout.nodes_of(cpus))
        holder = f"pod {uid}" if uid else f"{process.name}[{process.tid}]"
        state.grants[key] = Grant(key, holder, uid is not None, (group,))
        state.seats += (replace(seat, grant=key),)
        state.has_agent |= uid is not None
        log.warning("recovered from the kernel: %s holds CPUs %s", holder, seat.cpus)
    return state
