"""What becomes of each pod when the cluster changes, or a write ends. It does no I/O."""

import heapq
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from isolcpuset.api.events import ALLOCATED, DEVICE_PLUGIN_CONFLICT, PROVISIONING_REFUSED, SCHEDULED
from isolcpuset.binder.scheduling.backlog import BATCH, Backlog
from isolcpuset.binder.scheduling.effects import Effect, Event, Forget, Load, Report, Timing
from isolcpuset.binder.scheduling.gangs import Gangs
from isolcpuset.binder.scheduling.planned import Planned
from isolcpuset.binder.scheduling.queue import Decision, Phase, Queue, QueuedPod
from isolcpuset.errors import Error
from isolcpuset.manifests import handover
from isolcpuset.manifests.config import Config
from isolcpuset.manifests.pods import PodManifest
from isolcpuset.placement.cache.cache import Cache
from isolcpuset.placement.gangs.holds import Holds, Owner, Waiter
from isolcpuset.placement.model.gang import Gang
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.plugins.interface import Check
from isolcpuset.placement.preemption.nominator import Nomination, Nominator
from isolcpuset.translators.applications import Application, Source

POST_FILTER_INTERVAL = 1.0
ROLLOUT_SECONDS = 2.0  # a new pod may be seen before the old one that it replaces is deleted
SPARED_SECONDS = 60.0
RELOAD_SECONDS = 30.0  # ConfigMaps are not watched
TOLD_OF_CONFLICTS = 3
SEARCH_AGAIN_SECONDS = 30.0  # once every node has had a share of the budget
MAX_REJECTIONS = 2  # of a pod's Bindings; after that it evicts nobody, until it is edited


class Refusal(NamedTuple):
    pod: Pod
    message: str
    never: bool


class Pods:
    def __init__(
        self,
        config: Config,
        clock: Callable[[], float] = time.monotonic,
        wall: Callable[[], float] = time.time,
    ) -> None:
        """`wall` is compared with pods' timestamps."""
        self.config, self.clock, self.wall = config, clock, wall
        self.cache = Cache(config.placement, clock)
        self.nominator = Nominator(self.cache, wall)
        self.queue = Queue(clock)
        self.backlog = Backlog(self.queue, self.cache, clock)
        self.holds = Holds(self.cache)
        self.planned = Planned(self.cache, self.holds)
        self.gangs = Gangs(self)
        self.freed_at = -math.inf  # when a pod last gave something back
        self.effects: list[Effect] = []  # the binder takes them, in order
        self.failures = 0
        self.annotations: dict[str, dict[str, str]] = {}  # NHD's, by the UID of a bound pod
        self.last_refused: Refusal | None = None  # until something is freed

    def counts(self) -> dict[str, int]:
        pods = self.queue.in_phase
        parked = Phase.UNSCHEDULABLE, Phase.NOMINATED, Phase.BACKOFF
        return {
            "nodes": len(self.cache.nodes()),
            "ready": len(pods[Phase.ACTIVE]),
            "parked": sum(len(pods[phase]) for phase in parked),
            "binding": len(pods[Phase.BINDING]),
            "preempting": len(self.nominator.nominations),
            "gangs": sum(bool(state.waiting) for state in self.gangs.all.values()),
            "held": len({node for hold in self.holds for node in hold.nodes}),
        }

    def ring(self) -> float | None:
        """Do what is due, and return the seconds until more is."""
        seconds = self.gangs.ring()
        if kept := self.holds.kept:
            if self.holds.expire(now := self.wall()):
                self.wake()
            seconds = min([seconds, *(hold.until - now for hold in kept.values())])
        if self.planned:
            if self.planned.expire(now := self.wall()):
                self.wake()
            seconds = min(seconds, self.planned.ends_at() - now)
        if self.backlog.flush_at <= self.clock():
            self.wake()
        self._retry(batch := self.backlog.next_batch())
        for queued in batch:  # ahead of the other retries
            self.activate(queued.pod.uid)
        seconds = min(seconds, self.backlog.flush_at - self.clock())
        alarm = self.queue.ring()
        return alarm if seconds == math.inf else min(seconds, alarm or math.inf)

    def wake(self, *, storage: bool = False) -> None:
        self.last_refused = None
        self.queue.wake(storage=storage)
        if not storage:
            self.backlog.all_woken()

    def wake_for(self, nodes: Iterable[str], left: Pod | None = None) -> None:
        """Of many pods, retry only those that more room on these nodes could help."""
        reserved = self.config.placement.reservations and (not left or left.allocation)
        if not self.backlog.is_selective or reserved:  # what is reserved moves between nodes
            self.wake()
            return
        self.last_refused = None
        for name in nodes:
            self.backlog.add(name, left)
        self._retry([*self.queue.by_needs[None].values()])
        holders = (pod.uid for hold in self.holds for pod in hold.waiter.members[:1])
        self._retry([*filter(None, map(self.queue.pods.get, holders))])

    def wake_for_budget(self) -> None:
        """A disruption budget has changed, as it does whenever one of its pods comes or goes."""
        if not self.backlog.is_selective:
            self.wake()
            return
        self.last_refused = None
        waiting = (queued for pods in self.queue.by_needs.values() for queued in pods.values())
        holder = self.holds.first.waiter.priority if self.holds.first else -math.inf

        def may_gain(pod: Pod) -> bool:
            """One that the holder could evict may use what is held."""
            return self.nominator.may_help(pod) or pod.priority < holder

        self._retry([q for q in waiting if not q.never and may_gain(q.pod)])

    def _retry(self, pods: Iterable[QueuedPod]) -> None:
        """With its gang, which has one turn for all."""
        parked = Phase.UNSCHEDULABLE, Phase.NOMINATED
        for queued in (each for each in pods if each.phase in parked):
            key = queued.pod.gang_key
            gang = self.gangs.all.get(key) if key else None
            for each in queued, *(gang.waiting.values() if gang else ()):
                if each.phase in parked:
                    self.queue.transition(each, Phase.ACTIVE, retry=True)

    def activate(self, uid: str) -> None:
        """Give a pod a fresh turn, unless it waits for something else than room."""
        queued = self.queue.pods[uid]
        if queued.phase in (Phase.ACTIVE, Phase.UNSCHEDULABLE, Phase.NOMINATED):
            self.queue.transition(queued, Phase.ACTIVE)

    def tell(self, queued: QueuedPod, message: str) -> None:
        queued.tell(message, self.clock())
        self.effects.append(Report(queued))

    def back_off(self, queued: QueuedPod, message: str = "", *, until: float = math.inf) -> None:
        self.lift(queued.pod.uid)
        queued.nominated = ""
        self.tell(queued, message or queued.message)
        self.queue.transition(queued, Phase.BACKOFF, until=until)
        self.end_hold(queued.pod.uid)
        self.end_hold(queued.pod.gang_key)

    def lift(self, uid: str) -> None:
        nomination = self.nominator.nominations.get(uid)
        key = nomination and nomination.pod.gang_key
        if self.nominator.lift(uid) or (key and self.holds.drop(key, kept=True)):
            self.wake()

    def nominate(self, nomination: Nomination, *, booked: bool = True) -> None:
        self.nominator.add(nomination, booked=booked)
        for other in nomination.displaced:
            self.activate(other.uid)
        if nomination.victims:
            self.effects.append(nomination)

    def may_preempt_at(self, members: Sequence[QueuedPod]) -> float:
        def delay(queued: QueuedPod) -> float:
            if queued.manifest.status.nominated_node_name:  # it has waited, under another leader
                return 0
            owner = queued.manifest.metadata.controller
            least = ROLLOUT_SECONDS if owner and owner.kind == "ReplicaSet" else 0
            return max(least, self.config.binder.preemption_delay_seconds)

        return max((each.since + delay(each) for each in members if delay(each)), default=-math.inf)

    def may_change_unseen(self, pod: Pod, *, evicting: bool) -> bool:
        """No event tells when a quiet period ends, or a pod becomes one that may be evicted."""
        if self.config.placement.gpu_quiet_seconds and pod.request.gpus:
            return True
        decisions = (each.decision for each in self.queue.in_phase[Phase.BINDING].values())
        in_flight = any(each and not each.placement.volumes for each in decisions)
        return (
            evicting and self.nominator.may_help(pod) and bool(in_flight or self.nominator.spared)
        )

    # Holds.

    def waiter(
        self,
        gang: Gang,
        members: Sequence[Pod],
        queued: Sequence[QueuedPod],
        *,
        started: bool = False,
    ) -> Waiter:
        now = self.wall()
        may_evict = all(pod.may_preempt for pod in members) and self.config.binder.preemption
        return Waiter(
            gang,
            members,
            min((each.created(now), each.since) for each in queued),
            started,
            may_evict and all(each.rejections < MAX_REJECTIONS for each in queued),
            evictable=not any(map(self.nominator.budgets.covers, members)),
        )

    def hold_for(
        self, waiter: Waiter, queued: Sequence[QueuedPod], checks: Sequence[Check]
    ) -> None:
        before = self.holds.first
        if self.holds.consider(waiter, self.wall(), checks) and before:
            self.wake_for(before.nodes)
        for each in queued:
            each.unholdable = not self.holds.first or waiter.rank < self.holds.first.waiter.rank

    def disturb_hold(self, taker: Waiter) -> None:
        """One that goes before the waiter may have taken what was held, which is planned anew."""
        if (hold := self.holds.first) and taker.rank < hold.waiter.rank:
            self.holds.replan()
            self.wake()

    def end_hold(self, owner: Owner | None) -> None:
        """The next waiter has its turn before any other can take what is now free."""
        hold = self.holds.first
        if hold and owner and self.holds.drop(owner):
            self.wake_for(hold.nodes)
            self._call_longest_waiter()

    def _call_longest_waiter(self) -> None:
        def rank(queued: QueuedPod) -> tuple[int, str, float]:
            created = queued.manifest.metadata.creation_timestamp or ""
            return -queued.pod.priority, created, queued.since

        phases = (self.queue.in_phase[phase] for phase in (Phase.ACTIVE, Phase.UNSCHEDULABLE))
        waiting = (q for pods in phases for q in pods.values() if q.may_want_hold)
        owners: dict[Owner, QueuedPod] = {}
        for queued in waiting:
            owners.setdefault(queued.pod.gang_key or queued.pod.uid, queued)
        # The first may turn out to want no hold.
        self._retry(longest := heapq.nsmallest(BATCH // 2, owners.values(), key=rank))
        for queued in longest[:1]:
            self.queue.transition(queued, Phase.ACTIVE, urgent=True)

    # What the pod watch shows.

    def set_unbound(self, pod: Pod, manifest: PodManifest, source: Source | None = None) -> None:
        queued = self.queue.pods.get(pod.uid)
        if queued is None:
            self.gangs.join(queued := QueuedPod(pod, manifest, self.clock(), source))
            self.queue.add(queued)
            return
        before, edited = queued.pod, (queued.pod, queued.source) != (pod, source)
        queued.pod, queued.manifest, queued.source = pod, manifest, source
        if before.gang_key != pod.gang_key:
            self.gangs.call_off(before.gang_key)
            self.gangs.leave(before)
            self.gangs.removed(before)
            self.gangs.join(queued)
        if edited:
            if (key := pod.gang_key) in self.gangs.all:
                self.gangs.all[key].next_post_filter = 0.0
            self.end_hold(pod.uid)
            self.end_hold(before.gang_key)
            queued.edits, queued.rejections, queued.victims_searched = queued.edits + 1, 0, None
            queued.application, queued.excluded, queued.searched = None, {}, frozenset()
            queued.next_load = queued.next_post_filter = queued.next_message = 0.0
            self.activate(pod.uid)
            self.lift(pod.uid)
        if not queued.decision:
            self.effects.append(Report(queued))

    def set_unallocated(self, pod: Pod, manifest: PodManifest) -> None:
        """A pod that another scheduler bound. It fills its node while it waits for hardware."""
        if (queued := self.queue.pods.get(pod.uid)) and not queued.pod.node:
            self._stop_scheduling(pod.uid)
        if pod.uid not in self.queue.in_phase[Phase.BINDING]:
            self._confirm(pod)
        self.set_unbound(pod, manifest)

    def set_bound(self, pod: Pod) -> None:
        if pod.finished:
            self.remove(pod.uid)
            return
        queued = self.queue.pods.get(pod.uid)
        if queued and queued.decision and queued.decision.node.name == pod.node and pod.allocation:
            self._announce(queued.decision, queued.since)
        is_new = bool(queued) or pod.uid not in self.cache
        self._stop_scheduling(pod.uid)
        self._confirm(pod)
        self.gangs.confirmed(pod, is_new=is_new)

    def remove(self, uid: str) -> None:
        queued = self.queue.pods.get(uid)
        pod = queued.pod if queued else self.cache.pod(uid)
        self._stop_scheduling(uid)
        self.annotations.pop(uid, None)
        if (left := self.cache.pod(uid)) and self.cache.release(uid):
            self.freed_at = self.clock()
            self._left(left)
        if pod and pod.gang:
            if queued and queued.decision:
                self.gangs.call_off(pod.gang_key)
            self.gangs.removed(pod)
        for nomination in self.nominator.gone(uid):
            quiet = self.config.placement.gpu_quiet_seconds
            nomination.until = self.clock() + (quiet and quiet + POST_FILTER_INTERVAL)
            self.activate(nomination.pod.uid)

    # What became of an effect. The pod may have moved on meanwhile.

    def binding(self, decision: Decision) -> QueuedPod | None:
        """The pod, if it still waits for this Binding."""
        queued = self.queue.pods.get(decision.pod.uid)
        return queued if queued and queued.decision is decision else None

    def stands(self, decision: Decision) -> bool:
        """Whether the pod still waits for this Binding, and the node is as it was."""
        return bool(self.binding(decision)) and self.cache.node(decision.node.name) is decision.node

    def bind_failed(self, decision: Decision, message: str, *, rejected: bool = False) -> None:
        if queued := self.binding(decision):
            queued.rejections += rejected
            self.back_off(queued, message)
            self._unassume(queued, decision)

    def provisioning_refused(self, decision: Decision, message: str) -> None:
        """The ranking would choose that node again, so it is left out."""
        if queued := self.binding(decision):
            queued.unprovisioned |= {decision.node.name}
            self.effects.append(Event(decision.pod, PROVISIONING_REFUSED, message, warning=True))
            self.queue.transition(queued, Phase.ACTIVE)
            self._unassume(queued, decision)

    def bind_outdated(self, decision: Decision) -> None:
        """The pod changed before its Binding arrived, so it is decided on again."""
        if queued := self.binding(decision):
            queued.conflicts += 1
            if queued.conflicts == 1:
                self.queue.transition(queued, Phase.ACTIVE)  # ahead of those that are now woken
            else:
                why = "the pod keeps changing before its Binding arrives; find what writes to it"
                self.back_off(queued, why if queued.conflicts >= TOLD_OF_CONFLICTS else "")
            self._unassume(queued, decision)

    def eviction_failed(self, nomination: Nomination, message: str, spare: str | None) -> None:
        """Give the nomination up, and leave one of its victims be."""
        if spare:
            self.nominator.spared[spare] = self.clock() + SPARED_SECONDS
        if self.nominator.nominations.get(nomination.pod.uid) is nomination:
            self.back_off(self.queue.pods[nomination.pod.uid], message)

    def loaded(self, load: Load, result: tuple[Application, Mapping[str, str]] | Error) -> None:
        queued = load.queued
        if self.queue.in_phase[Phase.LOADING].get(queued.pod.uid) is not queued:
            return
        if isinstance(result, Error):
            self.back_off(queued, f"cannot read the application's configuration: {result}")
            return
        if queued.edits == load.edits:
            if result[1] != queued.files:
                queued.excluded, queued.searched = {}, frozenset()
            (queued.application, queued.files) = result
            queued.next_load = self.clock() + RELOAD_SECONDS
        self.queue.transition(queued, Phase.ACTIVE)

    def _confirm(self, pod: Pod) -> None:
        self.nominator.saw(pod)
        known = self.cache.pod(pod.uid)
        if self.cache.confirm(pod) and known:
            self._left(known, wholly=False)
        self.queue.wake(pod_added=True)

    def _left(self, pod: Pod, *, wholly: bool = True) -> None:
        """It has given up its place, or changed."""
        self.wake_for([pod.node or ""], pod if wholly else None)
        if pod.anti_affinity:  # which kept pods off other nodes too
            self.wake()
        if pod.allocation and not self.holds.first and self.backlog.is_selective:
            self._call_longest_waiter()

    def _unassume(self, queued: QueuedPod, decision: Decision) -> None:
        self.cache.forget(queued.pod.uid)
        self.cache.confirm(queued.pod)  # one that another scheduler bound still fills its node
        self.gangs.failed(queued.pod, decision)
        self.wake()

    def _announce(self, decision: Decision, since: float) -> None:
        pod, node = decision.pod, decision.node
        said = SCHEDULED, f"Successfully assigned {pod} to {node.name}"
        if decision.bound:
            said = ALLOCATED, f"Allocated hardware to {pod} on {node.name}"
        self.effects += Timing("bound", self.clock() - since), Event(pod, *said)
        has_gpus = any(group.gpus for group in decision.placement.allocation.groups)
        if has_gpus and (rival := handover.rival_plugin(node, self.config.placement.gpu_resource)):
            self.effects.append(Event(pod, DEVICE_PLUGIN_CONFLICT, rival, warning=True))

    def _stop_scheduling(self, uid: str) -> None:
        if queued := self.queue.remove(uid):
            self.effects.append(Forget(uid))
            self.lift(uid)
            self.end_hold(uid)
            self.gangs.leave(queued.pod)
