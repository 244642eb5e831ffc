"""What this node's pods were granted, in the daemon's terms."""

import asyncio
import logging
import re
import time

from msgspec import Struct, field

from isolcpuset.api.allocation import Allocation, GroupGrant, parse_allocation
from isolcpuset.api.annotations import (
    ALLOCATION_ANNOTATION,
    JOIN,
    JOIN_CONTAINER,
    WAKE_LATENCY,
    main_container,
)
from isolcpuset.api.events import (
    HANDOVER_MISSED,
    INVALID_ALLOCATION,
    INVALID_ANNOTATION,
    UNREADABLE_POD,
)
from isolcpuset.api.resources import GPU, asks_for
from isolcpuset.errors import InputError
from isolcpuset.kube.events import Recorder
from isolcpuset.kube.watch import Changed, Deleted, Identity, Listed, Unreadable, Update
from isolcpuset.manifests.meta import Metadata
from isolcpuset.manifests.pods import SCHEDULER_NAME, is_ours, lacks_allocation
from isolcpuset.parsing.quantity import parse_quantity
from isolcpuset.rpc import daemon_pb2 as pb

log = logging.getLogger(__name__)

#: A pod's grant, as the agent sends it.
MAX_GRANT_BYTES = 64 << 10
_RECREATE = "only the binder writes this annotation; recreate the pod"


class _Resources(Struct, frozen=True):
    limits: dict[str, object] = {}  # an extended resource always has one


class _Container(Struct, frozen=True):
    name: str = ""
    id: str = field(name="containerID", default="")
    state: dict[str, object] = {}
    resources: _Resources = _Resources()


class _Spec(Struct, frozen=True, rename="camel"):
    scheduler_name: str = ""
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()


class _Condition(Struct, frozen=True, rename="camel"):
    type: str = ""
    last_transition_time: str | None = None


class _Status(Struct, frozen=True, rename="camel"):
    phase: str = ""
    conditions: tuple[_Condition, ...] = ()
    container_statuses: tuple[_Container, ...] = ()
    init_container_statuses: tuple[_Container, ...] = ()


class NodePod(Struct, frozen=True):
    """No more of a pod than a grant needs, so that no other field can make it unreadable."""

    metadata: Metadata
    spec: _Spec
    status: _Status = _Status()

    def seniority(self) -> tuple[str, str]:
        """When it came to the node, which for a pod that waited is long after its creation."""
        created = self.metadata.creation_timestamp or ""
        times = (c.last_transition_time for c in self.status.conditions if c.type == "PodScheduled")
        return next(times, None) or created, created

    def limits(self) -> list[dict[str, object]]:
        return [c.resources.limits for c in (*self.spec.init_containers, *self.spec.containers)]

    def running(self) -> dict[str, str]:
        """The names of its running containers, by id."""
        statuses = (*self.status.init_container_statuses, *self.status.container_statuses)
        return {c.id.rpartition("/")[2]: c.name for c in statuses if "running" in c.state}


class Grants:
    """The grants of the pods in a watch, oldest first."""

    def __init__(self, events: Recorder, gpu_resource: str = GPU) -> None:
        self._events, self.gpu_resource = events, gpu_resource
        self.listed = False
        self.changed = asyncio.Event()
        self.labelled: str | None = None  # the CPUs that the Node's labels offer, once known
        self._hands_out_gpus = False
        self._asking: dict[str, NodePod] = {}  # in their resources
        self.running_since: dict[str, float] = {}  # by UID, once past its init containers
        self._pods: dict[str, Identity] = {}
        self._grants: dict[str, pb.PodGrant] = {}

    def snapshot(self) -> list[pb.PodGrant]:
        return list(self._grants.values())

    @property
    def hands_out_gpus(self) -> bool:
        """Otherwise a pod's `gpu_resource` is a device plugin's business."""
        return self._hands_out_gpus

    @hands_out_gpus.setter
    def hands_out_gpus(self, value: bool) -> None:
        if value != self._hands_out_gpus:
            self._hands_out_gpus = value
            self.changed.set()

    def set_labelled(self, cpus: str) -> None:
        if cpus != self.labelled:
            self.labelled = cpus
            self.changed.set()

    def awaited(self) -> list[str]:
        """The pods that another scheduler has bound. The daemon cannot see their resources."""
        name = self.gpu_resource if self.hands_out_gpus else GPU
        return [
            uid
            for uid, pod in self._asking.items()
            if uid not in self._grants
            and lacks_allocation(pod.metadata.annotations, pod.limits(), pod.status.phase, name)
        ]

    def report_unallocated(self) -> None:
        name = self.gpu_resource if self.hands_out_gpus else GPU
        message = (
            "it runs without an allocation for the hardware in its resources; set schedulerName:"
            f" {SCHEDULER_NAME}, or install the webhook, and create it again"
        )
        for uid, pod in self._asking.items():
            if uid not in self._grants and pod.running() and asks_for(pod.limits(), name):
                self.warn(uid, HANDOVER_MISSED, message)

    def counted(self, resource: str) -> int:
        """How much of it the pods with a grant have."""
        pods = (pod for uid, pod in self._asking.items() if uid in self._grants)
        return sum(
            parse_quantity(str(own.get(resource, 0))) for pod in pods for own in pod.limits()
        )

    def allocations(self, resource: str) -> list[Allocation]:
        """Of the pods that count it."""
        return [
            parse_allocation(self._grants[uid].allocation)
            for uid, pod in self._asking.items()
            if uid in self._grants and any(resource in own for own in pod.limits())
        ]

    def pod(self, uid: str) -> Identity | None:
        return self._pods.get(uid)

    def update(self, update: Update[NodePod]) -> None:
        self.changed.set()
        match update:
            case Listed(items, unreadable):
                self.listed = True
                present = {item.metadata.uid for item in items}
                present.update(item.identity.uid for item in unreadable)
                for uid in self._pods.keys() - present:
                    self._remove(uid)
                for item in sorted(items, key=NodePod.seniority):
                    self.update(Changed(item))
                for each in unreadable:
                    self.update(each)
            case Changed(item):
                meta = item.metadata
                pod = Identity(meta.uid, meta.name, meta.namespace)
                try:
                    self._set(pod, item)
                except Exception as bug:  # whatever is wrong with one pod, it costs only that one
                    log.exception("cannot read pod %s", pod)
                    self.update(Unreadable(pod, repr(bug)))
            case Deleted(identity):
                self._remove(identity.uid)
            case Unreadable(pod, reason):  # it still exists, so it keeps what it holds
                self._pods[pod.uid] = pod
                self._events.warning(pod, UNREADABLE_POD, f"the agent cannot read it: {reason}")

    def warn(self, uid: str, reason: str, message: str) -> None:
        if pod := self._pods.get(uid):
            self._events.warning(pod, reason, message)

    def _set(self, identity: Identity, pod: NodePod) -> None:
        if asks_for(pod.limits(), self.gpu_resource):
            self._pods[identity.uid], self._asking[identity.uid] = identity, pod
        # As in the binder's cache, removing or garbling the annotation frees nothing.
        if ALLOCATION_ANNOTATION not in pod.metadata.annotations:
            return
        self._pods[identity.uid] = identity
        try:
            grant = _to_grant(pod)
        except InputError as error:
            self._events.warning(identity, INVALID_ALLOCATION, f"{ALLOCATION_ANNOTATION}: {error}")
            return
        grant.container_names.update(pod.running())
        if any("running" in each.state for each in pod.status.container_statuses):
            self.running_since.setdefault(identity.uid, time.monotonic())
        for step in (_assign_containers, _set_wake_latency):
            try:
                step(grant, pod)
            except InputError as error:
                self._events.warning(identity, INVALID_ANNOTATION, str(error))
        if grant.groups:
            self._grants[identity.uid] = grant
        else:
            self._grants.pop(identity.uid, None)

    def _remove(self, uid: str) -> None:
        self._pods.pop(uid, None)
        self._grants.pop(uid, None)
        self._asking.pop(uid, None)
        self.running_since.pop(uid, None)
        self._events.forget(uid)


def _to_grant(pod: NodePod) -> pb.PodGrant:
    meta, text = pod.metadata, pod.metadata.annotations[ALLOCATION_ANNOTATION]
    if not is_ours(meta, pod.spec.scheduler_name):
        raise InputError(
            f"ignored, because the pod was scheduled by {pod.spec.scheduler_name}",
            hint=f"leave this annotation out, or set schedulerName: {SCHEDULER_NAME}",
        )
    grant = pb.PodGrant(uid=meta.uid, namespace=meta.namespace, name=meta.name, allocation=text)
    if grant.ByteSize() <= MAX_GRANT_BYTES:  # else it is not worth parsing
        allocation = parse_allocation(text)
        try:
            grant.groups.extend([_to_group(group) for group in allocation.groups])
        except ValueError as error:  # protobuf's range checks
            raise InputError(f"unusable allocation: {error}", hint=_RECREATE) from error
        if helpers := allocation.helpers:
            grant.groups.add(name="helpers", cpus=str(helpers.cpus), idle=str(helpers.idle))
    if grant.ByteSize() > MAX_GRANT_BYTES:
        raise InputError(f"the grant is larger than {MAX_GRANT_BYTES} bytes", hint=_RECREATE)
    return grant


def _assign_containers(grant: pb.PodGrant, pod: NodePod) -> None:
    """Who is handed what. A bad annotation is raised last, and costs only `join: auto`."""
    annotations = pod.metadata.annotations
    names = [container.name for container in pod.spec.containers]
    main = main_container(annotations, names)
    grant.main_container = main if main in names else names[0]
    mode = annotations.get(JOIN, "manual").strip().lower()
    auto = mode == "auto" and main in names
    handed: dict[str, list[str]] = {}
    for group in grant.groups:
        if group.container or auto:
            handed.setdefault(group.container or main, []).append(group.name)
    grant.containers.extend(pb.Container(name=name, groups=own) for name, own in handed.items())
    if auto and any(group.cpus and not group.container for group in grant.groups):
        grant.auto_join_container = next((i for i, n in pod.running().items() if n == main), "")
    if mode not in ("auto", "manual"):
        raise InputError(f"{JOIN}: {mode[:40]!r} is unknown", hint="write auto or manual")
    if main not in names:
        raise InputError(
            f"{JOIN_CONTAINER}: there is no container {main[:64]!r}",
            hint=f"choose from {', '.join(names)}",
        )


def _set_wake_latency(grant: pb.PodGrant, pod: NodePod) -> None:
    if (text := pod.metadata.annotations.get(WAKE_LATENCY)) is None:
        return
    if not re.fullmatch(r"\s*[0-9]{1,7}\s*", text):
        raise InputError(
            f"{WAKE_LATENCY}: {text[:40]!r} is not a number of microseconds", hint='write "20"'
        )
    grant.wake_latency_us = int(text)


def _to_group(group: GroupGrant) -> pb.Group:
    return pb.Group(
        name=group.name,
        cpus=str(group.cpus),
        idle=str(group.idle),
        numa=group.numa,
        devices=[address for nic in group.nics if (address := nic.vf or nic.address)],
        hugepage_bytes=sum(map(parse_quantity, group.hugepages.values())),
        container=group.container,
    )
