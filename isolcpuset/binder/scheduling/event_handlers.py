"""The binder's picture of the cluster, kept from watch updates. It does no I/O.

Only the pod watch confirms or releases, so the books follow the server's own order of writes.
"""

import logging
from collections.abc import Callable, Collection
from typing import TypeVar

from msgspec.structs import replace

from isolcpuset.api.annotations import ALLOCATION_ANNOTATION
from isolcpuset.binder.scheduling.pods import State
from isolcpuset.errors import InputError
from isolcpuset.kube.watch import Changed, Deleted, Listed, Unreadable, Update
from isolcpuset.manifests import handover
from isolcpuset.manifests.budgets import BudgetManifest
from isolcpuset.manifests.pods import (
    PodManifest,
    lacks_allocation,
    to_pod,
    with_request,
)
from isolcpuset.manifests.volumes import ClaimManifest, NamespaceManifest, VolumeManifest
from isolcpuset.placement.model.node import Node
from isolcpuset.placement.model.pod import Pod
from isolcpuset.translators.applications import source_of

log = logging.getLogger(__name__)

T = TypeVar("T")

_NHD = "sigproc.viasat.io/"


class Cluster:
    def __init__(self, state: State, names: Collection[str]) -> None:
        self._names = names
        self._state, self._cache = state, state.cache
        self._namespaces: set[str] = set()

    def update_nodes(self, update: Update[Node]) -> None:
        match update:
            case Listed(nodes):
                for name in {node.name for node in self._cache.nodes()} - {n.name for n in nodes}:
                    self._remove_node(name)
                for node in nodes:
                    self._set_node(node)
                log.info("listed %d nodes", len(nodes))
            case Changed(node):
                self._set_node(node)
            case Deleted(identity) | Unreadable(identity):
                self._remove_node(identity.name)

    def update_pods(self, update: Update[PodManifest]) -> None:
        state = self._state
        match update:
            case Listed(items, unreadable):
                present = {item.metadata.uid for item in items}
                present.update(item.identity.uid for item in unreadable)
                for uid in (state.waiting.keys() | {p.uid for p in self._cache.pods()}) - present:
                    state.remove(uid)
                for item in sorted(items, key=lambda item: item.metadata.creation_timestamp or ""):
                    self._set_pod(item)
                log.info("listed %d pods, %d of them to bind", len(items), len(state.waiting))
            case Changed(item):
                self._set_pod(item)
            case Deleted(identity):
                state.remove(identity.uid)
            case Unreadable():
                pass  # it still exists, so it keeps what it holds

    def update_namespaces(self, update: Update[NamespaceManifest]) -> None:
        def set_labels(name: str, labels: dict[str, str] | None) -> None:
            (self._namespaces.discard if labels is None else self._namespaces.add)(name)
            self._cache.set_namespace(name, labels)

        def clear() -> None:
            for name in list(self._namespaces):
                set_labels(name, None)

        self._mirror(
            update,
            put=lambda item: set_labels(item.metadata.name, item.metadata.labels),
            remove=lambda _, name: set_labels(name, None),
            clear=clear,
        )

    def update_claims(self, update: Update[ClaimManifest]) -> None:
        storage = self._state.storage
        self._mirror(
            update, put=storage.set_claim, remove=storage.remove_claim, clear=storage.clear_claims
        )

    def update_volumes(self, update: Update[VolumeManifest]) -> None:
        storage = self._state.storage
        self._mirror(
            update,
            put=storage.set_volume,
            remove=lambda _, name: storage.remove_volume(name),
            clear=storage.clear_volumes,
        )

    def update_budgets(self, update: Update[BudgetManifest]) -> None:
        budgets = self._state.preemptor.budgets
        self._mirror(update, put=budgets.set, remove=budgets.remove, clear=budgets.clear)

    def _mirror(
        self,
        update: Update[T],
        *,
        put: Callable[[T], None],
        remove: Callable[[str, str], None],
        clear: Callable[[], None],
    ) -> None:
        match update:
            case Listed(items):
                clear()
                for item in items:
                    put(item)
            case Changed(item):
                put(item)
            case Deleted(identity) | Unreadable(identity):
                remove(identity.namespace, identity.name)
        self._state.wake()

    def _set_node(self, node: Node) -> None:
        before = self._cache.node(node.name)
        if not self._cache.set_node(node):
            return
        about = {"node": node.name}
        if node.problem and (before is None or before.problem != node.problem):
            log.warning("skipping node %s: %s", node.name, node.problem, extra=about)
        rival = handover.rival_plugin(node)
        if rival and not (before and handover.rival_plugin(before)):
            log.warning("node %s: %s", node.name, rival, extra=about)
        if before is None or (before.shape, before.gpu_uuids) != (node.shape, node.gpu_uuids):
            self._log_strays(node.name)
        self._state.wake()

    def _remove_node(self, name: str) -> None:
        if self._cache.node(name):
            self._cache.remove_node(name)
            self._state.wake()

    def _set_pod(self, manifest: PodManifest) -> None:
        meta, spec = manifest.metadata, manifest.spec
        if spec.node_name:
            self._set_bound(manifest)
        elif (
            spec.scheduler_name not in self._names
            or spec.scheduling_gates
            or manifest.finished
            or meta.deletion_timestamp
        ):
            self._state.remove(meta.uid)
        else:
            pod, source = _vetted(to_pod(manifest), manifest), None
            try:
                config_maps = [each.config_map.name for each in spec.volumes if each.config_map]
                source = source_of(meta.annotations, config_maps)
            except InputError as error:
                pod = replace(pod, problem=str(error))
            self._state.set_unbound(pod, manifest, source)

    def _set_bound(self, manifest: PodManifest) -> None:
        meta = manifest.metadata
        if kept := {key: text for key, text in meta.annotations.items() if key.startswith(_NHD)}:
            self._state.annotations[meta.uid] = kept
        if self._awaits_allocation(manifest):
            pod = _vetted(with_request(to_pod(manifest), meta), manifest)
            self._state.set_unallocated(pod, manifest)
            return
        if decided := self._as_decided(manifest):
            self._state.set_bound(decided)
            return
        pod = to_pod(manifest)
        is_new = pod.uid not in self._cache
        if pod.problem and is_new:
            log.warning("pod %s on node %s: %s", pod.key, pod.node, pod.problem)
            if pod.holds_unknown:
                log.warning("node %s gives out no hardware until that is put right", pod.node)
        self._state.set_bound(pod)
        if is_new and pod.allocation:
            self._log_strays(manifest.spec.node_name, only=pod.key)

    def _awaits_allocation(self, manifest: PodManifest) -> bool:
        """Not one whose annotation was removed: it keeps what it was seen to hold."""
        meta, cache = manifest.metadata, self._cache
        return (
            lacks_allocation(meta.annotations)
            and not (meta.deletion_timestamp or manifest.finished)
            and (cache.is_assumed(meta.uid) or not cache.holding(meta.uid))
        )

    def _as_decided(self, manifest: PodManifest) -> Pod | None:
        """The pod, without reading it again, if this is only our own Binding come back."""
        meta, decision = manifest.metadata, self._state.decisions.get(manifest.metadata.uid)
        if (
            decision
            and decision.node.name == manifest.spec.node_name
            and decision.annotations[ALLOCATION_ANNOTATION]
            == meta.annotations.get(ALLOCATION_ANNOTATION)
            and not (meta.deletion_timestamp or manifest.finished)
        ):
            pod, allocation = self._state.waiting[meta.uid].pod, decision.placement.allocation
            return replace(pod, node=decision.node.name, allocation=allocation, labels=meta.labels)
        return None

    def _log_strays(self, node: str, only: str | None = None) -> None:
        for pod, lost in self._cache.strays(node).items():
            if only in (None, pod):
                log.warning("pod %s holds what node %s lacks: %s", pod, node, ", ".join(lost))


def _vetted(pod: Pod, manifest: PodManifest) -> Pod:
    problem = pod.problem or handover.objection(manifest.metadata.annotations, pod.request)
    return replace(pod, problem=problem) if problem else pod
