"""List, then watch: a collection's whole state, followed by every change to it."""

import asyncio
import logging
import random
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import Any, Generic, TypeVar

import msgspec

from isolcpuset.kube.client import CONNECT_TIMEOUT, Client, Params, Status
from isolcpuset.kube.errors import ApiError, KubeError, NotFound
from isolcpuset.serving.backoff import Backoff
from isolcpuset.serving.worker_thread import WorkerThread

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

PAGE_SIZE = 500
WATCH_SECONDS = 300
_ITEMS_A_SLICE = 50


class Identity(msgspec.Struct, frozen=True, rename="camel"):
    """The part of an object that the server vouches for, whatever the rest holds."""

    uid: str = ""
    name: str = ""
    namespace: str = ""
    resource_version: str = ""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True, slots=True)
class Unreadable:
    """An object that exists, but does not fit the struct. It has not been deleted."""

    identity: Identity
    reason: str
    raw: bytes = b"{}"


@dataclass(frozen=True, slots=True)
class Listed(Generic[T]):
    """Everything there is. Changes may have been missed, so this replaces all that was known."""

    items: list[T]
    unreadable: list[Unreadable]


@dataclass(frozen=True, slots=True)
class Changed(Generic[T]):
    """Added or modified."""

    item: T
    size: int = field(default=0, compare=False)  # of its JSON, in bytes


@dataclass(frozen=True, slots=True)
class Deleted:
    """Removed, or no longer matched by the selector."""

    identity: Identity


Update = Listed[T] | Changed[T] | Deleted | Unreadable


@dataclass(frozen=True, slots=True)
class Digest(Generic[T]):
    """Decode as `kind`, and keep only what is made of that: a long list is then never held."""

    kind: type
    keep: Callable[[Any], T]


class _Object(msgspec.Struct):
    metadata: Identity


class _PageMeta(msgspec.Struct, rename={"version": "resourceVersion", "token": "continue"}):
    version: str
    token: str = ""


class _Page(msgspec.Struct):
    metadata: _PageMeta
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_object = msgspec.json.Decoder(_Object).decode


class Watch(Generic[T]):
    """One collection, decoded as `kind`."""

    def __init__(
        self,
        client: Client,
        path: str,
        kind: type[T] | Digest[T],
        *,
        selector: Params | None = None,
        page_size: int = PAGE_SIZE,
        optional: bool = False,
        worker: WorkerThread | None = None,
    ) -> None:
        """With `optional`, the server may stop serving it, and NotFound is then raised.

        A `worker` decodes, for a digest that can be slow.
        """
        self._client, self._optional, self._worker = client, optional, worker
        digest = kind if isinstance(kind, Digest) else Digest(kind, lambda item: item)
        self._keep: Callable[[Any], T] = digest.keep
        self._path = path
        self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(digest.kind)
        self._selector = dict(selector or {})
        self._page_size = page_size
        self._version: str | None = None

    async def run(self, apply: Callable[[Update[T]], None]) -> None:
        async with aclosing(self.updates()) as updates:
            async for update in updates:
                apply(update)

    async def updates(self) -> AsyncGenerator[Update[T], None]:
        """Never ends, and always starts with `Listed`.

        A lasting failure, such as a missing right, is raised until the first list succeeds. After
        that all are retried: a restarting server refuses valid callers for a moment.
        """
        backoff = Backoff()
        started = False
        while True:
            delay = 0.0
            try:
                if self._version is None:
                    yield await self.list_all()
                    started = True
                async with aclosing(self._follow()) as changes:
                    async for change in changes:
                        backoff.reset()
                        if change is not None:
                            yield change
            except KubeError as error:
                if isinstance(error, ApiError) and error.status == HTTPStatus.GONE:
                    self._version = None
                elif self._optional and isinstance(error, NotFound):
                    raise
                elif started or error.transient:
                    log.warning("watching %s, will retry: %s", self._path, error)
                    delay = error.retry_after if isinstance(error, ApiError) else 0.0
                else:
                    raise
            await asyncio.sleep(max(delay, backoff.next()))

    async def list_all(self) -> Listed[T]:
        """One consistent state, read page by page. A failure is raised, not retried."""
        listed: Listed[T] = Listed([], [])
        # Naming no resourceVersion asks for the latest state, never a lagging replica's cache.
        params = {**self._selector, "limit": str(self._page_size)}
        page = await self._client.get(self._path, _Page, params)
        while token := page.metadata.token:  # the server writes the next while this one is read
            following = self._client.get(self._path, _Page, params | {"continue": token})
            page, _ = await asyncio.gather(following, self._read(page, listed))
        await self._read(page, listed)
        self._version = page.metadata.version
        return listed

    async def _read(self, page: _Page, listed: Listed[T]) -> None:
        raws = page.items or []
        for start in range(0, len(raws), _ITEMS_A_SLICE):
            items = map(self._decode, raws[start : start + _ITEMS_A_SLICE])
            for item in await self._run(partial(list[T | Unreadable], items)):
                if isinstance(item, Unreadable):
                    listed.unreadable.append(item)
                else:
                    listed.items.append(item)
            await asyncio.sleep(0)

    async def _run(self, call: Callable[[], R]) -> R:
        return await self._worker.run(call) if self._worker else call()

    async def _follow(self) -> AsyncGenerator[Update[T] | None, None]:
        """One watch request, from the last version seen. A bookmark is yielded as None."""
        assert self._version is not None
        seconds = random.randint(WATCH_SECONDS, 2 * WATCH_SECONDS)
        params = {
            **self._selector,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        lines = self._client.stream(self._path, params, timeout=seconds + CONNECT_TIMEOUT)
        async with aclosing(lines):
            async for line in lines:
                yield await self._run(partial(self._advance, line))

    def _advance(self, line: bytes) -> Update[T] | None:
        try:
            event = _decode_event(line)
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=Status)
                self._version = None  # too old, or too new for a server restored from backup
                raise ApiError(status.code, f"the watch ended: {status.message} ({status.code})")
            identity = _decode_object(event.object).metadata
        except msgspec.DecodeError as error:
            self._version = None  # whatever it said is lost
            raise KubeError(f"cannot read a watch event: {error}") from error
        self._version = identity.resource_version
        if event.type == "BOOKMARK":
            return None
        if event.type == "DELETED":
            return Deleted(identity)
        item = self._decode(event.object)
        return item if isinstance(item, Unreadable) else Changed(item, len(line))

    def _decode(self, raw: msgspec.Raw) -> T | Unreadable:
        try:
            return self._keep(self._decoder.decode(raw))
        except Exception as error:  # whatever is wrong with one object, the others are read
            identity = _decode_object(raw).metadata
            log.warning("cannot read %s in %s: %s", identity, self._path, error)
            return Unreadable(identity, str(error), bytes(raw))
