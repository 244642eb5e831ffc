"""An earlier release, from git's history: its source and its image."""

import sys
import tempfile
from pathlib import Path

from rig import CHECKOUT
from rig.cache import cached
from rig.container import build_image
from rig.process import run

FIRST = "b55e391"


def source_of(release: str) -> Path:
    def unpack(folder: Path) -> None:
        with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
            hint = f"the release {release} comes from git's history, which this checkout lacks"
            run("git", "-C", CHECKOUT, "archive", f"--output={archive.name}", release, hint=hint)
            run("tar", "-xf", archive.name, "-C", folder)

    return cached("release-source", release, unpack)


def first_image() -> Path:
    """Its tag is FIRST."""
    source, name = source_of(FIRST), "image.tar"
    return cached("release-image", FIRST, lambda f: build_image(source, FIRST, f / name)) / name


def wheel_of(source: Path, folder: Path) -> Path:
    run(sys.executable, "-m", "build", f"--outdir={folder}", source)
    [wheel] = folder.glob("*.whl")
    return wheel
