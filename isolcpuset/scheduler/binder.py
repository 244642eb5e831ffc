"""The binder's loops: two watches, one decision at a time, and many Bindings in flight."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path
from typing import TypeVar

from isolcpuset.kube.binding import bind
from isolcpuset.kube.client import Client
from isolcpuset.kube.errors import KubeError
from isolcpuset.kube.events import Recorder
from isolcpuset.kube.rights import Right, require
from isolcpuset.kube.tasks import race
from isolcpuset.kube.watch import Update, Watch
from isolcpuset.manifests.nodes import NodeManifest
from isolcpuset.manifests.pods import SCHEDULER_NAME, PodManifest
from isolcpuset.placement.allocation import ALLOCATION_ANNOTATION
from isolcpuset.scheduler.state import Decision, State

log = logging.getLogger(__name__)

T = TypeVar("T")

RIGHTS = (
    Right("list", "nodes"),
    Right("watch", "nodes"),
    Right("get", "pods"),
    Right("list", "pods"),
    Right("watch", "pods"),
    Right("create", "pods/binding"),
    Right("create", "events"),
    Right("patch", "events"),
)
BINDS_IN_FLIGHT = 32
DRAIN_SECONDS = 5.0

# Other schedulers' pods fill nodes too. A pod that finishes leaves this watch as a deletion.
_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


async def serve(kubeconfig: Path | None) -> None:
    """Bind pods until cancelled."""
    async with Client(kubeconfig) as client:
        await require(client, RIGHTS)
        log.info("binding pods with schedulerName %s on %s", SCHEDULER_NAME, client.server)
        await Binder(client).run()


class Binder:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._events = Recorder(client, SCHEDULER_NAME)
        self._state = State(self._events)
        self._changed = asyncio.Event()
        self._binds: set[asyncio.Task[None]] = set()
        self._in_flight: set[str] = set()  # UIDs; one in doubt leaves, so that it blocks no other
        self._crash: BaseException | None = None

    async def run(self) -> None:
        """When cancelled, stops deciding at once, and gives the writes under way time to end."""
        nodes = Watch(self._client, "/api/v1/nodes", NodeManifest)
        pods = Watch(self._client, "/api/v1/pods", PodManifest, selector=_UNFINISHED)
        io = asyncio.create_task(
            race(
                self._follow(nodes, self._state.update_nodes),
                self._follow(pods, self._state.update_pods),
                self._events.run(),
            )
        )
        try:
            await race(self._decide_forever(), _shielded(io))
        except asyncio.CancelledError:
            await self._drain()
            raise
        finally:
            tasks = [io, *self._binds]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _follow(self, watch: Watch[T], apply: Callable[[Update[T]], None]) -> None:
        async with aclosing(watch.updates()) as updates:
            async for update in updates:
                apply(update)
                self._changed.set()

    async def _decide_forever(self) -> None:
        while self._crash is None:
            if not self._state.has_work or len(self._in_flight) >= BINDS_IN_FLIGHT:
                self._changed.clear()
                await self._changed.wait()
                continue
            if decision := self._state.decide():
                self._in_flight.add(decision.pod.uid)
                task = asyncio.create_task(self._bind(decision))
                task.add_done_callback(self._reap)
                self._binds.add(task)
            await asyncio.sleep(0)  # the watches and the Bindings get a turn
        raise self._crash

    async def _bind(self, decision: Decision) -> None:
        pod, node = decision.pod, decision.node.name

        def make_way() -> None:
            self._in_flight.discard(pod.uid)
            self._changed.set()

        def on_doubt(error: KubeError) -> None:
            self._state.explain(decision, f"Binding to {node} is unconfirmed: {error.message}")
            make_way()

        # Written even when it is empty, to replace whatever the pod arrived with.
        annotations = {ALLOCATION_ANNOTATION: decision.placement.allocation.to_json()}
        failure = await bind(
            self._client,
            pod,
            node,
            annotations,
            wanted=lambda: self._state.stands(decision),
            on_doubt=on_doubt,
        )
        if failure:
            self._state.explain(decision, f"Binding rejected: {failure.message}")
            if (delay := self._state.unassume(decision)) is not None:
                asyncio.get_running_loop().call_later(delay, self._retry, pod.uid)
        make_way()

    def _retry(self, uid: str) -> None:
        self._state.retry(uid)
        self._changed.set()

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._binds.remove(task)
        if not task.cancelled() and task.exception():
            self._crash = task.exception()
            self._changed.set()

    async def _drain(self) -> None:
        log.info("stopping")
        deadline = time.monotonic() + DRAIN_SECONDS
        while self._state.has_assumptions and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        await self._events.flush()


async def _shielded(task: asyncio.Task[None]) -> None:
    await asyncio.shield(task)
