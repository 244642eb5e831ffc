"""Publish labels through a file in NFD's features.d."""

import os
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path

from isolcpuset.errors import Error
from isolcpuset.parsing.reader import read_text
from isolcpuset.topology.labels import as_lines
from nfd_hooks.atomic import replace_file

FILE_NAME = "isolcpuset"
MAX_BYTES = 65536  # NFD ignores a larger file whole


def write_features(folder: Path, labels: Mapping[str, str], *, expiry: datetime) -> None:
    """Replace the file in one step. NFD drops the labels at `expiry`, unless it is rewritten."""
    stamp = expiry.astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    data = f"# +expiry-time={stamp}\n{as_lines(labels)}\n".encode()
    if len(data) > MAX_BYTES:
        raise Error(
            f"the labels take {len(data)} bytes, and NFD reads at most {MAX_BYTES}",
            hint="publish them with --node-feature or --label-node",
        )
    replace_file(
        folder / FILE_NAME,
        data,
        hint="name NFD's features.d folder, and run as a user who may write there",
    )


def read_features(folder: Path) -> dict[str, str]:
    """What was last written, expired or not."""
    path = folder / FILE_NAME
    lines = read_text(path, limit=MAX_BYTES).splitlines() if os.path.isfile(path) else []
    return dict(line.partition("=")[::2] for line in lines if not line.startswith("#"))
