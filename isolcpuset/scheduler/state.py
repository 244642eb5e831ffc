"""The binder's picture of the cluster: watch updates in, decisions out. It does no I/O.

    seen unbound -> ready -> decide -> assumed -> seen bound -> finished or deleted
                      ^        |          |
                      +- parked+          +-> unassume, when the Binding certainly failed

Only the pod watch confirms or releases, so the books follow the server's own order of writes.
"""

import logging
from dataclasses import dataclass
from typing import Protocol

from isolcpuset.kube.backoff import Backoff
from isolcpuset.kube.watch import Changed, Deleted, Identity, Listed, Unreadable, Update
from isolcpuset.manifests.nodes import NodeManifest, to_node
from isolcpuset.manifests.pods import SCHEDULER_NAME, PodManifest, to_pod
from isolcpuset.placement.fleet import Fleet, Placement, Refusal
from isolcpuset.placement.node import Node
from isolcpuset.placement.pod import Pod
from isolcpuset.scheduler.queue import Queue

log = logging.getLogger(__name__)


class Events(Protocol):
    def normal(self, pod: Identity, reason: str, message: str) -> None: ...
    def warning(self, pod: Identity, reason: str, message: str) -> None: ...
    def forget(self, uid: str) -> None: ...


@dataclass(frozen=True, slots=True)
class Decision:
    pod: Identity
    placement: Placement
    node: Node  # as it was when chosen


@dataclass(slots=True)
class _Unbound:
    pod: Pod
    backoff: Backoff


class State:
    def __init__(self, events: Events) -> None:
        self._events = events
        self._fleet = Fleet()
        self._queue = Queue()
        self._nodes: dict[str, Node] = {}
        self._unbound: dict[str, _Unbound] = {}
        self._assumed: dict[str, Decision] = {}
        self._nodes_listed = self._pods_listed = False

    @property
    def has_work(self) -> bool:
        """Never before both lists are in: hardware that is held would look free."""
        return self._nodes_listed and self._pods_listed and bool(self._queue)

    @property
    def has_assumptions(self) -> bool:
        return bool(self._assumed)

    def update_nodes(self, update: Update[NodeManifest]) -> None:
        match update:
            case Listed(items):
                for name in self._nodes.keys() - {item.metadata.name for item in items}:
                    self._remove_node(name)
                for item in items:
                    self._set_node(to_node(item))
                self._nodes_listed = True
                log.info("listed %d nodes", len(items))
            case Changed(item):
                self._set_node(to_node(item))
            case Deleted(identity) | Unreadable(identity):
                self._remove_node(identity.name)

    def update_pods(self, update: Update[PodManifest]) -> None:
        match update:
            case Listed(items, unreadable):
                present = {item.metadata.uid for item in items}
                present.update(item.identity.uid for item in unreadable)
                known = self._unbound.keys() | {pod.uid for pod in self._fleet.pods()}
                for uid in known - present:
                    self._remove_pod(uid)
                for item in sorted(items, key=lambda item: item.metadata.creation_timestamp or ""):
                    self._set_pod(item)
                self._pods_listed = True
                log.info("listed %d pods, %d of them to bind", len(items), len(self._unbound))
            case Changed(item):
                self._set_pod(item)
            case Deleted(identity):
                self._remove_pod(identity.uid)
            case Unreadable():
                pass  # it still exists, so it keeps what it holds

    def decide(self) -> Decision | None:
        """Give the next pod its turn. Its hardware is booked, or it is parked with a reason."""
        uid = self._queue.pop()
        if uid is None:
            return None
        pod = self._unbound[uid].pod
        outcome = self._choose(pod)
        if isinstance(outcome, Refusal):
            self._queue.park(uid, pod.priority)
            self._events.warning(_identity(pod), "FailedScheduling", outcome.message)
            return None
        self._fleet.assume(pod, outcome)
        self._assumed[uid] = Decision(_identity(pod), outcome, self._nodes[outcome.node])
        return self._assumed[uid]

    def stands(self, decision: Decision) -> bool:
        """Whether the pod still waits for this Binding, and the node is as it was."""
        return self._is_open(decision) and self._nodes.get(decision.node.name) is decision.node

    def explain(self, decision: Decision, message: str) -> None:
        """Tell a pod why its Binding is late."""
        if self._is_open(decision):
            self._events.warning(decision.pod, "FailedScheduling", message)

    def unassume(self, decision: Decision) -> float | None:
        """Free the hardware of a failed Binding. Returns the seconds until `retry` is due."""
        if not self._is_open(decision):
            return None
        uid = decision.pod.uid
        del self._assumed[uid]
        self._fleet.forget(uid)
        self._queue.wake()
        return self._unbound[uid].backoff.next()

    def retry(self, uid: str) -> None:
        if uid in self._unbound and uid not in self._assumed:
            self._queue.push(uid, self._unbound[uid].pod.priority)

    def _is_open(self, decision: Decision) -> bool:
        return self._assumed.get(decision.pod.uid) is decision

    def _choose(self, pod: Pod) -> Placement | Refusal:
        try:
            return self._fleet.choose(pod)
        # A bug, but `choose` changes nothing, and dying would meet the same pod at every restart.
        except Exception:
            log.exception("pod %s: the matcher failed", _identity(pod))
            return Refusal("the binder failed on this pod; its log has the details")

    def _set_node(self, node: Node) -> None:
        if not self._fleet.set_node(node):
            return
        before = self._nodes.get(node.name)
        if node.problem and (before is None or before.problem != node.problem):
            log.warning("skipping node %s: %s", node.name, node.problem)
        self._nodes[node.name] = node
        self._queue.wake()

    def _remove_node(self, name: str) -> None:
        if self._nodes.pop(name, None):
            self._fleet.remove_node(name)
            self._queue.wake()

    def _set_pod(self, manifest: PodManifest) -> None:
        spec = manifest.spec
        if spec.node_name:
            self._set_bound(to_pod(manifest))
        elif (
            spec.scheduler_name != SCHEDULER_NAME
            or spec.scheduling_gates
            or manifest.finished
            or manifest.metadata.deletion_timestamp
        ):
            self._remove_pod(manifest.metadata.uid)
        else:
            self._set_unbound(to_pod(manifest))

    def _set_unbound(self, pod: Pod) -> None:
        known = self._unbound.get(pod.uid)
        if known is None:
            self._unbound[pod.uid] = _Unbound(pod, Backoff(first=1.0))
        elif known.pod != pod:
            known.pod = pod
        else:
            return
        self.retry(pod.uid)

    def _set_bound(self, pod: Pod) -> None:
        if pod.problem and pod.uid not in self._fleet:
            log.warning("pod %s on node %s: %s", _identity(pod), pod.node, pod.problem)
            if pod.holds_unknown:
                log.warning("node %s gives out no hardware until that is put right", pod.node)
        decision = self._assumed.get(pod.uid)
        if decision and decision.node.name == pod.node:
            message = f"Successfully assigned {decision.pod} to {pod.node}"
            self._events.normal(decision.pod, "Scheduled", message)
        self._stop_scheduling(pod.uid)
        if self._fleet.confirm(pod):
            self._queue.wake()

    def _remove_pod(self, uid: str) -> None:
        self._stop_scheduling(uid)
        if self._fleet.release(uid):
            self._queue.wake()

    def _stop_scheduling(self, uid: str) -> None:
        if self._unbound.pop(uid, None):
            self._assumed.pop(uid, None)
            self._queue.remove(uid)
            self._events.forget(uid)


def _identity(pod: Pod) -> Identity:
    return Identity(pod.uid, pod.name, pod.namespace)
