"""The product's own image: the Containerfile, built by buildah on a base from mmdebstrap."""

import hashlib
import os
import shutil
import ssl
import tempfile
from pathlib import Path

from rig import CHECKOUT
from rig.cache import cache_dir, cached
from rig.debian import BOOKWORM, mmdebstrap
from rig.overlay import PACKAGES
from rig.process import run, say

IMAGE = "localhost/isolcpuset"
TAG = "rig"
_BASE = "localhost/base"
_FILES = ("Containerfile", ".dockerignore", "pyproject.toml", "setup.cfg")


def image_archive() -> Path:
    """Of the checkout. Only the last is kept."""
    sources = [CHECKOUT / name for name in _FILES]
    sources += [path for name in PACKAGES for path in sorted((CHECKOUT / name).rglob("*.*"))]
    sources = [path for path in sources if path.parent.name != "__pycache__"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources if path.is_file()))
    folder = cached(
        "image", digest.hexdigest(), lambda f: build_image(CHECKOUT, TAG, f / "image.tar")
    )
    for other in set(cache_dir().glob("image-*")) - {folder}:
        shutil.rmtree(other, ignore_errors=True)  # another process may be removing it too
    return folder / "image.tar"


def copy_source(folder: Path) -> None:
    """All that the wheel and the image are built from, without what earlier builds have left."""
    for name in PACKAGES:
        shutil.copytree(
            CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in (*_FILES, "README.md"):
        shutil.copy(CHECKOUT / name, folder)


def build_image(source: Path, tag: str, archive: Path, *, base: str | None = None) -> None:
    """Into an uncompressed archive, which an emulated guest imports fastest."""
    root = None if base else cached("base", BOOKWORM, _bootstrap) / "root.tar"
    say("Building the Containerfile with buildah (about 2 minutes)")
    with tempfile.TemporaryDirectory(dir=cache_dir()) as scratch:

        def buildah(*arguments: object) -> str:
            storage = f"--root={scratch}/storage", f"--runroot={scratch}/run"
            # Under chroot isolation no runtime starts, so no cgroup is made on this machine.
            environment = {**os.environ, "BUILDAH_ISOLATION": "chroot"}
            return run("buildah", *storage, "--storage-driver=vfs", *arguments, env=environment)

        try:
            if root:
                container = buildah("from", "scratch").strip()
                buildah("add", container, root, "/")
                buildah("commit", "--rm", container, _BASE)
            options = f"--build-arg=BASE={base or _BASE}", f"--tag={IMAGE}:{tag}"
            buildah("build", *options, *_pip_volumes(Path(scratch)), source)
            buildah("push", f"{IMAGE}:{tag}", f"docker-archive:{archive}:{IMAGE}:{tag}")
        finally:
            buildah("rm", "--all")
            buildah("rmi", "--all", "--force")


def _bootstrap(folder: Path) -> None:
    say(f"Building a Debian 12 base image with mmdebstrap in {folder}")
    archive = folder / "root.tar"
    archive.touch()  # so that it is ours even when root fills it
    run(
        *mmdebstrap(),
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")),
        '--customize-hook=rm -f "$1"/etc/hostname "$1"/etc/resolv.conf',  # they are this machine's
        BOOKWORM,
        archive,
    )


def _pip_volumes(folder: Path) -> list[str]:
    """pip reaches this machine's index, and trusts what it trusts. No image keeps that."""
    index, settings = os.environ.get("PIP_INDEX_URL"), folder / "pip.conf"
    authorities = "/etc/pip-authorities.pem"
    settings.write_text(
        f"[global]\ncert = {authorities}\n" + f"index-url = {index}\n" * bool(index)
    )
    mounts = {settings: "/etc/pip.conf", ssl.get_default_verify_paths().cafile: authorities}
    return [f"--volume={source}:{target}:ro" for source, target in mounts.items()]
