"""Whose turn it is, and whether that pod is placed, refused or given victims. It does no I/O."""

import logging
import time
from collections.abc import Callable

from msgspec.structs import replace

from isolcpuset.api.annotations import GRANTED_TO_ANNOTATION
from isolcpuset.binder.metrics import Metrics
from isolcpuset.binder.scheduling.nominator import Nomination
from isolcpuset.binder.scheduling.pods import STUDY_INTERVAL, Decision, Reading, State
from isolcpuset.binder.scheduling.queued_pod import QueuedPod
from isolcpuset.errors import InputError
from isolcpuset.manifests import handover
from isolcpuset.manifests.config import Config
from isolcpuset.manifests.pods import SCHEDULER_NAME
from isolcpuset.placement.cache.cache import Placement
from isolcpuset.placement.cycle.schedule import Unschedulable, schedule
from isolcpuset.placement.model.pod import Pod
from isolcpuset.serving.ratelimit import TokenBucket

log = logging.getLogger(__name__)

# Refusals may take this many seconds at a stretch, and this share of the time after that. Beyond
# it, pods that were refused before wait, and new ones are tried without explaining or preempting.
PATIENCE, PATIENCE_SHARE = 0.25, 0.25

Outcome = Decision | Nomination | Reading | None


class Turns:
    def __init__(
        self,
        state: State,
        config: Config,
        metrics: Metrics,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._state, self._config, self._metrics, self._clock = state, config, metrics, clock
        self._cache, self._preemptor, self._queue = state.cache, state.preemptor, state.queue
        self._patience = TokenBucket(burst=PATIENCE, per_second=PATIENCE_SHARE, clock=clock)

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
        waiting = self._state.waiting[uid]
        if start < waiting.next_try:
            self._state.park(waiting, alarm=waiting.next_try)
            return None
        if waiting.source and start >= waiting.next_reading:
            waiting.next_try = float("inf")
            return Reading(waiting, waiting.pod, waiting.source)
        try:
            outcome = self._turn(waiting, study=patient and start >= waiting.next_study)
        except InputError as error:
            self._state.set_back(waiting, str(error))
            return None
        # A bug, but dying would meet the same pod at every restart.
        except Exception:
            log.exception("pod %s: the matcher failed", waiting.identity)
            self._state.tell(waiting, "the binder failed on this pod; its log has the details")
            self._state.park(waiting)
            return None
        spent = self._clock() - start
        self._metrics.decided("placed" if isinstance(outcome, Decision) else "refused", spent)
        if outcome is None:
            self._patience.spend(spent)
        return outcome

    def _turn(self, waiting: QueuedPod, *, study: bool) -> Decision | Nomination | None:
        pod, now = waiting.pod, self._clock()
        if waiting.application:
            pod = waiting.application.apply(pod)
        if not pod.node:
            pod = self._state.storage.resolve(pod)
        if refusal := self._shared_refusal(pod):
            waiting.nominated = ""
            self._state.tell(waiting, refusal.message)
            self._state.park(waiting)
            return None
        hold = self._preemptor.lift(pod.uid)
        outcome = schedule(self._cache, pod, explain=study and not hold)
        if isinstance(outcome, Placement):
            if hold:
                self._state.wake()
            return self._assume(waiting, pod, outcome)
        if hold and now < hold.until:
            self._preemptor.restore(hold)
            self._state.park(waiting, alarm=now + STUDY_INTERVAL if not hold.awaited else None)
            return None
        if hold:
            self._state.wake()
        if hold or not study:
            self._state.park(waiting, alarm=max(now, waiting.next_study))
            return None
        waiting.next_study = now + STUDY_INTERVAL
        return self._refuse(waiting, pod, outcome)

    def _shared_refusal(self, pod: Pod) -> Unschedulable | None:
        """Replicas come one after another, and share a refusal until something is freed."""
        if self._state.last_refused is None or pod.uid in self._preemptor.holds:
            return None
        last, refusal = self._state.last_refused
        return refusal if replace(last, uid=pod.uid, name=pod.name) == pod else None

    def _assume(self, waiting: QueuedPod, pod: Pod, placement: Placement) -> Decision:
        node = self._cache.node(placement.node)
        assert node is not None
        own = waiting.manifest.metadata.annotations
        annotations = handover.annotations_for(
            own, pod.namespace, node, placement.allocation, self._config
        )
        if waiting.application:
            annotations |= waiting.application.annotations(placement.allocation, node)
        if waiting.manifest.spec.scheduler_name != SCHEDULER_NAME:
            annotations[GRANTED_TO_ANNOTATION] = pod.uid
        decision = Decision(waiting.identity, placement, node, annotations, bool(pod.node))
        self._state.assume(pod, decision)
        return decision

    def _refuse(self, waiting: QueuedPod, pod: Pod, refusal: Unschedulable) -> Nomination | None:
        self._state.failures += 1
        may_preempt = self._config.binder.preemption and self._preemptor.may_help(pod)
        hold = self._preemptor.hold(pod, self._clock()) if may_preempt else None
        waiting.nominated = hold.placement.node if hold else ""
        self._state.tell(waiting, refusal.message)
        # No event tells when a quiet period ends, or a pod becomes one that may be evicted.
        resting = self._config.placement.gpu_quiet_seconds and pod.request.gpus
        shielded = self._state.decisions or self._preemptor.spared
        again = resting or (may_preempt and not hold and shielded)
        if hold:
            for other in hold.displaced:
                self._queue.push(other.uid, other.priority)
            if not hold.awaited:
                hold.until = 0.0
                self._queue.push(pod.uid, pod.priority)
                return hold
        elif not (again or pod.wakes_on_pod_add):
            self._state.last_refused = pod, refusal
        self._state.park(waiting, alarm=self._clock() + STUDY_INTERVAL if again else None)
        return hold
