"""Whose turn it is, and what becomes of each pod. It does no I/O.

seen unbound -> ready -> decide -> assumed -> seen bound -> finished or deleted
                  ^        |          |
                  |        |          +-> unassume, when the Binding certainly failed
                  +- parked+, perhaps with a hold on what its victims will free
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from isolcpuset.errors import Error, InputError
from isolcpuset.kube.pace import Allowance
from isolcpuset.kube.watch import Identity
from isolcpuset.manifests import handover
from isolcpuset.manifests.applications import Application, Source
from isolcpuset.manifests.config import Config
from isolcpuset.manifests.pods import GRANTED_TO_ANNOTATION, SCHEDULER_NAME, PodManifest
from isolcpuset.manifests.volumes import Storage
from isolcpuset.placement.fleet import Fleet, Placement, Refusal
from isolcpuset.placement.node import Node
from isolcpuset.placement.pod import Pod
from isolcpuset.scheduler.metrics import Metrics
from isolcpuset.scheduler.preemption import Hold, Preemptor
from isolcpuset.scheduler.queue import Queue
from isolcpuset.scheduler.reports import Reports
from isolcpuset.scheduler.waiting import Waiting

log = logging.getLogger(__name__)

# Refusals may take this many seconds at a stretch, and this share of the time after that. Beyond
# it, pods that were refused before wait, and new ones are tried without explaining or preempting.
PATIENCE, PATIENCE_SHARE = 0.25, 0.25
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

    waiting: Waiting
    pod: Pod  # as it was when the reading began
    source: Source


Outcome = Decision | Hold | Reading | None


class State:
    def __init__(
        self,
        config: Config,
        reports: Reports,
        metrics: Metrics,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._config, self._reports, self._metrics, self._clock = config, reports, metrics, clock
        self.fleet = Fleet(config.placement, clock)
        self.storage = Storage()
        self.preemptor = Preemptor(self.fleet)
        self.waiting: dict[str, Waiting] = {}
        self.decisions: dict[str, Decision] = {}  # until the watch shows their Bindings
        self.failures = 0
        self.annotations: dict[str, dict[str, str]] = {}  # NHD's, by the UID of a bound pod
        self._queue = Queue()
        self._patience = Allowance(burst=PATIENCE, per_second=PATIENCE_SHARE, clock=clock)
        self._last_refused: tuple[Pod, Refusal] | None = None

    def counts(self) -> dict[str, int]:
        return {
            "nodes": len(self.fleet.nodes()),
            "ready": self._queue.ready,
            "parked": self._queue.parked,
            "binding": len(self.decisions),
            "preempting": len(self.preemptor.holds),
        }

    def idle_for(self) -> float | None:
        """Seconds until `decide` has something to do, or None if only a change can bring that."""
        now = self._clock()
        self._queue.ring(now)
        if self._queue.has_next(retries=False):
            return 0.0
        if self._queue.has_next(retries=True):
            return self._patience.delay()
        alarm = self._queue.next_alarm()
        return None if alarm is None else alarm - now

    def decide(self) -> Outcome:
        """Give the next pod its turn. It is booked, or parked, perhaps with victims to evict."""
        start, patient = self._clock(), not self._patience.delay()
        uid = self._queue.pop(retries=patient)
        if uid is None:
            return None
        waiting = self.waiting[uid]
        if start < waiting.next_try:
            self._park(waiting, alarm=waiting.next_try)
            return None
        if waiting.source and start >= waiting.next_reading:
            waiting.next_try = float("inf")
            return Reading(waiting, waiting.pod, waiting.source)
        try:
            outcome = self._turn(waiting, study=patient and start >= waiting.next_study)
        except InputError as error:
            self._set_back(waiting, str(error))
            return None
        # A bug, but dying would meet the same pod at every restart.
        except Exception:
            log.exception("pod %s: the matcher failed", waiting.identity)
            self._tell(waiting, "the binder failed on this pod; its log has the details")
            self._park(waiting)
            return None
        spent = self._clock() - start
        self._metrics.decided("placed" if isinstance(outcome, Decision) else "refused", spent)
        if outcome is None:
            self._patience.spend(spent)
        return outcome

    def stands(self, decision: Decision) -> bool:
        """Whether the pod still waits for this Binding, and the node is as it was."""
        return self._is_open(decision) and self.fleet.node(decision.node.name) is decision.node

    def explain(self, decision: Decision, message: str) -> None:
        """Tell a pod why its Binding is late."""
        if self._is_open(decision):
            self._reports.events.warning(decision.pod, "FailedScheduling", message)

    def unassume(self, decision: Decision, message: str) -> None:
        """Free the hardware of a Binding that failed."""
        if self._is_open(decision):
            self._undo(decision)
            self._set_back(self.waiting[decision.pod.uid], message)

    def reconsider(self, decision: Decision) -> None:
        """The pod changed before its Binding arrived, so it is decided on again."""
        if self._is_open(decision):
            pod = self.waiting[decision.pod.uid].pod
            self._queue.push(pod.uid, pod.priority)  # ahead of those that are now woken
            self._undo(decision)

    def abandon(self, hold: Hold, message: str, *, spare: str | None = None) -> None:
        """Give up a hold whose victims could not be evicted, and leave one of them be."""
        if spare:
            self.preemptor.spared[spare] = self._clock() + SPARED_SECONDS
        if self.preemptor.holds.get(hold.pod.uid) is hold:
            self.preemptor.lift(hold.pod.uid)
            self.wake()
            self._set_back(self.waiting[hold.pod.uid], message)

    def wake(self) -> None:
        self._last_refused = None
        self._queue.wake()

    def set_application(self, reading: Reading, result: Application | Error) -> None:
        waiting, pod = reading.waiting, reading.waiting.pod
        if self.waiting.get(pod.uid) is not waiting:
            return
        if isinstance(result, Error):
            self._set_back(waiting, f"cannot read the application's configuration: {result}")
            return
        waiting.next_try = 0.0
        if (pod, waiting.source) == (reading.pod, reading.source):
            waiting.application, waiting.next_reading = result, self._clock() + REREAD_SECONDS
        self._queue.push(pod.uid, pod.priority)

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
            self.waiting[pod.uid] = Waiting(pod, manifest, self._clock(), source)
            self._queue.push(pod.uid, pod.priority)
            return
        edited = (waiting.pod, waiting.source) != (pod, source)
        waiting.pod, waiting.manifest, waiting.source = pod, manifest, source
        if edited:
            waiting.application, waiting.next_reading = None, 0.0
        if pod.uid not in self.decisions:
            self._reports.waiting(waiting)
            if edited:
                waiting.next_study = waiting.next_message = 0.0
                self._queue.push(pod.uid, pod.priority)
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

    def _confirm(self, pod: Pod) -> None:
        self.preemptor.saw(pod)
        if self.fleet.confirm(pod):
            self.wake()
        self._queue.wake_sociable()

    def remove(self, uid: str) -> None:
        self._stop_scheduling(uid)
        self.annotations.pop(uid, None)
        if self.fleet.release(uid):
            self.wake()
        for hold in self.preemptor.gone(uid):
            quiet = self._config.placement.gpu_quiet_seconds
            hold.until = self._clock() + (quiet and quiet + STUDY_INTERVAL)
            self._queue.push(hold.pod.uid, hold.pod.priority)

    def _turn(self, waiting: Waiting, *, study: bool) -> Decision | Hold | None:
        pod, now = waiting.pod, self._clock()
        if waiting.application:
            pod = waiting.application.apply(pod)
        if not pod.node:
            pod = self.storage.resolve(pod)
        if self._is_like_the_last(pod) and self._last_refused:
            waiting.nominated = ""
            self._tell(waiting, self._last_refused[1].message)
            self._park(waiting)
            return None
        hold = self.preemptor.lift(pod.uid)
        outcome = self.fleet.choose(pod, explain=study and not hold)
        if isinstance(outcome, Placement):
            if hold:
                self.wake()
            return self._assume(waiting, pod, outcome)
        if hold and now < hold.until:
            self.preemptor.restore(hold)
            self._park(waiting, alarm=now + STUDY_INTERVAL if not hold.awaited else None)
            return None
        if hold:
            self.wake()
        if hold or not study:
            self._park(waiting, alarm=max(now, waiting.next_study))
            return None
        waiting.next_study = now + STUDY_INTERVAL
        return self._refuse(waiting, pod, outcome)

    def _is_like_the_last(self, pod: Pod) -> bool:
        """Replicas come one after another, and share a refusal until something is freed."""
        if self._last_refused is None or pod.uid in self.preemptor.holds:
            return False
        last = self._last_refused[0]
        return replace(last, uid=pod.uid, name=pod.name) == pod

    def _assume(self, waiting: Waiting, pod: Pod, placement: Placement) -> Decision:
        node = self.fleet.node(placement.node)
        assert node is not None
        own = waiting.manifest.metadata.annotations
        annotations = handover.annotations_for(
            own, pod.namespace, node, placement.allocation, self._config
        )
        if waiting.application:
            annotations |= waiting.application.annotations(placement.allocation, node)
        if waiting.manifest.spec.scheduler_name != SCHEDULER_NAME:
            annotations[GRANTED_TO_ANNOTATION] = pod.uid
        self.fleet.assume(pod, placement)
        self.preemptor.saw(pod)
        self._reports.forget(pod.uid)
        decision = Decision(waiting.identity, placement, node, annotations, bool(pod.node))
        self.decisions[pod.uid] = decision
        return decision

    def _undo(self, decision: Decision) -> None:
        uid = decision.pod.uid
        del self.decisions[uid]
        self.fleet.forget(uid)
        if decision.bound:
            self.fleet.confirm(self.waiting[uid].pod)
        self.wake()

    def _refuse(self, waiting: Waiting, pod: Pod, refusal: Refusal) -> Hold | None:
        self.failures += 1
        may_preempt = self._config.binder.preemption and self.preemptor.may_help(pod)
        hold = self.preemptor.hold(pod, self._clock()) if may_preempt else None
        waiting.nominated = hold.placement.node if hold else ""
        self._tell(waiting, refusal.message)
        # No event tells when a quiet period ends, or a pod becomes one that may be evicted.
        resting = self._config.placement.gpu_quiet_seconds and pod.request.gpus
        again = resting or (may_preempt and not hold and (self.decisions or self.preemptor.spared))
        if hold:
            for other in hold.displaced:
                self._queue.push(other.uid, other.priority)
            if not hold.awaited:
                hold.until = 0.0
                self._queue.push(pod.uid, pod.priority)
                return hold
        elif not (again or pod.is_sociable):
            self._last_refused = pod, refusal
        self._park(waiting, alarm=self._clock() + STUDY_INTERVAL if again else None)
        return hold

    def _tell(self, waiting: Waiting, message: str) -> None:
        if not waiting.tell(message, self._clock()):
            self._queue.set_alarm(waiting.pod.uid, waiting.next_message)
        self._reports.waiting(waiting)

    def _park(self, waiting: Waiting, *, alarm: float | None = None) -> None:
        pod = waiting.pod
        self._queue.park(pod.uid, pod.priority, sociable=pod.is_sociable)
        if waiting.application and waiting.next_reading > self._clock():
            self._queue.set_alarm(pod.uid, waiting.next_reading)
        if alarm is not None:
            self._queue.set_alarm(pod.uid, alarm)

    def _set_back(self, waiting: Waiting, message: str) -> None:
        self._queue.remove(waiting.pod.uid)
        waiting.nominated = ""
        waiting.next_try = self._clock() + waiting.backoff.next()
        self._tell(waiting, message)
        self._park(waiting, alarm=waiting.next_try)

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
            self._queue.remove(uid)
            self._reports.forget(uid)
            if self.preemptor.lift(uid):
                self.wake()
