"""What this node's pods were granted, in the daemon's terms."""

import re

from msgspec import Struct, field

from agent.devices import Holders, devices_of
from isolcpuset.api.allocation import Allocation, GroupGrant, parse_allocation
from isolcpuset.api.annotations import ALLOCATION_ANNOTATION, JOIN, JOIN_CONTAINER, WAKE_LATENCY
from isolcpuset.errors import InputError
from isolcpuset.kube.events import Recorder
from isolcpuset.kube.watch import Changed, Deleted, Identity, Listed, Unreadable, Update
from isolcpuset.manifests.meta import Metadata
from isolcpuset.manifests.pods import SCHEDULER_NAME, is_ours
from isolcpuset.parsing.quantity import parse_quantity
from isolcpuset.rpc import daemon_pb2 as pb

# All grants travel in one message, which gRPC limits to 4 MiB: no pod may crowd out the others.
MAX_GRANT_BYTES = 16 << 10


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


class Grants:
    """The grants of the pods in a watch, oldest first."""

    def __init__(self, events: Recorder) -> None:
        self._events = events
        self._pods: dict[str, Identity] = {}
        self._grants: dict[str, pb.PodGrant] = {}
        self._holders = Holders()
        self._clashes: dict[str, str] = {}

    def snapshot(self) -> list[pb.PodGrant]:
        return [grant for uid, grant in self._grants.items() if uid not in self._clashes]

    def pod(self, uid: str) -> Identity | None:
        return self._pods.get(uid)

    def clashes(self) -> int:
        """How many pods are left out of the snapshot, because another holds their device."""
        return len(self._clashes)

    def update(self, update: Update[NodePod]) -> None:
        match update:
            case Listed(items, unreadable):
                present = {item.metadata.uid for item in items}
                present.update(item.identity.uid for item in unreadable)
                for uid in self._pods.keys() - present:
                    self._remove(uid)
                for item in sorted(items, key=NodePod.seniority):
                    self._set(item)
            case Changed(item):
                self._set(item)
            case Deleted(identity):
                self._remove(identity.uid)
            case Unreadable():
                pass  # it still exists, so it keeps what it holds
        self._clashes = self._holders.settle()
        for uid, clash in self._clashes.items():
            self._events.warning(self._pods[uid], "GrantRefused", f"the agent refused: {clash}")

    def report_refusal(self, uid: str, reason: str) -> None:
        if pod := self._pods.get(uid):
            self._events.warning(pod, "GrantRefused", f"the node's daemon refused: {reason}")

    def _set(self, pod: NodePod) -> None:
        meta = pod.metadata
        # As in the binder's cache, removing or garbling the annotation frees nothing.
        if ALLOCATION_ANNOTATION not in meta.annotations:
            return
        identity = self._pods[meta.uid] = Identity(meta.uid, meta.name, meta.namespace)
        try:
            allocation = _allocation(pod)
            grant = _to_grant(meta, allocation)
        except InputError as error:
            self._events.warning(identity, "InvalidAllocation", f"{ALLOCATION_ANNOTATION}: {error}")
            return
        self._holders.ask(identity, devices_of(allocation))
        try:
            grant.auto_join_container = _container_to_move(pod)
            if (latency := _wake_latency(pod)) is not None:
                grant.wake_latency_us = latency
        except InputError as error:
            self._events.warning(identity, "InvalidAnnotation", str(error))
        if grant.groups:
            self._grants[meta.uid] = grant
        else:
            self._grants.pop(meta.uid, None)

    def _remove(self, uid: str) -> None:
        self._pods.pop(uid, None)
        self._grants.pop(uid, None)
        self._holders.release(uid)
        self._events.forget(uid)


def _allocation(pod: NodePod) -> Allocation:
    if not is_ours(pod.metadata, pod.spec.scheduler_name):
        raise InputError(
            f"ignored, because the pod was scheduled by {pod.spec.scheduler_name}",
            hint=f"leave this annotation out, or set schedulerName: {SCHEDULER_NAME}",
        )
    return parse_allocation(pod.metadata.annotations[ALLOCATION_ANNOTATION])


def _to_grant(meta: Metadata, allocation: Allocation) -> pb.PodGrant:
    hint = "only the binder writes this annotation; recreate the pod"
    try:
        groups = [_to_group(group) for group in allocation.groups]
    except ValueError as error:  # protobuf's range checks
        raise InputError(f"unusable allocation: {error}", hint=hint) from error
    if helpers := allocation.helpers:
        groups.append(pb.Group(name="helpers", cpus=str(helpers.cpus), idle=str(helpers.idle)))
    grant = pb.PodGrant(uid=meta.uid, namespace=meta.namespace, name=meta.name, groups=groups)
    if grant.ByteSize() > MAX_GRANT_BYTES:
        raise InputError(f"the grant is larger than {MAX_GRANT_BYTES} bytes", hint=hint)
    return grant


def _container_to_move(pod: NodePod) -> str:
    """Under `join: auto`, the id of the chosen container, while it runs."""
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
    running = (c for c in pod.status.container_statuses if c.name == name and "running" in c.state)
    return next((container.id.rpartition("/")[2] for container in running), "")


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
