"""A standby, and then a leader: one decision at a time, and many writes in flight."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Coroutine, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec

from isolcpuset.api.events import (
    FAILED_SCHEDULING,
    GANG_NOT_RELEASED,
    GANG_RELEASED,
    PREEMPTED,
    WAITING_FOR_VOLUMES,
)
from isolcpuset.binder.fence import catch_up
from isolcpuset.binder.metrics import Metrics
from isolcpuset.binder.reports import Reports
from isolcpuset.binder.scheduling.effects import (
    Effect,
    Event,
    Forget,
    GangBinding,
    GangBound,
    Load,
    Release,
    Report,
    Timing,
)
from isolcpuset.binder.scheduling.event_handlers import EventHandlers
from isolcpuset.binder.scheduling.pods import Pods
from isolcpuset.binder.scheduling.queue import Decision, Phase
from isolcpuset.binder.scheduling.schedule_one import Scheduler
from isolcpuset.binder.volumes import ProvisionerRefused, bind_volumes
from isolcpuset.binder.watches import Watches
from isolcpuset.errors import Error
from isolcpuset.kube.binding import Outdated, bind
from isolcpuset.kube.client import CALL_TIMEOUT, Client
from isolcpuset.kube.errors import ApiError
from isolcpuset.kube.eviction import evict
from isolcpuset.kube.lease import LeaseTerm
from isolcpuset.kube.watch import Identity
from isolcpuset.manifests.config import Config
from isolcpuset.placement.preemption.nominator import Nomination
from isolcpuset.serving.tasks import race, stop
from isolcpuset.serving.worker_thread import SLICE_SECONDS, WorkerThread
from isolcpuset.translators.applications import Application, translate

log = logging.getLogger(__name__)

# Decisions in a row take half the CPU of decisions between other work, which evicts the caches.
# So deciding stops at the limit, and resumes only when half of those Bindings are done.
BINDS_IN_FLIGHT = 64
DRAIN_SECONDS = 5.0
EVICTIONS_REMEMBERED = 4096
EVENTS_WITHHELD = 1024


class _ConfigMap(msgspec.Struct):
    data: dict[str, str] = {}


class Binder:
    def __init__(
        self,
        client: Client,
        config: Config,
        metrics: Metrics,
        worker: WorkerThread,
        term: LeaseTerm | None,
        unfenced: Mapping[str, str],
    ) -> None:
        """With no `term` it only watches, until `take_over`. `worker` guards `pods`."""
        self._worker = worker
        self._effects: deque[Effect] = deque()  # of finished cycles, while the next may be running
        self._client, self._metrics, self._term = client, metrics, term
        self._stood_by = term is None  # so its lists may be older than the last leader's writes
        self._withheld: deque[tuple[float, Event]] = deque(maxlen=EVENTS_WITHHELD)
        self._reports = Reports(client, self._leading, self._has_more_to_bind)
        self.pods = Pods(config)
        self._scheduler = Scheduler(self.pods)
        # By then the server has ended every call of an earlier leader.
        self._fenced_at = time.monotonic() + CALL_TIMEOUT if unfenced else 0.0
        handlers = EventHandlers(self.pods, unfenced, self._fenced_at)
        self._watches = Watches(client, self.pods, handlers, worker, self._notify)
        self._changed = asyncio.Event()
        self._writes: set[asyncio.Task[None]] = set()
        self._in_flight: set[str] = set()  # UIDs; one in doubt leaves, so that it blocks no other
        self._unsent: deque[Decision] = deque()  # a gang's may be more than can be in flight
        self._evicted: deque[str] = deque(maxlen=EVICTIONS_REMEMBERED)
        self._saturated = False
        self._unsettled = 0
        if term:
            metrics.counts = self.pods.counts

    def take_over(self, term: LeaseTerm) -> None:
        """After the fence. Events go out that may have been due while nobody led."""
        self._term, self._metrics.counts = term, self.pods.counts
        self.pods.gangs.take_over()
        since = time.monotonic() - 2 * self.pods.config.binder.lease.seconds
        self.pods.effects += (event for at, event in self._withheld if at > since)
        self._withheld.clear()
        self._notify()

    def _leading(self) -> bool:
        return self._term is not None and self._term.leading()

    @property
    def synced(self) -> bool:
        """No decision comes before every list is in: hardware that is held would look free."""
        return self._watches.synced

    @property
    def settled(self) -> bool:
        """Whether every Binding that was sent is known to have landed, or to have failed."""
        return not self._unsettled and time.monotonic() >= self._fenced_at

    async def run(self) -> None:
        """When cancelled, stops deciding at once, and gives the writes under way time to end.

        Returns if, after `take_over`, its pod watch cannot be shown to be up to date.
        """
        io = asyncio.create_task(race(self._watches.run(), self._reports.run()))
        try:
            await race(self._decide_forever(), asyncio.shield(io))
        except asyncio.CancelledError:
            await self._drain()
            raise
        finally:
            await stop(io, *self._writes)

    async def _decide_forever(self) -> None:
        loop = asyncio.get_running_loop()
        if self._stood_by and not await self._catch_up():
            log.warning("the pod watch may be behind, so the cluster is read again")
            return
        while True:
            await self._worker.idle()
            if (idle := self._idle_for()) == 0:
                loop.call_soon(self._carry_out)  # so that a long cycle holds up no earlier one
                await self._worker.run(partial(self._schedule, len(self._in_flight)))
                self._carry_out()
                self._saturated = len(self._in_flight) >= BINDS_IN_FLIGHT
                await asyncio.sleep(0)  # the watches and the writes get a turn
                continue
            self._carry_out()
            self._changed.clear()
            alarm = None if idle is None else loop.call_later(idle, self._changed.set)
            await self._changed.wait()
            if alarm:
                alarm.cancel()

    def _schedule(self, in_flight: int) -> None:
        """Cycles for a slice, or for longer if the last is a hard one. The worker runs this."""
        deadline = time.monotonic() + SLICE_SECONDS
        while in_flight < BINDS_IN_FLIGHT:
            self._scheduler.schedule_one()
            in_flight += sum(isinstance(each, Decision | Load) for each in self.pods.effects)
            self._collect_effects()
            if (
                time.monotonic() > deadline
                or not self._leading()
                or self._scheduler.idle_for() != 0
            ):
                return

    def _collect_effects(self) -> None:
        self._effects += self.pods.effects
        self.pods.effects.clear()

    async def _catch_up(self) -> bool:
        """It takes a waiting pod, and until there is one nothing is to be decided."""
        while not (self._term and self.synced and self.pods.queue.pods):
            self._changed.clear()
            await self._worker.run(self.pods.ring)
            await self._changed.wait()
        caught_up = self._leading() and await catch_up(self._client, self.pods.queue.pods)
        while self._watches.applying:  # in a list, the mark may come before a Binding that is older
            await asyncio.sleep(0)
        return caught_up

    def _idle_for(self) -> float | None:
        limit = BINDS_IN_FLIGHT // 2 if self._saturated else BINDS_IN_FLIGHT
        self._saturated = len(self._in_flight) >= limit
        if self._saturated or not self.synced:
            return None
        if left := self._watches.groups_due_in():
            return left
        return self._scheduler.idle_for() if self._leading() else 0.1

    def _has_more_to_bind(self) -> bool:
        in_phase = self.pods.queue.in_phase
        return len(in_phase[Phase.BINDING]) >= BINDS_IN_FLIGHT // 4 and bool(self._in_flight)

    def _notify(self) -> None:
        self._carry_out()
        self._changed.set()

    def _carry_out(self) -> None:
        if not self._worker.busy:
            self._collect_effects()
        while self._effects:
            match effect := self._effects.popleft():
                case Forget():
                    self._reports.forget(effect.uid)
                case Timing():
                    self._metrics.observe(effect.result, effect.seconds)
                case Decision() if effect.placement.volumes:
                    self._start(self._bind_with_volumes(effect))
                case Decision():
                    self._unsent.append(effect)
                case GangBinding():
                    self._start(self._bind_gang(effect))
                case GangBound():
                    self._metrics.gang_waits.observe(effect.seconds)
                    self._metrics.gang_domains.observe(effect.domains)
                case Release():
                    self._start(self._release(effect))
                case Event() if not self._term:
                    self._withheld.append((time.monotonic(), effect))
                case Event(pod, reason, message, warning):
                    events = self._reports.events
                    (events.warning if warning else events.normal)(pod, reason, message)
                case Report():
                    self._reports.waiting(effect.queued)
                case Load():
                    self._in_flight.add(effect.queued.pod.uid)
                    self._start(self._load(effect))
                case Nomination():
                    self._start(self._evict(effect))
        while self._unsent and len(self._in_flight) < BINDS_IN_FLIGHT:
            self._start(self._binding(self._unsent.popleft()))

    async def _bind_with_volumes(self, decision: Decision) -> None:
        if await self._bind_volumes(decision):
            self._unsent.append(decision)
        self._notify()

    async def _bind_gang(self, binding: GangBinding) -> None:
        """A failure of any calls off the others."""
        gangs, decisions = self.pods.gangs, binding.decisions
        await asyncio.gather(*(self._bind_volumes(d) for d in decisions if d.placement.volumes))
        await self._worker.idle()
        if gangs.permit(binding, certain=False):
            if binding.first:
                await self._binding(binding.first)
                await self._worker.idle()
            if gangs.permit(binding, certain=True):
                self._unsent += (each for each in decisions if each is not binding.first)
        self._notify()

    async def _bind_volumes(self, decision: Decision) -> bool:
        """This may take minutes, in which the pod keeps its hardware and holds up no other."""
        pods, node, volumes = self.pods, decision.node, decision.placement.volumes

        def wanted() -> bool:
            return self._leading() and bool(pods.binding(decision) and pods.cache.node(node.name))

        claims = ", ".join(each.claim.key[1] for each in volumes)
        message = f"Chose {node.name}, and waits until its claims are bound ({claims})"
        self._reports.events.normal(decision.pod, WAITING_FOR_VOLUMES, message)
        try:
            await bind_volumes(
                self._client,
                pods.cache.storage,
                volumes,
                node,
                wanted=wanted,
                idle=self._worker.idle,
            )
        except ProvisionerRefused as refusal:
            report, why = pods.provisioning_refused, refusal.message
        except Error as error:
            report, why = pods.bind_failed, f"Binding its volumes failed: {error.message}"
        except Exception:
            report, why = pods.bind_failed, self._bug(decision.pod, "binding its volumes").message
        else:
            return True
        await self._worker.idle()
        report(decision, why)
        self._notify()
        return False

    def _binding(self, decision: Decision) -> Coroutine[Any, Any, None]:
        """It counts as on its way from now, and not only once it runs."""
        self._in_flight.add(decision.pod.uid)
        self._unsettled += 1
        return self._bind(decision)

    async def _bind(self, decision: Decision) -> None:
        pod, node = decision.pod, decision.node.name

        def make_way() -> None:
            self._in_flight.discard(pod.uid)
            self._notify()

        def on_doubt(error: Error) -> None:
            if self.pods.binding(decision):
                message = f"Binding to {node} is unconfirmed: {error.message}"
                self._reports.events.warning(pod, FAILED_SCHEDULING, message)
            make_way()

        failure: Error | None
        try:
            failure = await bind(
                self._client,
                pod,
                node,
                decision.annotations,
                wanted=lambda: self._leading() and self.pods.stands(decision),
                on_doubt=on_doubt,
                bound=decision.bound,
            )
        except Exception:
            on_doubt(failure := self._bug(pod, "binding it"))
            await asyncio.sleep(CALL_TIMEOUT)  # it may have been sent
        self._unsettled -= 1
        if failure:
            await self._worker.idle()
        if isinstance(failure, Outdated):
            self._metrics.conflicts.inc()
            self.pods.bind_outdated(decision)
        elif failure:
            self._metrics.bind_failures.inc()
            message = f"Binding rejected: {failure.message}"
            rejected = isinstance(failure, ApiError) and not failure.transient
            self.pods.bind_failed(decision, message, rejected=rejected)
        make_way()

    async def _load(self, load: Load) -> None:
        meta, name = load.queued.manifest.metadata, quote(load.source.config_map, safe="")
        loaded: tuple[Application, dict[str, str]] | Error
        try:
            path = f"/api/v1/namespaces/{meta.namespace}/configmaps/{name}"
            data = (await self._client.get(path, _ConfigMap)).data
            application = await asyncio.to_thread(translate, load.source, data, meta.annotations)
            loaded = application, data
        except Error as error:
            loaded = error
        except Exception:
            loaded = self._bug(load.queued.identity, "translating its file")
        await self._worker.idle()
        self.pods.loaded(load, loaded)
        self._in_flight.discard(meta.uid)
        self._notify()

    async def _evict(self, nomination: Nomination) -> None:
        events, pod = self._reports.events, nomination.pod

        def on_evicted(victim: Identity) -> None:
            nomination.victims = [other for other in nomination.victims if other.uid != victim.uid]
            if victim.uid in self._evicted:  # several pods may count on one victim
                return
            self._evicted.append(victim.uid)
            self._metrics.evictions.inc()
            # The victim's owner may have no right to the name of a pod in another namespace.
            whom = f"the gang of pod {pod.uid}" if pod.gang else f"pod {pod.uid}"
            message = f"Preempted by {whom} on node {nomination.placement.node}"
            events.normal(victim, PREEMPTED, message)
            events.forget(victim.uid)

        def wanted() -> bool:
            return self._leading() and self.pods.nominator.nominations.get(pod.uid) is nomination

        victims = [Identity(each.uid, each.name, each.namespace) for each in nomination.victims]
        try:
            if not (failure := await evict(self._client, victims, wanted, on_evicted)):
                return
            victim, error = failure
            why, spare = error.message, None if error.transient else victim.uid
        except Exception:
            why, spare = self._bug(pod.key, "evicting for it").message, None
        await self._worker.idle()
        self.pods.eviction_failed(nomination, f"Preemption failed: {why}", spare)
        self._notify()

    async def _release(self, release: Release) -> None:
        """If it fails, it is tried again after the next timeout."""
        events = self._reports.events

        def on_evicted(member: Identity) -> None:
            events.warning(member, GANG_RELEASED, release.message)
            events.forget(member.uid)

        def wanted() -> bool:
            return self._leading() and self.pods.gangs.is_partly_bound(release.gang.key)

        members = [Identity(each.uid, each.name, each.namespace) for each in release.members]
        try:
            if failure := await evict(self._client, members, wanted, on_evicted):
                message = f"{release.message}. Its eviction failed: {failure[1].message}"
                events.warning(failure[0], GANG_NOT_RELEASED, message)
            else:
                self._metrics.releases.inc(bool(members))
                return
        except Exception:
            self._bug(release.gang, "releasing its gang")
        await self._worker.idle()
        self.pods.gangs.release_failed(release.gang.key)

    def _bug(self, pod: object, doing: str) -> Error:
        """A write's failure costs only its pod: dying would meet the same one at every restart."""
        log.exception("pod %s: %s failed", pod, doing)
        self._metrics.observe("failed", 0)
        return Error("the binder's log has the details")

    def _start(self, write: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(write)
        task.add_done_callback(self._writes.remove)
        self._writes.add(task)

    async def _drain(self) -> None:
        log.info("stopping")
        self._carry_out()  # of a cycle that was under way
        deadline = time.monotonic() + DRAIN_SECONDS
        binding = self.pods.queue.in_phase[Phase.BINDING]
        while binding and self._leading() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        await self._reports.events.flush()
