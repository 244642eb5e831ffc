"""The places that labels go to. Each can also say what it was last given."""

import json
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Protocol

from isolcpuset.errors import InputError
from isolcpuset.topology.document import load, to_document
from isolcpuset.topology.labels import decode, is_labelled
from isolcpuset.topology.model import Topology
from nfd_hooks.atomic import replace_file
from nfd_hooks.features import FILE_NAME, read_features, write_features

log = logging.getLogger(__name__)


class Outlet(Protocol):
    def recover(self) -> Topology | None:
        """None if nothing readable was left. Raises Error if a later try may find something."""

    def publish(self, labels: Mapping[str, str]) -> None: ...


@dataclass(frozen=True)
class FeaturesFile:
    folder: Path
    lifetime: timedelta

    def recover(self) -> Topology | None:
        try:
            return leftovers(read_features(self.folder), place=str(self.folder / FILE_NAME))
        except InputError as error:
            log.warning("ignoring the last labels: %s", error.message)
            return None

    def publish(self, labels: Mapping[str, str]) -> None:
        write_features(self.folder, labels, expiry=datetime.now(timezone.utc) + self.lifetime)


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
        replace_file(self.path, text.encode(), hint="give --last-seen a writable folder")


def leftovers(labels: Mapping[str, str], *, place: str) -> Topology | None:
    try:
        return decode(labels) if is_labelled(labels) else None
    except InputError as error:
        log.warning("ignoring the last labels: %s: %s", place, error.message)
        return None
