"""What this node's pods were granted, in the daemon's terms."""

import logging
import re

from msgspec import Struct, field

from isolcpuset.api.allocation import GroupGrant, parse_allocation
from isolcpuset.api.annotations import ALLOCATION_ANNOTATION, JOIN, JOIN_CONTAINER, WAKE_LATENCY
from isolcpuset.errors import InputError
from isolcpuset.kube.events import Recorder
from isolcpuset.kube.watch import Changed, Deleted, Identity, Listed, Unreadable, Update
from isolcpuset.manifests.meta import Metadata
from isolcpuset.manifests.pods import SCHEDULER_NAME, is_ours
from isolcpuset.parsing.quantity import parse_quantity
from isolcpuset.rpc import daemon_pb2 as pb

log = logging.getLogger(__name__)

# All grants travel in one message, and no pod may crowd out the others. The largest request, of
# 64 groups and 256 NICs, takes under 48 KiB.
MAX_GRANT_BYTES = 64 << 10
_RECREATE = "only the binder writes this annotation; recreate the pod"


class _Container(Struct, frozen=True):
    name: str = ""
    id: str = field(name="containerID", default="")
    state: dict[str, object] = {}


class _Spec(Struct, frozen=True, rename="camel"):
    scheduler_name: str = ""
    containers: tuple[_Container, ...] = ()


class _Condition(Struct, frozen=True, rename="camel"):
    type: str = ""
    last_transition_time: str | None = None


class _Status(Struct, frozen=True, rename="camel"):
    conditions: tuple[_Condition, ...] = ()
    container_statuses: tuple[_Container, ...] = ()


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

    def running_id(self, name: str) -> str:
        running = (c for c in self.status.container_statuses if "running" in c.state)
        return next((c.id.rpartition("/")[2] for c in running if c.name == name), "")


class Grants:
    """The grants of the pods in a watch, oldest first."""

    def __init__(self, events: Recorder) -> None:
        self._events = events
        self._pods: dict[str, Identity] = {}
        self._grants: dict[str, pb.PodGrant] = {}

    def snapshot(self) -> list[pb.PodGrant]:
        return list(self._grants.values())

    def pod(self, uid: str) -> Identity | None:
        return self._pods.get(uid)

    def update(self, update: Update[NodePod]) -> None:
        match update:
            case Listed(items, unreadable):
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
                self._events.warning(pod, "UnreadablePod", f"the agent cannot read it: {reason}")

    def warn(self, uid: str, reason: str, message: str) -> None:
        if pod := self._pods.get(uid):
            self._events.warning(pod, reason, message)

    def _set(self, identity: Identity, pod: NodePod) -> None:
        # As in the binder's cache, removing or garbling the annotation frees nothing.
        if ALLOCATION_ANNOTATION not in pod.metadata.annotations:
            return
        self._pods[identity.uid] = identity
        try:
            grant = _to_grant(pod)
        except InputError as error:
            self._events.warning(identity, "InvalidAllocation", f"{ALLOCATION_ANNOTATION}: {error}")
            return
        try:
            if name := _container_to_move(pod):
                grant.containers.add(name=name, groups=[group.name for group in grant.groups])
                grant.auto_join_container = pod.running_id(name)
            if (latency := _wake_latency(pod)) is not None:
                grant.wake_latency_us = latency
        except InputError as error:
            self._events.warning(identity, "InvalidAnnotation", str(error))
        if grant.groups:
            self._grants[identity.uid] = grant
        else:
            self._grants.pop(identity.uid, None)

    def _remove(self, uid: str) -> None:
        self._pods.pop(uid, None)
        self._grants.pop(uid, None)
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


def _container_to_move(pod: NodePod) -> str:
    """Under `join: auto`, the name of the chosen container."""
    annotations = pod.metadata.annotations
    mode = annotations.get(JOIN, "manual").strip().lower()
    if mode not in ("auto", "manual"):
        raise InputError(f"{JOIN}: {mode[:40]!r} is unknown", hint="write auto or manual")
    if mode == "manual":
        return ""
    names = [container.name for container in pod.spec.containers]
    name = annotations.get(JOIN_CONTAINER, names[0]).strip()
    if name not in names:
        raise InputError(
            f"{JOIN_CONTAINER}: there is no container {name[:64]!r}",
            hint=f"choose from {', '.join(names)}",
        )
    return name


def _wake_latency(pod: NodePod) -> int | None:
    text = pod.metadata.annotations.get(WAKE_LATENCY)
    if text is not None and not re.fullmatch(r"\s*[0-9]{1,7}\s*", text):
        raise InputError(
            f"{WAKE_LATENCY}: {text[:40]!r} is not a number of microseconds", hint='write "20"'
        )
    return None if text is None else int(text)


def _to_group(group: GroupGrant) -> pb.Group:
    return pb.Group(
        name=group.name,
        cpus=str(group.cpus),
        idle=str(group.idle),
        numa=group.numa,
        devices=[address for nic in group.nics if (address := nic.vf or nic.address)],
        hugepage_bytes=sum(map(parse_quantity, group.hugepages.values())),
    )
