"""The places that labels go to. Each can also say what it was last given."""

import json
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Protocol

from isolcpuset.errors import Error, InputError
from isolcpuset.files import write_atomically
from isolcpuset.parsing.reader import read_text
from isolcpuset.topology.document import load, to_document
from isolcpuset.topology.labels import as_lines, decode, is_labelled, reuse
from isolcpuset.topology.model import Topology

log = logging.getLogger(__name__)

FILE_NAME = "isolcpuset"
MAX_BYTES = 65536  # NFD ignores a larger file whole


class Outlet(Protocol):
    def recover(self) -> Topology | None:
        """None if nothing readable was left. Raises Error if a later try may find something."""

    def publish(self, labels: Mapping[str, str]) -> None: ...


@dataclass(frozen=True)
class FeaturesFile:
    """In NFD's features.d. NFD drops the labels after `lifetime`, unless the file is rewritten."""

    path: Path
    lifetime: timedelta

    def recover(self) -> Topology | None:
        try:
            return leftovers(self._published(), place=str(self.path))
        except InputError as error:
            log.warning("ignoring the last labels: %s", error.message)
            return None

    def publish(self, labels: Mapping[str, str]) -> None:
        expiry = datetime.now(timezone.utc) + self.lifetime
        with suppress(InputError):  # `recover` has reported an unreadable file
            labels = reuse(self._published(), labels)
        data = f"# +expiry-time={expiry:%Y-%m-%dT%H:%M:%SZ}\n{as_lines(labels)}\n".encode()
        if len(data) > MAX_BYTES:
            raise Error(
                f"the labels take {len(data)} bytes, and NFD reads at most {MAX_BYTES}",
                hint="publish them with --node-feature or --label-node",
            )
        hint = "name NFD's features.d folder, and run as a user who may write there"
        write_atomically(self.path, data, hint=hint)

    def _published(self) -> dict[str, str]:
        """What was last written, expired or not."""
        text = read_text(self.path, limit=MAX_BYTES) if os.path.isfile(self.path) else ""
        return dict(line.partition("=")[::2] for line in text.splitlines() if line[:1] != "#")


@dataclass(frozen=True)
class LastSeenFile:
    path: Path

    def recover(self) -> Topology | None:
        try:
            return load(self.path) if os.path.exists(self.path) else None
        except InputError as error:  # we write it whole, so it is somebody else's
            raise InputError(
                f"--last-seen: {error.message}", hint="name a new file, or remove this one"
            ) from error

    def publish(self, labels: Mapping[str, str]) -> None:
        text = json.dumps(to_document(decode(labels))) + "\n"
        write_atomically(self.path, text.encode(), hint="give --last-seen a writable folder")


def leftovers(labels: Mapping[str, str], *, place: str) -> Topology | None:
    try:
        return decode(labels) if is_labelled(labels) else None
    except InputError as error:
        log.warning("ignoring the last labels: %s: %s", place, error.message)
        return None
