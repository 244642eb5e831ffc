"""The guest's cached disks: the system, and the product's Python dependencies."""

import configparser
import os
import shutil
import sys
from pathlib import Path

from rig import CHECKOUT, DATA
from rig.cache import cached
from rig.debian import debian_archive
from rig.process import run, say
from rig.tools import tool

GUEST_PYTHON = "3.11"
SITE_PACKAGES = f"usr/local/lib/python{GUEST_PYTHON}/dist-packages"
_PLATFORMS = ("manylinux2014", "manylinux_2_27", "manylinux_2_28", "manylinux_2_34")


def system_disk() -> Path:
    script, archive = DATA / "make-disk.sh", debian_archive()
    programs = [tool("kubelet"), tool("grpcurl")]

    def build(folder: Path) -> None:
        say("Writing the guest's disk")
        run("fakeroot", "sh", script, archive, folder, *programs, env=sbin_environment())

    return cached("system", (script.read_text(), archive, programs), build) / "root.img"


def system_tree() -> Path:
    """The system disk's files, unpacked on the host."""
    return system_disk().with_name("tree")


def dependencies_disk() -> Path:
    requirements = setup_cfg()["options"]["install_requires"].strip().splitlines()

    def build(folder: Path) -> None:
        say("Installing the Python dependencies for the guest")
        tree = folder / "tree"
        run(
            *(sys.executable, "-m", "pip", "install", "--no-compile", "--only-binary=:all:"),
            *(f"--platform={platform}_x86_64" for platform in _PLATFORMS),
            *(f"--python-version={GUEST_PYTHON}", f"--target={tree}", *requirements),
            hint="check that PyPI can be reached, and that each requirement has a wheel",
        )
        compile_for_guest(tree, "unchecked-hash")
        options = ["-q", "-t", "ext4", "-O", "^has_journal", "-d", tree]
        run("fakeroot", "mke2fs", *options, folder / "python.img", "1G", env=sbin_environment())
        shutil.rmtree(tree)

    return cached("python", (requirements, GUEST_PYTHON, _PLATFORMS), build) / "python.img"


def compile_for_guest(folder: Path, invalidation: str) -> None:
    """Write .pyc files with the guest's own interpreter, run on the host by its own loader."""
    usr = system_tree() / "usr"
    libraries = usr / "lib/x86_64-linux-gnu"
    run(
        *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries),
        *(usr / f"bin/python{GUEST_PYTHON}", "-SB", "-m", "compileall", "-q", "-x", "/tests/"),
        *(f"--invalidation-mode={invalidation}", "-d", f"/{SITE_PACKAGES}", folder),
        env={"PYTHONHOME": str(usr), "PATH": os.environ["PATH"]},
    )


def setup_cfg() -> configparser.ConfigParser:
    parser = configparser.ConfigParser()
    parser.read(CHECKOUT / "setup.cfg")
    return parser


def sbin_environment() -> dict[str, str]:
    """Debian leaves mke2fs off an ordinary user's PATH."""
    return {**os.environ, "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
