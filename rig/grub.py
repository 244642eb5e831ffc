"""A disk that boots the guest through Debian's GRUB, and GRUB's programs for the guest to run."""

import os
import shlex
import shutil
import struct
import tarfile
import tempfile
from pathlib import Path

from rig.cache import cached
from rig.debian import MIRROR_HINT, mmdebstrap, on_own_libraries
from rig.image import sbin_environment, system_tree
from rig.process import run, say
from rig.qemu import Kernel

DISK = "boot.img"  # in the guest's folder
# In the guest: after each boot, and after the first.
MOUNT = "mount LABEL=boot /boot"
INSTALL = "tar -xf /boot/grub.tar -C /"

_PACKAGES = ("grub-pc-bin", "grub2-common")
_MODULES = "usr/lib/grub/i386-pc"
_SECTOR = 512
_PARTITION_START, _PARTITION_SECTORS = 2048, 256 * 2048
_PARTITION_TABLE = 446


def boot_disk(folder: Path, suite: str, kernel: Kernel) -> Path:
    """Its first grub.cfg gives the kernel the same line as `update-grub` will."""
    packages, disk = _packages(suite), folder / DISK
    initrd = kernel.image.name.replace("vmlinuz", "initrd.img")
    with tempfile.TemporaryDirectory() as scratch:
        boot = Path(scratch)
        shutil.copytree(packages / _MODULES, boot / "grub/i386-pc")
        shutil.copy(kernel.image, boot)
        shutil.copy(kernel.initrd, boot / initrd)
        (boot / "grub/grub.cfg").write_text(
            f"linux /{kernel.image.name} root=/dev/pmem0 ro {kernel.cmdline}\n"
            f"initrd /{initrd}\nboot\n"
        )
        _archive_programs(boot / "grub.tar", suite, kernel.cmdline)
        disk.write_bytes(_boot_sectors(packages, folder / "core.img"))
        options = ["-qF", "-t", "ext2", "-L", "boot", "-E", f"offset={_PARTITION_START * _SECTOR}"]
        size = f"{_PARTITION_SECTORS * _SECTOR >> 10}k"
        run("fakeroot", "mke2fs", *options, "-d", boot, disk, size, env=sbin_environment())
    os.truncate(disk, (_PARTITION_START + _PARTITION_SECTORS) * _SECTOR)
    return disk


def _packages(suite: str) -> Path:
    """A layer of their own, so that no other guest waits for them."""

    def unpack(folder: Path) -> None:
        say(f"Unpacking GRUB of Debian {suite} into {folder}")
        archive = folder / "root.tar"
        archive.touch()  # so that it is ours even when root fills it
        include = f"--include={','.join(_PACKAGES)}"
        run(*mmdebstrap("extract"), include, suite, archive, hint=MIRROR_HINT)
        (folder / "tree").mkdir()
        merge_usr = r"--transform=s,^\./lib/,./usr/lib/,S"  # which a real install would do
        run("tar", "-xf", archive, "-C", folder / "tree", "--exclude=./dev/*", merge_usr)
        archive.unlink()

    return cached(f"grub-{suite}", _PACKAGES, unpack) / "tree"


def _boot_sectors(packages: Path, core: Path) -> bytes:
    """The MBR, then GRUB's core. As shipped, the MBR looks for it in the very next sector."""
    run(
        *on_own_libraries(packages, "grub-mkimage"),
        *("--format=i386-pc", f"--directory={packages / _MODULES}", "--prefix=(,msdos1)/grub"),
        *(f"--output={core}", "biosdisk", "part_msdos", "ext2"),
    )
    code = (packages / _MODULES / "boot.img").read_bytes()[:_PARTITION_TABLE]
    bootable, linux = 0x80, 0x83
    partition = struct.pack("<B3xB3xII", bootable, linux, _PARTITION_START, _PARTITION_SECTORS)
    return code + partition.ljust(64, b"\0") + b"\x55\xaa" + core.read_bytes()


def _archive_programs(path: Path, suite: str, cmdline: str) -> None:
    """What the system disk lacks of the packages, and the settings that an installer writes."""
    packages, system = _packages(suite), system_tree(suite)
    settings = path.with_name("settings")
    settings.write_text(
        "GRUB_TIMEOUT=0\nGRUB_TERMINAL=console\nGRUB_DISABLE_LINUX_UUID=true\n"
        f"GRUB_CMDLINE_LINUX={shlex.quote(cmdline)}\n"
    )
    with tarfile.open(path, "w") as tar:
        tar.add(settings, "etc/default/grub")
        for folder in ("etc/grub.d", "usr/bin", "usr/lib", "usr/sbin", "usr/share/grub"):
            for file in sorted((packages / folder).rglob("*")):
                name = file.relative_to(packages)
                if not file.is_dir() and not os.path.lexists(system / name):
                    tar.add(file, str(name))
    settings.unlink()
