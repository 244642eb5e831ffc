"""One leader's term: the watches, one decision at a time, and many writes in flight."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import aclosing
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from isolcpuset.binder.metrics import Metrics
from isolcpuset.binder.reports import Reports
from isolcpuset.binder.scheduling.event_handlers import Cluster
from isolcpuset.binder.scheduling.nominator import Nomination
from isolcpuset.binder.scheduling.pods import Decision, Reading, State
from isolcpuset.binder.scheduling.schedule_one import Outcome, Turns
from isolcpuset.errors import Error
from isolcpuset.kube.binding import Outdated, bind
from isolcpuset.kube.client import Client
from isolcpuset.kube.errors import KubeError
from isolcpuset.kube.eviction import evict
from isolcpuset.kube.watch import Digest, Identity, Update, Watch
from isolcpuset.manifests.budgets import BudgetManifest
from isolcpuset.manifests.config import Config
from isolcpuset.manifests.nodes import NodeManifest, to_node
from isolcpuset.manifests.pods import UNFINISHED, PodManifest
from isolcpuset.manifests.volumes import ClaimManifest, NamespaceManifest, VolumeManifest
from isolcpuset.serving.tasks import race
from isolcpuset.translators.applications import translate

log = logging.getLogger(__name__)

T = TypeVar("T")

# Decisions in a row take half the CPU of decisions between other work, which evicts the caches.
# So deciding stops at the limit, and resumes only when half of those Bindings are done.
BINDS_IN_FLIGHT = 64
TURN_SECONDS = 0.02
DRAIN_SECONDS = 5.0


class _ConfigMap(msgspec.Struct):
    data: dict[str, str] = {}


class Binder:
    def __init__(
        self, client: Client, config: Config, metrics: Metrics, leading: Callable[[], bool]
    ) -> None:
        self._client, self._metrics, self._leading = client, metrics, leading
        self._names = config.binder.scheduler_names
        self._reports = Reports(client, leading)
        self.state = State(config, self._reports, metrics)
        self._turns = Turns(self.state, config, metrics)
        self._changed = asyncio.Event()
        self._writes: set[asyncio.Task[None]] = set()
        self._in_flight: set[str] = set()  # UIDs; one in doubt leaves, so that it blocks no other
        self._saturated = False
        self._unsettled = 0
        self._unlisted: int | None = None
        self._crash: BaseException | None = None
        metrics.watch_state(self.state.counts)

    @property
    def synced(self) -> bool:
        """No decision comes before every list is in: hardware that is held would look free."""
        return self._unlisted == 0

    @property
    def settled(self) -> bool:
        """Whether every Binding that was sent is known to have landed, or to have failed."""
        return not self._unsettled

    async def run(self) -> None:
        """When cancelled, stops deciding at once, and gives the writes under way time to end."""
        io = asyncio.create_task(race(*self._watches(), self._reports.run()))
        try:
            await race(self._decide_forever(), shielded(io))
        except asyncio.CancelledError:
            await self._drain()
            raise
        finally:
            tasks = [io, *self._writes]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            gc.unfreeze()

    def _watches(self) -> list[Coroutine[Any, Any, None]]:
        client, cluster = self._client, Cluster(self.state, self._names)

        def follow(path: str, kind: Any, apply: Callable[[Any], None], **options: Any) -> Any:
            return self._follow(Watch(client, path, kind, **options), apply)

        watches = [
            follow("/api/v1/nodes", Digest(NodeManifest, to_node), cluster.update_nodes),
            follow("/api/v1/pods", PodManifest, cluster.update_pods, selector=UNFINISHED),
            follow("/api/v1/namespaces", NamespaceManifest, cluster.update_namespaces),
            follow("/api/v1/persistentvolumeclaims", ClaimManifest, cluster.update_claims),
            follow("/api/v1/persistentvolumes", VolumeManifest, cluster.update_volumes),
            follow("/apis/policy/v1/poddisruptionbudgets", BudgetManifest, cluster.update_budgets),
        ]
        self._unlisted = len(watches)
        return watches

    async def _follow(self, watch: Watch[T], apply: Callable[[Update[T]], None]) -> None:
        async with aclosing(watch.updates()) as updates:
            apply(await anext(updates))
            assert self._unlisted
            self._unlisted -= 1
            if self.synced:
                gc.freeze()  # or else the collector would walk the whole cluster again and again
            self._changed.set()
            async for update in updates:
                apply(update)
                self._changed.set()

    async def _decide_forever(self) -> None:
        loop = asyncio.get_running_loop()
        while self._crash is None:
            deadline = time.monotonic() + TURN_SECONDS
            while (idle := self._idle_for()) == 0 and time.monotonic() < deadline:
                self._act_on(self._turns.decide())
            if idle == 0:
                await asyncio.sleep(0)  # the watches and the writes get a turn
                continue
            self._changed.clear()
            alarm = None if idle is None else loop.call_later(idle, self._changed.set)
            await self._changed.wait()
            if alarm:
                alarm.cancel()
        raise self._crash

    def _idle_for(self) -> float | None:
        limit = BINDS_IN_FLIGHT // 2 if self._saturated else BINDS_IN_FLIGHT
        self._saturated = len(self._in_flight) >= limit
        if self._saturated or not self.synced:
            return None
        return self._turns.idle_for() if self._leading() else 0.1

    def _act_on(self, outcome: Outcome) -> None:
        if isinstance(outcome, Decision):
            self._in_flight.add(outcome.pod.uid)
            self._unsettled += 1
            self._start(self._bind(outcome))
        elif isinstance(outcome, Reading):
            self._in_flight.add(outcome.waiting.pod.uid)
            self._start(self._read(outcome))
        elif outcome and outcome.victims:
            self._start(self._evict(outcome))

    async def _bind(self, decision: Decision) -> None:
        pod, node = decision.pod, decision.node.name

        def make_way() -> None:
            self._in_flight.discard(pod.uid)
            self._changed.set()

        def on_doubt(error: KubeError) -> None:
            self.state.explain(decision, f"Binding to {node} is unconfirmed: {error.message}")
            make_way()

        failure = await bind(
            self._client,
            pod,
            node,
            decision.annotations,
            wanted=lambda: self._leading() and self.state.stands(decision),
            on_doubt=on_doubt,
            bound=decision.bound,
        )
        self._unsettled -= 1
        if isinstance(failure, Outdated):
            self.state.reconsider(decision)
        elif failure:
            self._metrics.bind_failed()
            self.state.unassume(decision, f"Binding rejected: {failure.message}")
        make_way()

    async def _read(self, reading: Reading) -> None:
        meta, name = reading.waiting.manifest.metadata, quote(reading.source.config_map, safe="")
        try:
            path = f"/api/v1/namespaces/{meta.namespace}/configmaps/{name}"
            data = (await self._client.get(path, _ConfigMap)).data
            self.state.set_application(reading, translate(reading.source, data, meta.annotations))
        except Error as error:
            self.state.set_application(reading, error)
        # A bug, but dying would meet the same text at every restart.
        except Exception:
            log.exception("pod %s: the translator failed", reading.pod.key)
            self.state.set_application(reading, Error("the binder's log has the details"))
        self._in_flight.discard(meta.uid)
        self._changed.set()

    async def _evict(self, hold: Nomination) -> None:
        events, holds = self._reports.events, self.state.preemptor.holds

        def on_evicted(victim: Identity) -> None:
            self._metrics.evicted()
            # The victim's owner may have no right to the name of a pod in another namespace.
            message = f"Preempted by pod {hold.pod.uid} on node {hold.placement.node}"
            events.normal(victim, "Preempted", message)
            events.forget(victim.uid)
            hold.victims = [other for other in hold.victims if other.uid != victim.uid]

        failure = await evict(
            self._client,
            [Identity(victim.uid, victim.name, victim.namespace) for victim in hold.victims],
            wanted=lambda: self._leading() and holds.get(hold.pod.uid) is hold,
            on_evicted=on_evicted,
        )
        if failure:
            victim, error = failure
            spare = None if error.transient else victim.uid
            self.state.abandon(hold, f"Preemption failed: {error.message}", spare=spare)
            self._changed.set()

    def _start(self, write: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(write)
        task.add_done_callback(self._reap)
        self._writes.add(task)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._writes.remove(task)
        if not task.cancelled() and task.exception():
            self._crash = task.exception()
            self._changed.set()

    async def _drain(self) -> None:
        log.info("stopping")
        deadline = time.monotonic() + DRAIN_SECONDS
        while self.state.decisions and self._leading() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        await self._reports.events.flush()


async def shielded(task: asyncio.Task[None]) -> None:
    """Lets a task take part in a `race`, and go on when that is cancelled."""
    await asyncio.shield(task)
