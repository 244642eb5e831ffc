"""A value read from files that may change under a running server."""

import asyncio
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from isolcpuset.errors import InputError

log = logging.getLogger(__name__)

T = TypeVar("T")
POLL_SECONDS = 0.5


class Reloading(Generic[T]):
    """`value` is the last good one. Only the first load raises."""

    def __init__(self, what: str, load: Callable[[], T], *paths: Path) -> None:
        self._what, self._load, self._paths = what, load, paths
        self._tried = self._seen = self._stamps()
        self.value = load()

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await asyncio.to_thread(self.poll)

    def poll(self) -> None:
        """A change must last for two polls: half of a file can be a valid configuration."""
        before, self._seen = self._seen, self._stamps()
        if self._seen != before or self._seen == self._tried:
            return
        try:
            value = self._load()
        except InputError as error:
            log.error("keeping the last good %s: %s", self._what, error)
        else:
            if self._stamps() != self._seen:
                return
            self.value = value
            log.info("reloaded the %s", self._what)
        self._tried = self._seen

    def _stamps(self) -> list[tuple[int, ...] | None]:
        return [_stamp(path) for path in self._paths]


def _stamp(path: Path) -> tuple[int, ...] | None:
    """Through links, since the kubelet updates a volume by swapping one above the file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
