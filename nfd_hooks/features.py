"""Publish labels through a file in NFD's features.d."""

import os
import tempfile
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path

from isolcpuset.errors import Error
from isolcpuset.topology.labels import as_lines

FILE_NAME = "isolcpuset"
MAX_BYTES = 65536  # NFD ignores a larger file whole


def write_features(folder: Path, labels: Mapping[str, str], *, expiry: datetime) -> None:
    """Replace the file in one step. NFD drops the labels at `expiry`, unless it is rewritten."""
    stamp = expiry.astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    data = f"# +expiry-time={stamp}\n{as_lines(labels)}\n".encode()
    if len(data) > MAX_BYTES:
        raise Error(
            f"the labels take {len(data)} bytes, and NFD reads at most {MAX_BYTES}",
            hint="publish them with --label-node",
        )
    try:
        _replace(folder / FILE_NAME, data)
    except OSError as error:
        raise Error(
            f"cannot write {folder / FILE_NAME}: {error.strerror}",
            hint="name NFD's features.d folder, and run as a user who may write there",
        ) from error


def _replace(path: Path, data: bytes) -> None:
    # NFD skips dot files, so it never reads the draft.
    descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, 0o644)  # nfd-worker is not root
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
