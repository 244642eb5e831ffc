"""Work of unknown length that may not hold an event loop for more than a slice."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")

SLICE_SECONDS = 0.01  # for a call that can stop after any of its steps
BLOCK_SECONDS = 1.5 * SLICE_SECONDS


class WorkerThread:
    """Runs one call at a time. What a call uses is its own until it returns.

    Whoever shares that awaits `idle` first, and again after every other `await`.
    """

    def __init__(self, name: str, *, block: float = BLOCK_SECONDS) -> None:
        self._executor, self._block = ThreadPoolExecutor(1, name), block
        self._idle = asyncio.Event()
        self._idle.set()
        self._busy_since = math.inf

    def busy_for(self) -> float:
        """Seconds, or 0. Any thread may ask."""
        return max(time.monotonic() - self._busy_since, 0)

    @property
    def busy(self) -> bool:
        return not self._idle.is_set()

    async def idle(self) -> None:
        while self.busy:
            await self._idle.wait()

    async def pause(self) -> None:
        """Let the loop's other tasks run."""
        await asyncio.sleep(0)
        await self.idle()

    async def run(self, call: Callable[[], T]) -> T:
        """The loop first blocks on it: most calls end soon, and then never contend for the GIL."""
        await self.idle()
        future = self._executor.submit(call)
        if not wait([future], self._block).done:
            self._idle.clear()
            self._busy_since = time.monotonic()
            try:
                await asyncio.wrap_future(future)
            finally:
                wait([future])  # a thread cannot be cancelled
                self._busy_since = math.inf
                self._idle.set()
        return future.result()
