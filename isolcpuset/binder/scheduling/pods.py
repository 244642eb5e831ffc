"""What becomes of each pod. It does no I/O: `Cluster` brings changes, and `Turns` decides.

seen unbound -> ready -> decide -> assumed -> seen bound -> finished or deleted
                  ^        |          |
                  |        |          +-> unassume, when the Binding certainly failed
                  +- parked+, perhaps with a hold on what its victims will free
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from isolcpuset.binder.metrics import Metrics
from isolcpuset.binder.reports import Reports
from isolcpuset.binder.scheduling.nominator import Nomination, Preemptor
from isolcpuset.binder.scheduling.queue import Queue
from isolcpuset.binder.scheduling.queued_pod import QueuedPod
from isolcpuset.errors import Error
from isolcpuset.kube.watch import Identity
from isolcpuset.manifests import handover
from isolcpuset.manifests.config import Config
from isolcpuset.manifests.pods import PodManifest
from isolcpuset.manifests.volumes import Storage
from isolcpuset.placement.cache.cache import Cache, Placement
from isolcpuset.placement.cycle.schedule import Unschedulable
from isolcpuset.placement.model.node import Node
from isolcpuset.placement.model.pod import Pod
from isolcpuset.translators.applications import Application, Source

STUDY_INTERVAL = 1.0
SPARED_SECONDS = 60.0
REREAD_SECONDS = 30.0  # ConfigMaps are not watched


@dataclass(frozen=True, slots=True)
class Decision:
    pod: Identity
    placement: Placement
    node: Node  # as it was when chosen
    annotations: dict[str, str]
    bound: bool  # already, by another scheduler


@dataclass(frozen=True, slots=True)
class Reading:
    """A pod's request is in a ConfigMap. Answer with `State.set_application`."""

    waiting: QueuedPod
    pod: Pod  # as it was when the reading began
    source: Source


class State:
    def __init__(
        self,
        config: Config,
        reports: Reports,
        metrics: Metrics,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._config, self._reports, self._metrics, self._clock = config, reports, metrics, clock
        self.cache = Cache(config.placement, clock)
        self.storage = Storage()
        self.preemptor = Preemptor(self.cache)
        self.waiting: dict[str, QueuedPod] = {}
        self.decisions: dict[str, Decision] = {}  # until the watch shows their Bindings
        self.failures = 0
        self.annotations: dict[str, dict[str, str]] = {}  # NHD's, by the UID of a bound pod
        self.queue = Queue()
        self.last_refused: tuple[Pod, Unschedulable] | None = None  # until something is freed

    def counts(self) -> dict[str, int]:
        return {
            "nodes": len(self.cache.nodes()),
            "ready": self.queue.ready,
            "parked": self.queue.parked,
            "binding": len(self.decisions),
            "preempting": len(self.preemptor.holds),
        }

    def assume(self, pod: Pod, decision: Decision) -> None:
        """Book the hardware until the watch shows the Binding, or it fails."""
        self.cache.assume(pod, decision.placement)
        self.preemptor.saw(pod)
        self._reports.forget(pod.uid)
        self.decisions[pod.uid] = decision

    def stands(self, decision: Decision) -> bool:
        """Whether the pod still waits for this Binding, and the node is as it was."""
        return self._is_open(decision) and self.cache.node(decision.node.name) is decision.node

    def explain(self, decision: Decision, message: str) -> None:
        """Tell a pod why its Binding is late."""
        if self._is_open(decision):
            self._reports.events.warning(decision.pod, "FailedScheduling", message)

    def unassume(self, decision: Decision, message: str) -> None:
        """Free the hardware of a Binding that failed."""
        if self._is_open(decision):
            self._undo(decision)
            self.set_back(self.waiting[decision.pod.uid], message)

    def reconsider(self, decision: Decision) -> None:
        """The pod changed before its Binding arrived, so it is decided on again."""
        if self._is_open(decision):
            pod = self.waiting[decision.pod.uid].pod
            self.queue.push(pod.uid, pod.priority)  # ahead of those that are now woken
            self._undo(decision)

    def abandon(self, hold: Nomination, message: str, *, spare: str | None = None) -> None:
        """Give up a hold whose victims could not be evicted, and leave one of them be."""
        if spare:
            self.preemptor.spared[spare] = self._clock() + SPARED_SECONDS
        if self.preemptor.holds.get(hold.pod.uid) is hold:
            self.preemptor.lift(hold.pod.uid)
            self.wake()
            self.set_back(self.waiting[hold.pod.uid], message)

    def wake(self) -> None:
        self.last_refused = None
        self.queue.wake()

    def set_application(self, reading: Reading, result: Application | Error) -> None:
        waiting, pod = reading.waiting, reading.waiting.pod
        if self.waiting.get(pod.uid) is not waiting:
            return
        if isinstance(result, Error):
            self.set_back(waiting, f"cannot read the application's configuration: {result}")
            return
        waiting.next_try = 0.0
        if (pod, waiting.source) == (reading.pod, reading.source):
            waiting.application, waiting.next_reading = result, self._clock() + REREAD_SECONDS
        self.queue.push(pod.uid, pod.priority)

    def set_unallocated(self, pod: Pod, manifest: PodManifest) -> None:
        """A pod that another scheduler bound. It fills its node while it waits for hardware."""
        if (waiting := self.waiting.get(pod.uid)) and not waiting.pod.node:
            self._stop_scheduling(pod.uid)
        if pod.uid not in self.decisions:
            self._confirm(pod)
        self.set_unbound(pod, manifest)

    def set_unbound(self, pod: Pod, manifest: PodManifest, source: Source | None = None) -> None:
        waiting = self.waiting.get(pod.uid)
        if waiting is None:
            self.waiting[pod.uid] = QueuedPod(pod, manifest, self._clock(), source)
            self.queue.push(pod.uid, pod.priority)
            return
        edited = (waiting.pod, waiting.source) != (pod, source)
        waiting.pod, waiting.manifest, waiting.source = pod, manifest, source
        if edited:
            waiting.application, waiting.next_reading = None, 0.0
        if pod.uid not in self.decisions:
            self._reports.waiting(waiting)
            if edited:
                waiting.next_study = waiting.next_message = 0.0
                self.queue.push(pod.uid, pod.priority)
                if self.preemptor.lift(pod.uid):
                    self.wake()

    def set_bound(self, pod: Pod) -> None:
        if pod.finished:
            self.remove(pod.uid)
            return
        decision = self.decisions.get(pod.uid)
        if decision and decision.node.name == pod.node and pod.allocation:
            self._announce(decision)
        self._stop_scheduling(pod.uid)
        self._confirm(pod)

    def remove(self, uid: str) -> None:
        self._stop_scheduling(uid)
        self.annotations.pop(uid, None)
        if self.cache.release(uid):
            self.wake()
        for hold in self.preemptor.gone(uid):
            quiet = self._config.placement.gpu_quiet_seconds
            hold.until = self._clock() + (quiet and quiet + STUDY_INTERVAL)
            self.queue.push(hold.pod.uid, hold.pod.priority)

    def tell(self, waiting: QueuedPod, message: str) -> None:
        if not waiting.tell(message, self._clock()):
            self.queue.set_alarm(waiting.pod.uid, waiting.next_message)
        self._reports.waiting(waiting)

    def park(self, waiting: QueuedPod, *, alarm: float | None = None) -> None:
        pod = waiting.pod
        self.queue.park(pod.uid, pod.priority, sociable=pod.wakes_on_pod_add)
        if waiting.application and waiting.next_reading > self._clock():
            self.queue.set_alarm(pod.uid, waiting.next_reading)
        if alarm is not None:
            self.queue.set_alarm(pod.uid, alarm)

    def set_back(self, waiting: QueuedPod, message: str) -> None:
        """After a failure, which no change in the cluster is known to cure."""
        self.queue.remove(waiting.pod.uid)
        waiting.nominated = ""
        waiting.next_try = self._clock() + waiting.backoff.next()
        self.tell(waiting, message)
        self.park(waiting, alarm=waiting.next_try)

    def _confirm(self, pod: Pod) -> None:
        self.preemptor.saw(pod)
        if self.cache.confirm(pod):
            self.wake()
        self.queue.wake_sociable()

    def _undo(self, decision: Decision) -> None:
        uid = decision.pod.uid
        del self.decisions[uid]
        self.cache.forget(uid)
        if decision.bound:
            self.cache.confirm(self.waiting[uid].pod)
        self.wake()

    def _announce(self, decision: Decision) -> None:
        pod, node, events = decision.pod, decision.node, self._reports.events
        self._metrics.bound(self._clock() - self.waiting[pod.uid].since)
        if decision.bound:
            events.normal(pod, "Allocated", f"Allocated hardware to {pod} on {node.name}")
        else:
            events.normal(pod, "Scheduled", f"Successfully assigned {pod} to {node.name}")
        has_gpus = any(group.gpus for group in decision.placement.allocation.groups)
        if has_gpus and (rival := handover.rival_plugin(node)):
            events.warning(pod, "DevicePluginConflict", rival)

    def _is_open(self, decision: Decision) -> bool:
        return self.decisions.get(decision.pod.uid) is decision

    def _stop_scheduling(self, uid: str) -> None:
        if self.waiting.pop(uid, None):
            self.decisions.pop(uid, None)
            self.queue.remove(uid)
            self._reports.forget(uid)
            if self.preemptor.lift(uid):
                self.wake()
