"""A second event loop, for what must stay on time while the first is busy placing pods."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")

STUCK_SECONDS = 30.0


class LeaseLoop:
    """Also takes the pulse of the loop that entered it."""

    async def __aenter__(self) -> "LeaseLoop":
        started: Future[asyncio.AbstractEventLoop] = Future()
        self._stop: Future[None] = Future()

        async def idle() -> None:
            started.set_result(asyncio.get_running_loop())
            await asyncio.wrap_future(self._stop)

        self._thread = threading.Thread(
            target=asyncio.run, args=[idle()], name="lease", daemon=True
        )
        self._thread.start()
        self._loop = started.result()
        self._beat()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._timer.cancel()
        self._stop.set_result(None)
        await asyncio.to_thread(self._thread.join)

    async def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return await run_on(self._loop, coroutine)

    @asynccontextmanager
    async def enter(self, manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        value = await self.run(manager.__aenter__())
        try:
            yield value
        finally:
            await self.run(manager.__aexit__(None, None, None))

    def main_loop_turns(self) -> bool:
        return time.monotonic() - self._last_beat < STUCK_SECONDS

    def _beat(self) -> None:
        self._last_beat = time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(STUCK_SECONDS / 30, self._beat)


async def run_on(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))
