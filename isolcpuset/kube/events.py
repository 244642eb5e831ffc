"""Events on pods and nodes, written in the background so that no decision waits for one."""

import asyncio
import hashlib
import logging
import math
import random
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from isolcpuset.api.events import SCHEDULED
from isolcpuset.kube.client import Client
from isolcpuset.kube.errors import Conflict, KubeError
from isolcpuset.kube.watch import Identity
from isolcpuset.serving.ratelimit import TokenBucket
from isolcpuset.serving.tasks import race

log = logging.getLogger(__name__)

WRITERS = 8
ATTEMPTS = 100  # about a quarter of an hour
FLUSH_SECONDS = 2.0
DEFER_SECONDS = 10.0
MAX_MESSAGE = 1024
MAX_NAME_STEM = 236  # with a dot and the digest, the 253 characters of an object's name


@dataclass(frozen=True, slots=True)
class _Event:
    pod: Identity  # or without a namespace, a node
    type: Literal["Normal", "Warning"]
    reason: str
    message: str
    attempts: int = 0
    seen: float = field(default_factory=time.time)

    @property
    def name(self) -> str:
        """Derived from the content, so that a restarted process finds its event already there."""
        digest = hashlib.sha256(f"{self.pod.uid} {self.reason} {self.message}".encode())
        return f"{self.pod.name[:MAX_NAME_STEM].rstrip('.-')}.{digest.hexdigest()[:16]}"


class Recorder:
    """Says each thing about a pod once. A newer message replaces one not yet sent."""

    def __init__(
        self, client: Client, component: str, *, host: str = "", busy: Callable[[], bool] = bool
    ) -> None:
        """While the caller is `busy`, Scheduled events leave the server to it for a time."""
        self._client, self._busy = client, busy
        self._deferred: deque[tuple[float, tuple[str, str]]] = deque()  # each with its deadline
        self._source = {"component": component, "host": host}
        self._said: dict[str, dict[str, str]] = {}  # by UID, then by reason
        self._unsent: dict[tuple[str, str], _Event] = {}
        self._keys: asyncio.Queue[tuple[str, str]] = asyncio.Queue()
        self._paced: dict[str, _Event] = {}  # by UID
        self._any_paced = asyncio.Event()
        self._allowance = TokenBucket(burst=200, per_second=20)

    def normal(self, pod: Identity, reason: str, message: str) -> None:
        self._record(_Event(pod, "Normal", reason, message))

    def warning(self, pod: Identity, reason: str, message: str, *, paced: bool = False) -> None:
        """`paced` is for what may be said of thousands of pods at once. The newest go first."""
        event = _Event(pod, "Warning", reason, message)
        if paced and (self._paced or self._allowance.delay()):
            self._paced[pod.uid] = event
            self._any_paced.set()
        elif self._record(event) and paced:
            self._allowance.spend(1)

    def forget(self, uid: str) -> None:
        """Drop the memory of what was said about a pod. Events still go out, unless paced."""
        self._said.pop(uid, None)
        self._paced.pop(uid, None)

    async def run(self) -> None:
        await race(self._pace_forever(), *(self._write_forever() for _ in range(WRITERS)))

    async def flush(self) -> None:
        """Give unsent events a moment to go out, while `run` is still running."""
        self._send_deferred(math.inf)
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._keys.join(), FLUSH_SECONDS)

    async def _pace_forever(self) -> None:
        while True:
            await self._any_paced.wait()
            await asyncio.sleep(self._allowance.delay())
            if not self._paced:
                self._any_paced.clear()
            elif self._record(self._paced.popitem()[1]):
                self._allowance.spend(1)

    def _record(self, event: _Event) -> bool:
        """False if it has been said."""
        said = self._said.setdefault(event.pod.uid, {})
        if said.get(event.reason) == event.message:
            return False
        said[event.reason] = event.message
        level = logging.INFO if event.type == "Normal" else logging.WARNING
        kind = "pod" if event.pod.namespace else "node"
        about = {kind: str(event.pod), "reason": event.reason}
        message = event.message[:MAX_MESSAGE]
        log.log(level, "%s %s: %s: %s", kind, event.pod, event.reason, message, extra=about)
        key = event.pod.uid, event.reason
        if key not in self._unsent:
            self._send(key, deferred=event.reason == SCHEDULED and self._busy())
        self._unsent[key] = event
        return True

    def _send(self, key: tuple[str, str], *, deferred: bool) -> None:
        if not deferred:
            self._keys.put_nowait(key)
            return
        if not self._deferred:
            asyncio.get_running_loop().call_later(0.1, self._review_deferred)
        self._deferred.append((time.monotonic() + DEFER_SECONDS, key))

    def _review_deferred(self) -> None:
        self._send_deferred(time.monotonic() if self._busy() else math.inf)
        if self._deferred:
            asyncio.get_running_loop().call_later(0.1, self._review_deferred)

    def _send_deferred(self, until: float) -> None:
        while self._deferred and self._deferred[0][0] <= until:
            self._keys.put_nowait(self._deferred.popleft()[1])

    async def _write_forever(self) -> None:
        while True:
            event = self._unsent.pop(await self._keys.get())
            try:
                await self._write(event)
            except Exception as error:
                if isinstance(error, KubeError) and error.transient and event.attempts < ATTEMPTS:
                    # The others go on meanwhile, since the failure may be this pod's alone.
                    again = replace(event, attempts=event.attempts + 1)
                    delay = random.uniform(0.5, 1) * min(0.1 * 2**event.attempts, 10)
                    asyncio.get_running_loop().call_later(delay, self._send_again, again)
                else:
                    log.warning("pod %s: dropped a %s event: %s", event.pod, event.reason, error)
            self._keys.task_done()

    def _send_again(self, event: _Event) -> None:
        if (key := (event.pod.uid, event.reason)) not in self._unsent:
            self._keys.put_nowait(key)
            self._unsent[key] = event

    async def _write(self, event: _Event) -> None:
        pod, name = event.pod, event.name
        path = f"/api/v1/namespaces/{pod.namespace or 'default'}/events"
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(event.seen))
        body = {
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod" if pod.namespace else "Node",
                "namespace": pod.namespace,
                "name": pod.name,
                "uid": pod.uid,
            },
            "type": event.type,
            "reason": event.reason,
            "message": event.message[:MAX_MESSAGE],
            "source": self._source,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self._client.post(path, body)
        except Conflict:
            await self._client.patch(f"{path}/{name}", {"lastTimestamp": now})
