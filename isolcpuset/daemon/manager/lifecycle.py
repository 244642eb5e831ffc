"""Taking a node over, and giving it back as it was."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from isolcpuset.daemon.enforce import dropins, sweep, tuning
from isolcpuset.daemon.enforce.cpusets import detect
from isolcpuset.daemon.enforce.cpusets.base import Cpusets
from isolcpuset.daemon.enforce.reconciler import Reconciler
from isolcpuset.daemon.enforce.steps import demote_all
from isolcpuset.daemon.enforce.undo import give_back, recall, snapshot
from isolcpuset.daemon.manager import controllers, interfaces
from isolcpuset.daemon.manager.manager import Manager
from isolcpuset.daemon.state.checkpoint import Checkpoint, Store
from isolcpuset.daemon.state.config import Config
from isolcpuset.daemon.state.ledger import Attachment, Grant, Group
from isolcpuset.daemon.state.pools import ROOT, CpuPools, as_built
from isolcpuset.errors import Error, InputError
from isolcpuset.host import cgroups, node_file, tasks
from isolcpuset.host.mounts import on_host
from isolcpuset.host.owners import owner_of
from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.topology.model import Handover

log = logging.getLogger(__name__)

NODE_FILE = ROOT / node_file.PATH
_FIRST_NAMESPACES = {"pid": 0xEFFFFFFC, "cgroup": 0xEFFFFFFB}  # fixed in linux/proc_ns.h


def check_privileges() -> None:
    if os.geteuid() != 0:
        raise Error(
            "only root can change cpusets",
            hint="use sudo; `isolcpuset daemon --dry-run` needs no privilege",
        )
    for kind, inode in _FIRST_NAMESPACES.items():
        if tasks.namespace("self", kind) != inode:
            raise Error(
                f"this is not the host's {kind} namespace",
                hint="run on the host, or in a privileged container with hostPID",
            )


def preview(pools: CpuPools) -> Iterator[str]:
    """What `take_over` would do. It writes nothing."""
    cpusets = detect.expect()
    cpusets.check(pools)
    attachments, parents = cpusets.survey(pools)
    yield from map(str, cpusets.plan(pools, attachments, parents))
    yield from map(str, tuning.plan_masks(pools))
    yield from map(str, dropins.plan(pools, dict(cpusets.jailed_units)))
    if count := sum(task.movable for task, _ in sweep.intruders(pools.isolated)):
        yield f"move {count} tasks to CPUs {pools.jailed}"


def take_over(config: Config, pools: CpuPools, store: Store) -> Manager:
    """Build the jail, adopting what an earlier daemon left. A first build that fails is undone."""
    detect.expect().check(pools)
    undo, earlier = recall(store), _published()
    wanted, pools = pools.isolated, pools.with_isolated(undo.isolated) if undo else pools
    checkpoint = store.load(Checkpoint)
    first = undo is None and checkpoint is None
    if undo is None:
        undo = snapshot(pools)
        store.save(undo)
    if not undo.mode:
        undo.mode = detect.probe(pools).mode
        store.save(undo)

    cpusets = detect.named(undo.mode)
    attachments, parents = cpusets.survey(pools)
    if checkpoint is None:
        checkpoint = _recover(attachments, cpusets, pools)
    manager = Manager(config, pools, checkpoint, Reconciler(cpusets, store, undo, parents))
    manager.wanted = wanted
    if (problems := controllers.start(manager)) and first and not attachments:
        reset(store, force=True)
        raise Error(problems[0], hint="the node is as it was; see `isolcpuset doctor`")
    # Until the runtime answers, so that a restart relabels nothing.
    publish(manager, earlier.handover if earlier and config.handover else "false")
    manager.could_not_hand_over = earlier is not None and earlier.handover == "false"
    return manager


def publish(manager: Manager, handover: Handover) -> None:
    manager.handover, manager.could_not_hand_over = handover, handover == "false"
    manager.node_file = NODE_FILE
    manager.publish()


def reset(store: Store, *, force: bool) -> bool:
    """Undo everything. False if no daemon had changed this node."""
    undo = recall(store)
    if undo is None:
        return False
    pools = as_built(undo.isolated)
    cpusets = detect.named(undo.mode)
    attachments, parents = cpusets.survey(pools)
    if attachments and not force:
        raise Error(
            f"CPUs {CpuSet.union(attachment.cpus for attachment in attachments)} are in use",
            hint="stop their workloads, or take them away with `isolcpuset reset --force`",
        )
    moved = checkpoint.nics if (checkpoint := store.load(Checkpoint)) else {}
    if not force and (away := [nic for nic in moved.values() if on_host(nic.namespace).exists()]):
        raise Error(
            f"{away[0].link.name} is in a pod",
            hint="delete that pod, or take it away with `isolcpuset reset --force`",
        )
    for attachment in checkpoint.attachments if checkpoint else ():
        demote_all(cpusets.leaf(attachment), attachment.realtime)
    for nic in moved.values():
        interfaces.restore(nic)
    if problems := give_back(Reconciler(cpusets, store, undo, parents), pools):
        raise Error(problems[0], hint="run `isolcpuset reset` again once that is cleared")
    NODE_FILE.unlink(missing_ok=True)
    store.clear()
    return True


def _published() -> node_file.NodeFile | None:
    with suppress(InputError):
        return node_file.read(ROOT)
    return None


def _recover(attachments: list[Attachment], cpusets: Cpusets, pools: CpuPools) -> Checkpoint:
    """The ledger that the kernel's attachments imply. The agent soon fills in the pods' details."""
    checkpoint = Checkpoint(isolated=pools.isolated)
    for attachment in attachments:
        members = [*filter(None, map(tasks.read, cgroups.threads(cpusets.leaf(attachment))))]
        if not members or not attachment.cpus or not attachment.cpus <= pools.isolated:
            continue
        oldest = min(members, key=lambda task: (task.started, task.tid))
        process = tasks.read(int(tasks.status(oldest.tid).get("Tgid", oldest.tid))) or oldest
        uid = owner_of(attachment.parent).pod_uid
        key = uid or process.identity
        held = checkpoint.grants.get(key)
        cpus = attachment.cpus | (held.cpus if held else CpuSet())
        cores = CpuSet.union(core for core in pools.cores if core & cpus) & pools.isolated
        group = Group("main", cpus, cores - cpus, pools.nodes_of(cpus))
        holder = f"pod {uid}" if uid else f"{process.name}[{process.tid}]"
        checkpoint.grants[key] = Grant(key, holder, uid is not None, (group,))
        realtime = max(tasks.priority(task.tid) for task in members) if uid else 0
        checkpoint.attachments += (replace(attachment, grant=key, realtime=realtime),)
        checkpoint.has_agent |= uid is not None
        log.warning("recovered from the kernel: %s holds CPUs %s", holder, attachment.cpus)
    return checkpoint
