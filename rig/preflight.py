"""Whether this host can run the guest."""

import os
import platform
import shutil

import psutil

from isolcpuset.errors import Error
from rig.cache import cache_dir
from rig.image import sbin_environment
from rig.qemu import KVM_SETTING, QEMU, uses_kvm

PROGRAMS = (QEMU, "mmdebstrap", "mke2fs", "fakeroot", "openssl", "setpriv")
MEMORY_GIB = 4
DISK_GIB = 6


def guests_that_fit() -> int:
    """In this machine's memory, each with its control plane."""
    return psutil.virtual_memory().total // (MEMORY_GIB << 30)


def check_host() -> None:
    missing = []
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        missing.append("Linux on x86-64")
    path = sbin_environment()["PATH"]
    missing += [program for program in PROGRAMS if not shutil.which(program, path=path)]
    if uses_kvm(os.environ) and not os.access("/dev/kvm", os.R_OK | os.W_OK):
        missing.append(f"access to /dev/kvm, which {KVM_SETTING}=1 asks for")
    if not guests_that_fit():
        missing.append(f"{MEMORY_GIB} GiB of memory")
    cache = cache_dir()
    built = any(cache.glob("system-*/.complete"))
    if not built and shutil.disk_usage(cache).free < DISK_GIB * 2**30:
        missing.append(f"{DISK_GIB} GiB free in {cache}")
    if missing:
        raise Error(
            f"the guest needs what this host lacks: {', '.join(missing)}",
            hint="`make guest-packages` installs the programs on Debian and Ubuntu; "
            "`.venv/bin/isolcpuset simulate` shows placement without any of this",
        )
