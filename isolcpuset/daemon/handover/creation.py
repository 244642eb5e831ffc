"""The changes to a container that is being created. A refusal here makes the kubelet try again."""

from collections.abc import Sequence

from isolcpuset.daemon.handover import gpus, hugepages
from isolcpuset.daemon.handover.nics import Delivery, delivery_of
from isolcpuset.daemon.handover.share import Share, share_of
from isolcpuset.daemon.manager import attach, eal, interfaces
from isolcpuset.daemon.manager.manager import Manager
from isolcpuset.daemon.state.config import Config
from isolcpuset.daemon.state.errors import Refusal
from isolcpuset.daemon.state.ledger import Grant
from isolcpuset.host import mounts
from isolcpuset.host.mounts import HOST
from isolcpuset.rpc.nri import api_pb2 as nri
from isolcpuset.topology.address import address_number
from isolcpuset.topology.cpuset import CpuSet

#: Container annotation, by the daemon: the groups that it was handed. It is in the runtime's own
#: records, where a later daemon finds it too.
HANDED = "isolcpuset.io/handed"
_UNLIMITED = 2**64 - 1


def environment_of(container: nri.Container) -> dict[str, str]:
    return {key: value for key, _, value in (each.partition("=") for each in container.env)}


def without_grant(config: Config, pod: nri.Pod, container: nri.Container) -> nri.Adjustment:
    adjustment = nri.Adjustment()
    if reaches_for_gpus(config, pod, container):
        adjustment.env.add(key=gpus.VARIABLE, value=gpus.NO_GPUS)
    return adjustment


def reaches_for_gpus(config: Config, pod: nri.Pod, container: nri.Container) -> bool:
    """Of a pod without a grant: whether it would get GPUs that it may not have."""
    trusted = gpus.manages_gpus(pod.namespace, config.gpu_namespaces)
    return not trusted and gpus.reaches_for_gpus(environment_of(container))


def create(manager: Manager, pod: nri.Pod, container: nri.Container) -> nri.Adjustment:
    """Everything is checked before the one step that changes the node, which is moving NICs."""
    grant = manager.ledger.for_container(pod.uid, container.name)
    whole = manager.ledger.grants[pod.uid]
    share, environment = share_of(whole, container.name), environment_of(container)
    has_cdi = manager.handover == "true"
    devices, forced = gpus.hand_over(whole, share, environment, HOST, has_cdi=has_cdi)
    handed = {group.name for group in share.groups}
    hugepages.check_limits([g for g in share.booked if g.name in handed], container, pod)
    cpus = CpuSet.union(group.cpus for group in share.groups)
    if offline := cpus - manager.pools.refreshed().online:
        raise Refusal(f"CPUs {offline} are offline", hint="bring them online")
    own = [delivery_of(nic, HOST) for group in share.booked for nic in group.nics]
    names = deliver_interfaces(manager, whole, pod)

    adjustment = nri.Adjustment(cdi_devices=[nri.CdiDevice(name=name) for name in devices])
    variables = {}
    if not share.is_empty:
        adjustment.annotations[HANDED] = ",".join(group.name for group in share.booked)
        variables = device_variables(share, own, names)
        _add_nodes(adjustment, own, container)
    if share.groups:
        variables |= _cpu_variables(manager, grant, share, pod, container, adjustment)
    variables = {key: value for key, value in variables.items() if key not in environment} | forced
    adjustment.env.extend(nri.Variable(key=key, value=value) for key, value in variables.items())
    return adjustment


def deliver_interfaces(manager: Manager, grant: Grant, pod: nri.Pod) -> dict[str, str]:
    """All of the pod's, which its containers share. Returns their names, by PCI address."""
    booked = grant.allocation.groups if grant.allocation else ()
    deliveries = [delivery_of(nic, HOST) for group in booked for nic in group.nics]
    functions = [each.function for each in deliveries if each.has_interface]
    if functions and (namespace := _namespace(pod, "network")):
        return interfaces.move_in(
            manager, functions, pod_uid=pod.uid, sandbox=pod.id, namespace=namespace
        )
    return {
        each.function.address: each.function.netdev for each in deliveries if each.function.netdev
    }


def _namespace(pod: nri.Pod, kind: str) -> str | None:
    """Its path; None if the pod has the node's."""
    return next((each.path for each in pod.linux.namespaces if each.type == kind), None)


def _add_nodes(
    adjustment: nri.Adjustment, deliveries: Sequence[Delivery], container: nri.Container
) -> None:
    nodes = {node.path: node for delivery in deliveries for node in delivery.nodes}
    adjustment.linux.devices.extend(nodes.values())
    # Memory that a device can reach is pinned, and no manifest can raise this limit. The
    # container's memory and hugepage limits still hold.
    if nodes and all(limit.type != "RLIMIT_MEMLOCK" for limit in container.rlimits):
        adjustment.rlimits.add(type="RLIMIT_MEMLOCK", hard=_UNLIMITED, soft=_UNLIMITED)


def device_variables(
    share: Share, deliveries: Sequence[Delivery], names: dict[str, str]
) -> dict[str, str]:
    addresses = [delivery.function.address for delivery in deliveries]
    variables = {
        "ISOLCPUSET_GPUS": ",".join(gpus.label(gpu) for g in share.booked for gpu in g.gpus),
        "ISOLCPUSET_NICS": ",".join(addresses),
        "ISOLCPUSET_INTERFACES": ",".join(names[each] for each in addresses if each in names),
    }
    # By position, so that the members of a gang name their rails in one order.
    by_position = sorted(deliveries, key=lambda each: address_number(each.function.physical))
    if ports := ",".join(delivery.port for delivery in by_position if delivery.port):
        # Without the `=`, NCCL would take mlx5_1 for mlx5_10 too.
        variables |= {"NCCL_IB_HCA": f"={ports}", "UCX_NET_DEVICES": ports}
    return variables


def _cpu_variables(
    manager: Manager,
    grant: Grant,
    share: Share,
    pod: nri.Pod,
    container: nri.Container,
    adjustment: nri.Adjustment,
) -> dict[str, str]:
    """Also adds the mounts that the EAL arguments name."""
    pools, pages = manager.pools, eal.booked_pages(grant, share.groups)
    mountable = {} if _namespace(pod, "user") is not None else pages  # only by the node's root
    sizes, added = hugepages.mounts_for(mountable, container, mounts.hugetlbfs(1) if pages else {})
    adjustment.mounts.extend(added)
    command = " ".join(container.args)
    # From 25.11 DPDK refuses an option that is given twice.
    huge_dir = None if "--huge-dir" in command else eal.mount_for(pages, sizes)

    def arguments(*, legacy_mem: bool) -> str:
        nodes = pools.nodes_of(pools.online)
        return " ".join(
            eal.arguments(
                share.groups,
                pod=True,
                pages=pages,
                nodes=nodes,
                huge_dir=huge_dir,
                legacy_mem=legacy_mem,
            )
        )

    return {
        "ISOLCPUSET_CPUS": str(CpuSet.union(group.cpus for group in share.groups)),
        "ISOLCPUSET_NUMA": str(attach.memory_nodes(pools, share.groups)),
        "ISOLCPUSET_EAL_ARGS": arguments(legacy_mem="--legacy-mem" in command),
        "ISOLCPUSET_EAL_ARGS_LEGACY_MEM": arguments(legacy_mem=True),
    }
