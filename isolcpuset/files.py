"""Writing files."""

import os
import tempfile
from pathlib import Path

from isolcpuset.errors import Error, InputError


def write_atomically(
    path: Path, data: bytes, *, hint: str = "make that folder writable, with room"
) -> None:
    """Readers see the old content or the new, never a part."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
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
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}", hint=hint) from error


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    try:
        return tempfile.TemporaryDirectory(prefix="isolcpuset-")
    except OSError as error:
        hint = "set TMPDIR to a folder that can be written"
        raise Error(f"cannot make a temporary folder: {error.strerror}", hint=hint) from error


def write_whole(path: Path | str, data: bytes) -> None:
    """As `write_output`, but a regular file is replaced whole or not at all."""
    target = Path(os.path.realpath(path))
    if (target.exists() and not target.is_file()) or not target.parent.is_dir():
        write_output(path, data)
        return
    try:
        write_atomically(target, data, hint="check the path, and the room on its disk")
    except Error as error:
        raise InputError(error.message, hint=error.hint) from error


def write_output(path: Path | str, data: bytes) -> None:
    """In place, since the user may have named a link or a pipe."""
    try:
        Path(path).write_bytes(data)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}", hint="check the path") from error
