"""Downloads and images, kept outside the checkout under the hash of their recipe."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from isolcpuset.errors import Error


def cache_dir() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("ISOLCPUSET_CACHE") or caches / "isolcpuset").resolve()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(
            f"cannot make the cache {path}: {error.strerror}",
            hint="set ISOLCPUSET_CACHE to a folder that you can write",
        ) from error
    return path


def cached(name: str, recipe: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills, once for each distinct `repr(recipe)`.

    It is built in place, since conda prefixes cannot move. A seal is written last: a folder
    without one was interrupted, and is built again.
    """
    folder = cache_dir() / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    seal = folder / ".complete"
    with (cache_dir() / f"{name}.lock").open("w") as lock:
        if not seal.exists():
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not seal.exists():
            if folder.exists():
                shutil.rmtree(folder)
            folder.mkdir()
            build(folder)
            seal.touch()
    return folder
