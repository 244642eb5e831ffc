"""What the binder tells pods: events, the PodScheduled condition and the nominated node."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

from isolcpuset.api.events import FAILED_SCHEDULING
from isolcpuset.binder.scheduling.queue import QueuedPod
from isolcpuset.kube.client import STRATEGIC_PATCH, Client
from isolcpuset.kube.errors import Conflict, KubeError, NotFound
from isolcpuset.kube.events import MAX_MESSAGE, Recorder
from isolcpuset.manifests.pods import SCHEDULER_NAME
from isolcpuset.serving.ratelimit import TokenBucket
from isolcpuset.serving.tasks import race

log = logging.getLogger(__name__)

WRITERS = 4
RETRY_SECONDS = 5.0
_REASON = "Unschedulable"


class Reports:
    """Writes in the background. In a crowd the newest pod goes first, as someone may be looking."""

    def __init__(
        self, client: Client, leading: Callable[[], bool], busy: Callable[[], bool] = bool
    ) -> None:
        self.events = Recorder(client, SCHEDULER_NAME, busy=busy)
        self._client, self._leading = client, leading
        self._unsent: dict[str, QueuedPod] = {}
        self._any = asyncio.Event()
        self._allowance = TokenBucket(burst=200, per_second=50)

    def waiting(self, queued: QueuedPod) -> None:
        """Call it again whenever the pod changes: a write that lost to a change is not repeated."""
        if queued.message:
            self.events.warning(queued.identity, FAILED_SCHEDULING, queued.message, paced=True)
            self._send(queued)

    def forget(self, uid: str) -> None:
        self._unsent.pop(uid, None)
        self.events.forget(uid)

    async def run(self) -> None:
        await race(self.events.run(), *(self._write_forever() for _ in range(WRITERS)))

    async def _write_forever(self) -> None:
        while True:
            await self._allowance.take()
            while not self._unsent:
                self._any.clear()
                await self._any.wait()
            _, queued = self._unsent.popitem()
            try:
                await self._write(queued)
            except Exception as error:
                if isinstance(error, KubeError) and error.transient:  # the others go on meanwhile
                    asyncio.get_running_loop().call_later(RETRY_SECONDS, self._send, queued)
                elif not isinstance(error, Conflict | NotFound):
                    log.warning("pod %s: cannot set its condition: %s", queued.identity, error)

    def _send(self, queued: QueuedPod) -> None:
        if _status(queued) and not queued.decision:
            self._unsent[queued.pod.uid] = queued
            self._any.set()

    async def _write(self, queued: QueuedPod) -> None:
        pod = queued.identity
        if (status := _status(queued)) and self._leading():
            # The version keeps a late write from marking a bound pod as unschedulable.
            body = {"metadata": {"resourceVersion": pod.resource_version}, "status": status}
            path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/status"
            await self._client.patch(path, body, content_type=STRATEGIC_PATCH)


def _status(queued: QueuedPod) -> dict[str, Any]:
    """The patch that is due, if any."""
    status, message = queued.manifest.status, queued.message[:MAX_MESSAGE]
    shown = next((each for each in status.conditions if each.type == "PodScheduled"), None)
    patch: dict[str, Any] = {}
    if queued.pod.node:  # it is scheduled, and waits only for its allocation
        return patch
    if not shown or (shown.status, shown.reason, shown.message) != ("False", _REASON, message):
        condition = {"type": "PodScheduled", "status": "False", "reason": _REASON}
        if not shown or shown.status != "False":
            condition["lastTransitionTime"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        patch["conditions"] = [condition | {"message": message}]
    if status.nominated_node_name != queued.nominated:
        patch["nominatedNodeName"] = queued.nominated or None
    return patch
