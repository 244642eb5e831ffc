"""NHD's gRPC statistics service, answered from the leader's cache."""

import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache, reduce
from operator import getitem
from typing import TypeVar

import grpc
from grpc_reflection.v1alpha import reflection

from isolcpuset.api.allocation import NicGrant
from isolcpuset.binder.scheduling.pods import Pods
from isolcpuset.errors import InputError
from isolcpuset.placement.cache.cache import Cache
from isolcpuset.placement.hardware.shape import Pool, Shape
from isolcpuset.placement.model.node import Node
from isolcpuset.placement.model.pod import Pod
from isolcpuset.rpc import statistics_pb2 as wire
from isolcpuset.rpc.statistics_pb2_grpc import add_NHDControlServicer_to_server
from isolcpuset.serving.address import Address
from isolcpuset.serving.worker_thread import WorkerThread
from isolcpuset.translators import libconfig, nhd
from isolcpuset.translators.nhd_layout import Layout

log = logging.getLogger(__name__)

T = TypeVar("T")
State = Callable[[], Awaitable[Pods | None]]

SERVICE = "NhdStats.NHDControl"
_GIB, _GBPS = 2**30, 10**9
_UINT32_MAX = 2**32 - 1
_TURN_SECONDS = 0.01
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # else a second binder would silently get half of the calls
    ("grpc.max_receive_message_length", 64 << 10),
    ("grpc.max_concurrent_streams", 16),
)


@asynccontextmanager
async def statistics(address: Address, state: State, worker: WorkerThread) -> AsyncIterator[None]:
    """Enter it on the binder's own loop, since reading the cache changes it."""
    server = grpc.aio.server(options=_OPTIONS)
    add_NHDControlServicer_to_server(_Service(state, worker), server)  # type: ignore[no-untyped-call]
    reflection.enable_server_reflection([SERVICE, reflection.SERVICE_NAME], server)
    try:
        port = server.add_insecure_port(str(Address(address.host or "::", address.port)))
    except RuntimeError as error:
        raise InputError(
            f"cannot serve statistics on {address}",
            hint="give --statistics a free port on an address of this machine",
        ) from error
    await server.start()
    try:
        log.info("serving statistics on %s", Address(address.host, port))
        yield
    finally:
        await server.stop(None)


class _Service:
    def __init__(self, state: State, worker: WorkerThread) -> None:
        self._state, self._worker = state, worker

    async def GetBasicNodeStats(self, _: wire.Empty, context: object) -> wire.NodeStats:
        if not (state := await self._state()):
            return wire.NodeStats(status=wire.NHD_STATUS_ERR)
        reply = wire.NodeStats()
        nodes = sorted(state.cache.nodes(), key=lambda node: node.name)
        async for node in _in_turns(nodes, self._worker):
            # Other tasks ran meanwhile, and may have changed or removed it.
            if (now := state.cache.node(node.name)) and now.shape:
                reply.info.append(_node_info(state.cache, now, now.shape))
        return reply

    async def GetSchedulerStats(self, _: wire.Empty, context: object) -> wire.SchedulerStats:
        if not (state := await self._state()):
            return wire.SchedulerStats(status=wire.NHD_STATUS_ERR)
        return wire.SchedulerStats(failed_schedule_count=min(state.failures, _UINT32_MAX))

    async def GetPodStats(self, _: wire.Empty, context: object) -> wire.PodStats:
        if not (state := await self._state()):
            return wire.PodStats(status=wire.NHD_STATUS_ERR)
        return wire.PodStats(info=await _pod_infos(state, state.cache.pods(), self._worker))

    async def GetDetailedNodeStats(
        self, request: wire.NodeReq, context: object
    ) -> wire.DetailedNodeStats:
        state, name = await self._state(), request.name
        if not (state and state.cache.node(name)):
            return wire.DetailedNodeStats(status=wire.NHD_STATUS_ERR, name=name)
        pods = await _pod_infos(state, state.cache.pods_on(name), self._worker)
        return wire.DetailedNodeStats(name=name, podinfo=pods)


async def _in_turns(rows: Iterable[T], worker: WorkerThread) -> AsyncIterator[T]:
    """A long reply must not hold up scheduling."""
    start = time.monotonic()
    for row in rows:
        if time.monotonic() - start > _TURN_SECONDS:
            await worker.pause()
            start = time.monotonic()
        yield row


def _node_info(cache: Cache, node: Node, shape: Shape) -> wire.NodeInfo:
    available = cache.available(node.name)
    cpus, gpus = (available.cpu_mask.bit_count(), len(available.gpus)) if available else (0, 0)
    pages = _whole_gib(available.pools) if available else 0
    allocations = [pod.allocation for pod in cache.pods_on(node.name) if pod.allocation]
    nics = [nic for each in allocations for group in each.groups for nic in group.nics]
    on_ports = ([nic for nic in nics if shape.port_of(nic) is port] for port in shape.ports)
    return wire.NodeInfo(
        name=node.name,
        free_cpus=cpus,
        used_cpus=len(shape.topology.cpus) - cpus,
        free_gpus=gpus,
        used_gpus=len(shape.gpus) - gpus,
        free_hugepages=pages,
        used_hugepages=_whole_gib(shape.pools) - pages,
        total_pods=len(allocations),
        nic_info=map(_nic_info, on_ports),
        active=node.in_service,
    )


def _nic_info(nics: list[NicGrant]) -> wire.NICInfoBrief:
    rx, tx = sum(round(n.rx * _GBPS) for n in nics), sum(round(n.tx * _GBPS) for n in nics)
    return wire.NICInfoBrief(used_rx=_rounded_up(rx, _GBPS), used_tx=_rounded_up(tx, _GBPS))


async def _pod_infos(state: Pods, pods: Iterable[Pod], worker: WorkerThread) -> list[wire.PodInfo]:
    cache = state.cache
    bound = [pod for pod in pods if pod.allocation and not cache.is_assumed(pod.uid)]
    return [
        _pod_info(pod, cache.node(pod.node or ""), state.annotations.get(pod.uid, {}))
        async for pod in _in_turns(sorted(bound, key=lambda pod: pod.key), worker)
    ]


def _pod_info(pod: Pod, node: Node | None, annotations: Mapping[str, str]) -> wire.PodInfo:
    assert pod.allocation is not None
    groups, helpers = pod.allocation.groups, pod.allocation.helpers
    cpus = [cpu for group in groups for cpu in group.cpus]
    helping = _group_helpers(annotations.get(nhd.CONFIG_ANNOTATION, ""))
    gpus = (gpu.index for group in groups for gpu in group.gpus)
    macs = (node and node.mac_of(nic) for group in groups for nic in group.nics)
    return wire.PodInfo(
        name=pod.name,
        node=pod.node,
        annotations=annotations,
        namespace=pod.namespace,
        misc_cores=list(helpers.cpus) if helpers else [],
        proc_cores=[cpu for cpu in cpus if cpu not in helping],
        proc_helper_cores=[cpu for cpu in cpus if cpu in helping],
        # Whoever may create a bound pod can write any number into its allocation.
        gpus=[index for index in gpus if 0 <= index <= _UINT32_MAX],
        nic_macs=[mac.upper() for mac in macs if mac],
        hugepages=_rounded_up(sum(sum(group.pages().values()) for group in groups), _GIB),
    )


@lru_cache(maxsize=4096)
def _group_helpers(config: str) -> frozenset[int]:
    """An allocation has one set of CPUs a group. Only the filled-in file tells their uses."""
    try:
        root = libconfig.parse(config)
        paths = [path for module in Layout(root).modules for path in module.helpers]
    except InputError:
        return frozenset()
    return frozenset(reduce(getitem, path, root.value) for path in paths)


def _whole_gib(pools: Iterable[Pool]) -> int:
    return min(sum(pool.size * pool.count for pool in pools) // _GIB, _UINT32_MAX)


def _rounded_up(amount: int, unit: int) -> int:
    return min(-(-amount // unit), _UINT32_MAX)
