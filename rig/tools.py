"""Kubernetes, Helm, etcd and grpcurl from conda-forge, and promtool from apt."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from isolcpuset.errors import Error
from rig import DATA
from rig.cache import cache_dir, cached
from rig.process import run, say

PACKAGES = (
    "kubernetes-client==1.34.3",
    "kubernetes-node==1.34.3",
    "kubernetes-server==1.34.3",
    "kubernetes-helm>=4,<5",
    "etcd",
    "grpcurl",
)
_HINT = "check that conda-forge can be reached, then try again"


def tool(name: str) -> Path:
    """A program such as `kubectl`, `kube-scheduler` or `grpcurl`, installed on first use."""
    return cached("tools", PACKAGES, _install) / "env" / "bin" / name


def promtool() -> Path:
    """Unpacked and not installed, since its package may start a server."""
    return Path(shutil.which("promtool") or cached("promtool", (), _unpack) / "usr/bin/promtool")


def _unpack(folder: Path) -> None:
    say(f"Unpacking promtool from apt into {folder}")
    hint = "put promtool on PATH"
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "partial").mkdir()
        own = ("-o", f"Dir::State::Lists={scratch}", "-o", f"Dir::Cache={scratch}")  # so no root
        run("apt-get", *own, "update", hint=hint)
        package = run("apt-cache", *own, "pkgnames", "promtool").strip() or "prometheus"
        run("env", f"--chdir={scratch}", "apt-get", *own, "download", package, hint=hint)
        run("dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), folder)


def _install(folder: Path) -> None:
    say(f"Installing {', '.join(PACKAGES)} from conda-forge into {folder}")
    prefix, downloads = folder / "env", cache_dir() / "downloads"
    if shutil.which("micromamba"):
        options = ["--yes", "--override-channels", "--channel", "conda-forge"]
        run("micromamba", "create", *options, "--prefix", prefix, *PACKAGES, hint=_HINT)
        return
    # py-rattler can crash at interpreter exit, so its word is believed and not its status.
    script = DATA / "conda_install.py"
    result = subprocess.run(
        [sys.executable, script, prefix, downloads, *PACKAGES], capture_output=True, text=True
    )
    if "installed" not in result.stdout.split():
        raise Error(f"py-rattler could not install the tools: {result.stderr[-2000:]}", hint=_HINT)
