"""The ledger to and from the API's messages."""

from isolcpuset.command import printable
from isolcpuset.daemon.enforce import sweep
from isolcpuset.daemon.manager.health import Health
from isolcpuset.daemon.manager.manager import Manager
from isolcpuset.daemon.state.ledger import Grant, Group
from isolcpuset.errors import InputError
from isolcpuset.host import cgroups, tasks
from isolcpuset.rpc import daemon_pb2 as pb
from isolcpuset.topology.cpuset import CpuSet


def status(manager: Manager) -> pb.StatusReply:
    pools, checkpoint = manager.pools, manager.checkpoint
    grants = [
        pb.Grant(
            holder=_holder(grant),
            pod_uid=grant.key if grant.pod else "",
            cpus=str(grant.cpus),
            idle=str(grant.reserved - grant.cpus),
            joined=str(
                CpuSet.union(a.cpus for a in checkpoint.attachments if a.grant == grant.key)
            ),
            groups=map(group, grant.groups),
        )
        for grant in sorted(checkpoint.grants.values(), key=lambda g: (list(g.cpus), g.holder))
    ]
    tally = manager.tally
    return pb.StatusReply(
        isolated=str(pools.isolated),
        jailed=str(pools.jailed),
        free=str(manager.free()),
        host_reserve=str(pools.host_reserve),
        grants=grants,
        mode=manager.cpusets.mode,
        missing=manager.cpusets.missing,
        warnings=map(printable, manager.warnings()),
        repairs=manager.repairs,
        sweep=pb.Sweep(moved=tally.moved, unmovable=tally.unmovable, vanished=tally.vanished),
        health=_health(manager.health),
    )


def _health(health: Health) -> pb.Health:
    faults = [
        pb.Fault(kind=f.kind, detail=printable(f.detail), cpus=str(f.cpus), pod_uid=f.pod_uid)
        for f in health.faults
    ]
    return pb.Health(intruders=health.intruders, faults=faults, undecided=health.undecided)


def _holder(grant: Grant) -> str:
    """A host process goes by its present name: `run` has since become its command."""
    task = None if grant.pod else tasks.read(int(grant.key.partition("@")[0]))
    return f"{task.name}[{task.tid}]" if task and task.identity == grant.key else grant.holder


def seen_from_container(whole: pb.StatusReply, pod_uid: str | None) -> pb.StatusReply:
    """Other tenants' names and cgroups are none of its business."""
    own = [grant for grant in whole.grants if pod_uid and grant.pod_uid == pod_uid]
    return pb.StatusReply(
        isolated=whole.isolated,
        jailed=whole.jailed,
        mode=whole.mode,
        missing=whole.missing,
        grants=own,
        warnings=[w for w in whole.warnings for grant in own if w.startswith(f"{grant.holder}: ")],
    )


def intruders(isolated: CpuSet) -> list[str]:
    return [
        printable(
            f"{task.name}[{task.tid}] in {cgroups.unit_of_task(task.tid)} on CPUs {mask & isolated}"
        )
        for task, mask in sweep.intruders(isolated)
        if task.movable
    ]


def group(group: Group) -> pb.Group:
    return pb.Group(
        name=group.name,
        cpus=str(group.cpus),
        idle=str(group.idle),
        numa=group.numa,
        devices=group.devices,
        hugepage_bytes=group.hugepage_bytes,
    )


def pod_grants(request: pb.SetGrantsRequest) -> tuple[list[Grant], dict[str, str]]:
    """Those that can be read, and why the others cannot."""
    grants, unreadable = {}, {}
    for pod in request.pods:
        try:
            groups = tuple(
                Group(
                    g.name,
                    CpuSet.parse(g.cpus),
                    CpuSet.parse(g.idle),
                    CpuSet(g.numa),
                    tuple(g.devices),
                    g.hugepage_bytes,
                )
                for g in pod.groups
            )
        except InputError as error:
            unreadable[pod.uid] = str(error)
            continue
        latency = pod.wake_latency_us if pod.HasField("wake_latency_us") else None
        holder = f"{pod.namespace}/{pod.name}"
        grants[pod.uid] = Grant(pod.uid, holder, True, groups, pod.auto_join_container, latency)
    return list(grants.values()), unreadable
