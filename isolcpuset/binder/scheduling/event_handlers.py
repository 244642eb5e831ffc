"""The binder's picture of the cluster, kept from watch updates. It does no I/O.

Only the pod watch confirms or releases, so the cache follows the server's own order of writes.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from msgspec.structs import replace

from isolcpuset.api.annotations import ALLOCATION_ANNOTATION, HELD_ANNOTATION
from isolcpuset.api.events import (
    HARDWARE_HELD,
    HARDWARE_LOST,
    HARDWARE_WITHDRAWN,
    INVALID_ANNOTATION,
    INVALID_WITHDRAWAL,
    UNKNOWN_KEY,
)
from isolcpuset.api.held import parse_held
from isolcpuset.binder.scheduling.effects import Event, Forget, Timing
from isolcpuset.binder.scheduling.pods import Pods
from isolcpuset.errors import InputError
from isolcpuset.kube.watch import Changed, Deleted, Identity, Listed, Unreadable, Update
from isolcpuset.manifests import handover
from isolcpuset.manifests.budgets import BudgetManifest
from isolcpuset.manifests.gangs import Succeeded
from isolcpuset.manifests.meta import NamespaceManifest
from isolcpuset.manifests.nodes import BAD_WITHDRAWAL
from isolcpuset.manifests.pod_groups import Parts
from isolcpuset.manifests.pods import PodManifest
from isolcpuset.manifests.prepare import prepare, salvage
from isolcpuset.manifests.requests import warnings_of
from isolcpuset.placement.gangs.holds import HELD
from isolcpuset.placement.model.node import Node
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.model.storage import StorageObject
from isolcpuset.translators.applications import source_of

log = logging.getLogger(__name__)

T = TypeVar("T")
M = TypeVar("M", NamespaceManifest, BudgetManifest)

_NHD = "sigproc.viasat.io/"


class EventHandlers:
    """Each `update_*` yields after each object, so that a long list can share the loop."""

    def __init__(self, pods: Pods, unfenced: Mapping[str, str], until: float) -> None:
        """The pods that could not be fenced, by UID with the cause, are set aside `until` then."""
        self._pods, self._cache = pods, pods.cache
        self._unfenced, self._unfenced_until = dict(unfenced), until
        self._names = pods.config.binder.scheduler_names
        self._settings = pods.config.placement
        self._warned: dict[str, str] = {}  # of unknown keys, by UID
        self._problems: set[str] = set()  # of reservations

    def update_nodes(self, update: Update[Node]) -> Iterator[None]:
        nodes, gone = _split(update)
        if isinstance(update, Listed):
            names = {node.name for node in nodes}
            gone = [Identity(name=n.name) for n in self._cache.nodes() if n.name not in names]
            log.info("listed %d nodes", len(nodes))
        for identity in gone:
            self._cache.remove_node(identity.name)
            self._pods.planned.end(identity.name)
            self._pods.holds.node_changed(identity.name)
            self._pods.wake()
        for node in nodes:
            with self._boundary("node", node.name):
                self._set_node(node)
            yield
        if isinstance(update, Listed):
            self.check_reservations()

    def check_reservations(self) -> None:
        problems = {each.problem for each in self._cache.reservations.standings() if each.problem}
        for problem in sorted(problems - self._problems):
            log.warning("%s", problem)
        self._problems = problems

    def update_pods(self, update: Update[PodManifest]) -> Iterator[None]:
        manifests, _ = _split(update)
        unreadable = [update] if isinstance(update, Unreadable) else []
        gone = {update.identity.uid} if isinstance(update, Deleted) else set()
        if isinstance(update, Listed):
            manifests = sorted(manifests, key=_bound_then_oldest)
            unreadable = update.unreadable
            gone = self._pods.queue.pods.keys() | {pod.uid for pod in self._cache.pods()}
            gone = {uid for uid in gone if not uid.startswith(HELD)}
            gone |= self._warned.keys()
            gone -= {each.metadata.uid for each in manifests}
            gone -= {each.identity.uid for each in unreadable}
            log.info("listed %d pods", len(manifests))
        for uid in gone:
            with self._boundary("pod", uid):
                self._pods.remove(uid)
            if self._warned.pop(uid, None):
                self._pods.effects.append(Forget(uid))
        for item in unreadable:
            uid = item.identity.uid
            if uid not in self._cache or self._cache.is_assumed(uid):  # else it keeps what it holds
                with self._boundary("pod", item.identity):
                    self._set_pod(*salvage(item.raw, item.reason, self._settings))
        for manifest in manifests:
            with self._boundary("pod", manifest.metadata.name):
                pod = self._as_decided(manifest) or prepare(manifest, self._settings)
                self._set_pod(manifest, pod)
            yield

    def update_succeeded(self, update: Update[Succeeded | None]) -> Iterator[None]:
        """Members that have succeeded still count towards their gang's size."""
        index, (items, identities) = self._cache.gangs, _split(update)
        gone = {identity.uid for identity in identities}
        if isinstance(update, Listed):
            gone = index.all_succeeded() - {item.uid for item in items if item}
        for uid in gone:
            index.remove_succeeded(uid)
        for item in filter(None, items):
            with self._boundary("pod", item.uid):
                self._pods.gangs.succeeded(*item)
            yield

    def update_pod_groups(self, resource: str, update: Update[Parts]) -> Iterator[None]:
        groups, (items, identities) = self._cache.gangs.groups, _split(update)
        gone = {(resource, identity.namespace, identity.name) for identity in identities}
        if isinstance(update, Listed):
            gone = {key for key in groups if key[0] == resource} - {item.key for item in items}
        changed = {key for key in gone if groups.pop(key, None) is not None}
        changed |= {key for key, parts in items if groups.get(key) != parts}
        groups.update(items)
        if changed or isinstance(update, Listed):
            self._pods.gangs.groups_changed(lambda key: key in changed or key not in groups)
        yield

    def update_namespaces(self, update: Update[NamespaceManifest]) -> Iterator[None]:
        index = self._cache.pod_index
        return self._mirror(
            update,
            (("", name) for name in index.namespaces),
            put=lambda item: index.set_namespace(item.metadata.name, item.metadata.labels),
            remove=lambda _, name: index.set_namespace(name, None),
            wake=self._pods.wake,
        )

    def update_storage(self, kind: type, update: Update[StorageObject]) -> Iterator[None]:
        storage, (items, identities) = self._cache.storage, _split(update)
        gone = {(identity.namespace, identity.name) for identity in identities}
        if isinstance(update, Listed):
            gone = {*storage.keys(kind)} - {item.key for item in items}
        for key in gone:
            storage.remove(kind, key)
        for item in items:
            with self._boundary("object", item.key):
                storage.put(item)
            yield
        self._pods.wake(storage=True)

    def update_budgets(self, update: Update[BudgetManifest]) -> Iterator[None]:
        all_of = self._pods.nominator.budgets
        known = ((space, name) for space, budgets in all_of.items() for name in budgets)
        return self._mirror(
            update,
            known,
            put=lambda item: all_of.add(item.read()),
            remove=lambda space, name: all_of[space].pop(name, None),
            wake=self._pods.wake_for_budget,
        )

    def _mirror(
        self,
        update: Update[M],
        known: Iterable[tuple[str, str]],
        put: Callable[[M], None],
        remove: Callable[[str, str], object],
        wake: Callable[[], None],
    ) -> Iterator[None]:
        """`known` are the namespaces and names of those that we have."""
        items, identities = _split(update)
        gone = [(identity.namespace, identity.name) for identity in identities]
        if isinstance(update, Listed):  # where an object has no namespace, Metadata says `default`
            listed = {(item.metadata.namespace, item.metadata.name) for item in items}
            gone = [(space, n) for space, n in known if (space or "default", n) not in listed]
        for key in gone:
            remove(*key)
        for item in items:
            with self._boundary("object", item.metadata.name):
                put(item)
            yield
        wake()

    @contextmanager
    def _boundary(self, kind: str, name: object) -> Iterator[None]:
        """Whatever goes wrong with one object costs only that object."""
        try:
            yield
        except Exception:  # a bug, but dying would meet the same object at every restart
            log.exception("%s %.200s: taking in its change failed", kind, name)
            self._pods.effects.append(Timing("failed", 0))

    def _set_node(self, node: Node) -> None:
        before = self._cache.node(node.name)
        if not self._cache.set_node(node):
            return
        about = {"node": node.name}
        if node.problem and (before is None or before.problem != node.problem):
            log.warning("skipping node %s: %s", node.name, node.problem, extra=about)
            if node.problem.startswith(BAD_WITHDRAWAL):
                message = f"The node takes no new pod, as it has {node.problem}"
                self._tell_node(node, INVALID_WITHDRAWAL, message, warning=True)
        if node.held != (before.held if before else ""):
            self._set_held(node)
        rival = handover.rival_plugin(node, self._settings.gpu_resource)
        if rival and not (before and handover.rival_plugin(before, self._settings.gpu_resource)):
            log.warning("node %s: %s", node.name, rival, extra=about)
        if before is None or before.hardware != node.hardware:
            self._report_strays(node.name)
        self._pods.holds.node_changed(node.name)
        self._pods.wake_for([node.name])
        if not before or replace(before, labels=node.labels) != node or self._cache.anti_affinity:
            self._pods.wake()

    def _set_held(self, node: Node) -> None:
        """`isolcpuset defrag` evicts nobody until it sees the event."""
        self._pods.planned.end(node.name)
        try:
            if node.held and (held := parse_held(node.held)).until > self._pods.wall():
                self._pods.planned.add(node.name, held)
                self._tell_node(node, HARDWARE_HELD, held.acknowledgement, warning=False)
        except InputError as error:
            self._tell_node(node, INVALID_ANNOTATION, f"{HELD_ANNOTATION}: {error}", warning=True)

    def _tell_node(self, node: Node, reason: str, message: str, *, warning: bool) -> None:
        """As the kubelet does, it gives the name for the UID."""
        self._pods.effects.append(Event(Identity(node.name, node.name), reason, message, warning))

    def _set_pod(self, manifest: PodManifest, pod: Pod) -> None:
        meta, spec = manifest.metadata, manifest.spec
        if manifest.status.phase == "Pending" and meta.uid not in self._cache:
            self._warn_of_keys(manifest, pod)
        if spec.node_name:
            self._set_bound(manifest, pod)
        elif (
            spec.scheduler_name not in self._names
            or spec.scheduling_gates
            or manifest.finished
            or meta.deletion_timestamp
        ):
            self._pods.remove(meta.uid)
        else:
            source = None
            try:
                config_maps = [each.config_map.name for each in spec.volumes if each.config_map]
                source = source_of(meta.annotations, config_maps)
            except InputError as error:
                pod = replace(pod, problem=str(error))
            self._pods.set_unbound(pod, manifest, source)
        if (cause := self._unfenced.pop(pod.uid, None)) and (
            queued := self._pods.queue.pods.get(pod.uid)
        ):
            why = f"set aside after a change of leader, as it cannot be written to: {cause}"
            self._pods.back_off(queued, why, until=self._unfenced_until)

    def _warn_of_keys(self, manifest: PodManifest, pod: Pod) -> None:
        """Whoever schedules it: a misspelt request is why the webhook has not made it ours."""
        text = " ".join(warnings_of(manifest, pod.resources))
        if text and self._warned.get(pod.uid) != text:
            self._warned[pod.uid], about = text, Identity(pod.uid, pod.name, pod.namespace)
            self._pods.effects.append(Event(about, UNKNOWN_KEY, text, warning=True))

    def _set_bound(self, manifest: PodManifest, pod: Pod) -> None:
        meta, cache = manifest.metadata, self._cache
        if kept := {key: text for key, text in meta.annotations.items() if key.startswith(_NHD)}:
            self._pods.annotations[meta.uid] = kept
        # One whose annotation was removed keeps what it was seen to hold.
        awaits = manifest.awaits_allocation(self._settings.gpu_resource)
        if awaits and (cache.is_assumed(pod.uid) or not cache.holding(pod.uid)):
            self._pods.set_unallocated(pod, manifest)
            return
        is_new = pod.uid not in cache
        if pod.problem and is_new:
            log.warning("pod %s on node %s: %s", pod.key, pod.node, pod.problem)
            if pod.holds_unknown:
                log.warning("node %s gives out no hardware until that is put right", pod.node)
        self._pods.set_bound(pod)
        if is_new and pod.allocation:
            self._report_strays(manifest.spec.node_name, only=pod.key)

    def _as_decided(self, manifest: PodManifest) -> Pod | None:
        """The pod, without reading it again, if this is only our own Binding come back."""
        meta, queued = manifest.metadata, self._pods.queue.pods.get(manifest.metadata.uid)
        if (
            queued
            and (decision := queued.decision)
            and decision.node.name == manifest.spec.node_name
            and decision.annotations[ALLOCATION_ANNOTATION]
            == meta.annotations.get(ALLOCATION_ANNOTATION)
            and not (meta.deletion_timestamp or manifest.finished)
        ):
            node, allocation = decision.node.name, decision.placement.allocation
            pod = replace(queued.pod, node=node, allocation=allocation, labels=meta.labels)
            return replace(pod, started=manifest.started) if pod.gang or pod.deadline else pod
        return None

    def _report_strays(self, node: str, only: str | None = None) -> None:
        """A GPU that is lost, or a NIC whose link has fallen, leaves the node's labels."""
        cache, strays = self._cache, self._cache.strays(node)
        withdraws = (own := cache.node(node)) and own.withdrawn
        for pod in cache.pods_on(node) if strays or withdraws else ():
            if only not in (None, pod.key) or cache.is_assumed(pod.uid):
                continue
            about, withdrawn = Identity(pod.uid, pod.name, pod.namespace), cache.withdrawn_from(pod)
            if withdrawn:
                message = f"On node {node}, {'; '.join(map(str, withdrawn))}."
                message += " The pod keeps it, and is not evicted"
                self._pods.effects.append(Event(about, HARDWARE_WITHDRAWN, message, warning=True))
            if pod.key in strays:
                lost = ", ".join(strays[pod.key])
                log.warning("pod %s holds what node %s lacks: %s", pod.key, node, lost)
                message = f"Node {node} no longer offers what the pod holds: {lost}"
                message += "; `isolcpuset topology` there says why"
                self._pods.effects.append(Event(about, HARDWARE_LOST, message, warning=True))


def _bound_then_oldest(pod: PodManifest) -> tuple[bool, str]:
    """A waiting member is to know whether its gang runs."""
    return not pod.spec.node_name, pod.metadata.creation_timestamp or ""


def _split(update: Update[T]) -> tuple[list[T], list[Identity]]:
    """The objects that an update brings, and the one that it takes away or makes unreadable."""
    if isinstance(update, Listed):
        return update.items, []
    return ([update.item], []) if isinstance(update, Changed) else ([], [update.identity])
