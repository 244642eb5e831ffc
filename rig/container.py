"""The product's own image: the Containerfile, built by buildah on a base from mmdebstrap."""

import hashlib
import os
import shlex
import shutil
import ssl
from pathlib import Path

from rig import CHECKOUT
from rig.cache import cache_dir, cached
from rig.debian import mmdebstrap
from rig.overlay import PACKAGES
from rig.process import run, say

IMAGE = "localhost/isolcpuset"
TAG = "rig"
_BASE = "localhost/base"
_FILES = ("Containerfile", ".dockerignore", "pyproject.toml", "setup.cfg")


def image_archive() -> Path:
    """An uncompressed archive, which an emulated guest imports fastest. Only the last is kept."""
    sources = [CHECKOUT / name for name in _FILES]
    sources += [path for name in PACKAGES for path in sorted((CHECKOUT / name).rglob("*.*"))]
    sources = [path for path in sources if path.parent.name != "__pycache__"]
    content = b"".join(path.read_bytes() for path in sources if path.is_file())
    folder = cached("image", hashlib.sha256(content).hexdigest(), _build)
    for other in set(cache_dir().glob("image-*")) - {folder}:
        shutil.rmtree(other, ignore_errors=True)  # another process may be removing it too
    return folder / "image.tar"


def _build(folder: Path) -> None:
    base = cached("base", _pip_settings(), _bootstrap) / "root.tar"
    say("Building the Containerfile with buildah (about 2 minutes)")

    def buildah(*arguments: object) -> str:
        storage = (f"--root={folder}/storage", f"--runroot={folder}/run", "--storage-driver=vfs")
        # Under chroot isolation no runtime starts, so no cgroup is made on this machine.
        environment = {**os.environ, "BUILDAH_ISOLATION": "chroot"}
        return run("buildah", *storage, *arguments, env=environment).strip()

    try:
        container = buildah("from", "scratch")
        buildah("add", container, base, "/")
        buildah("commit", "--rm", container, _BASE)
        buildah("build", f"--build-arg=BASE={_BASE}", f"--tag={IMAGE}:{TAG}", CHECKOUT)
        buildah("push", f"{IMAGE}:{TAG}", f"docker-archive:{folder}/image.tar:{IMAGE}:{TAG}")
    finally:
        buildah("rm", "--all")
        buildah("rmi", "--all", "--force")


def _bootstrap(folder: Path) -> None:
    say(f"Building a Debian 12 base image with mmdebstrap in {folder}")
    archive, settings = folder / "root.tar", folder / "pip.conf"
    archive.touch()  # so that it is ours even when root fills it
    settings.write_text(_pip_settings())
    authorities = shlex.quote(ssl.get_default_verify_paths().cafile)
    run(
        *mmdebstrap(),
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")),
        f"--customize-hook=upload {shlex.quote(str(settings))} /etc/pip.conf",
        f"--customize-hook=upload {authorities} /etc/pip-authorities.pem",
        "bookworm",
        archive,
    )


def _pip_settings() -> str:
    """pip in the image reaches the index that this machine does, and trusts what it trusts."""
    index = os.environ.get("PIP_INDEX_URL")
    return "[global]\ncert = /etc/pip-authorities.pem\n" + (
        f"index-url = {index}\n" if index else ""
    )
