"""Files that others read at any moment."""

import os
import tempfile
from pathlib import Path

from isolcpuset.errors import Error


def replace_file(path: Path, data: bytes, *, hint: str) -> None:
    try:
        _replace(path, data)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}", hint=hint) from error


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
