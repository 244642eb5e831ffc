"""The binder's watches, whose updates reach the event handlers a slice at a time."""

import asyncio
import gc
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar

from isolcpuset.binder.pod_groups import pod_group_updates
from isolcpuset.binder.scheduling.event_handlers import EventHandlers
from isolcpuset.binder.scheduling.pods import Pods
from isolcpuset.kube.client import Client
from isolcpuset.kube.discovery import Discovery
from isolcpuset.kube.watch import Changed, Digest, Listed, Update, Watch
from isolcpuset.manifests.budgets import BudgetManifest
from isolcpuset.manifests.gangs import as_succeeded
from isolcpuset.manifests.meta import NamespaceManifest
from isolcpuset.manifests.nodes import NodeManifest, to_node
from isolcpuset.manifests.pod_groups import RESOURCES
from isolcpuset.manifests.pods import SUCCEEDED, UNFINISHED, PodManifest
from isolcpuset.manifests.volumes import STORAGE_KINDS
from isolcpuset.serving.tasks import race
from isolcpuset.serving.worker_thread import SLICE_SECONDS, WorkerThread

T = TypeVar("T")

LARGE_OBJECT_BYTES = 32 << 10  # a smaller one is taken in well within a slice
RESERVATIONS_SECONDS = 60.0
GROUPS_SECONDS = 5.0  # the longest that other pods wait for a kind of PodGroup to be listed


class Watches:
    def __init__(
        self,
        client: Client,
        pods: Pods,
        handlers: EventHandlers,
        worker: WorkerThread,
        notify: Callable[[], None],
    ) -> None:
        self._client, self._pods, self._handlers = client, pods, handlers
        self._worker, self._notify = worker, notify
        self.applying = 0  # updates, of which a list takes several slices
        self._unlisted: int | None = None
        self._unlisted_groups, self._groups_due = set(RESOURCES), 0.0

    @property
    def synced(self) -> bool:
        return self._unlisted == 0

    def groups_due_in(self) -> float:
        """Seconds for which decisions are still to wait for the lists of PodGroups."""
        return max(self._groups_due - time.monotonic(), 0) if self._unlisted_groups else 0

    async def run(self) -> None:
        try:
            await race(*self._all(), self._check_forever())
        finally:
            gc.unfreeze()

    def _all(self) -> list[Coroutine[Any, Any, None]]:
        client, on = self._client, self._handlers

        def follow(path: str, kind: Any, apply: Callable[[Any], Any], **options: Any) -> Any:
            return self._follow(Watch(client, path, kind, **options).updates(), apply)

        nodes = Digest(NodeManifest, to_node)  # a few labels can describe a very large machine
        watches = [
            follow("/api/v1/nodes", nodes, on.update_nodes, worker=WorkerThread("labels")),
            follow("/api/v1/pods", PodManifest, on.update_pods, selector=UNFINISHED),
            follow(
                "/api/v1/pods",
                Digest(PodManifest, as_succeeded),
                on.update_succeeded,
                selector=SUCCEEDED,
            ),
            follow("/api/v1/namespaces", NamespaceManifest, on.update_namespaces),
            follow("/apis/policy/v1/poddisruptionbudgets", BudgetManifest, on.update_budgets),
        ]
        for kind in STORAGE_KINDS.values():
            digest = Digest(kind.manifest, kind.manifest.read)
            watches.append(follow(kind.path, digest, partial(on.update_storage, kind.model)))
        discovery = Discovery(client)
        self._unlisted, self._groups_due = len(watches), time.monotonic() + GROUPS_SECONDS
        for resource in RESOURCES:
            updates = pod_group_updates(
                client,
                discovery,
                resource,
                is_needed=partial(self._may_need, resource),
                set_problem=partial(self._pods.cache.gangs.unreadable.__setitem__, resource),
            )
            apply = partial(on.update_pod_groups, resource)
            watches.append(self._follow(updates, apply, optional=resource))
        return watches

    def _may_need(self, resource: str) -> bool:
        return self._worker.busy or self._pods.gangs.needs(resource)

    async def _follow(
        self,
        source: AsyncGenerator[Update[T], None],
        apply: Callable[[Update[T]], Iterator[None]],
        optional: str = "",
    ) -> None:
        listed, busy = bool(optional), 0.0
        async with aclosing(source) as updates:
            async for update in updates:
                self.applying += 1
                if is_large := _is_large(update):
                    await asyncio.sleep(0)  # decoding it was a slice
                await self._worker.idle()
                start, steps = time.monotonic(), apply(update)
                if is_large:
                    while await self._worker.run(partial(_take_a_slice, steps)):
                        await asyncio.sleep(0)
                else:
                    deque(steps, maxlen=0)
                self.applying -= 1
                self._unlisted_groups.discard(optional)
                if not listed:
                    assert self._unlisted
                    listed, self._unlisted = True, self._unlisted - 1
                    if self.synced:
                        gc.freeze()  # or else the collector would walk the cluster again and again
                self._notify()
                if (busy := busy + time.monotonic() - start) > SLICE_SECONDS:
                    busy = await asyncio.sleep(0, 0.0)

    async def _check_forever(self) -> None:
        while True:
            await asyncio.sleep(RESERVATIONS_SECONDS)
            if self.synced:
                await self._worker.run(self._handlers.check_reservations)


def _is_large(update: Update[T]) -> bool:
    if isinstance(update, Changed):
        return update.size > LARGE_OBJECT_BYTES
    return isinstance(update, Listed)


def _take_a_slice(steps: Iterator[None]) -> bool:
    """True if steps may be left."""
    deadline = time.monotonic() + SLICE_SECONDS
    return any(time.monotonic() > deadline for _ in steps)
