"""The guest's slowest layer: Debian 12 with two kernels, as a tar archive."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from rig import DATA
from rig.cache import cached
from rig.process import run, say

PACKAGES = (
    *("systemd", "systemd-sysv", "udev", "dbus", "kmod", "procps", "iproute2", "iptables"),
    *("pciutils", "busybox-static", "zstd", "rt-tests", "hwloc-nox", "irqbalance"),
    *("python3", "python3-venv", "python3-systemd", "python3-pyudev"),
    *("containerd", "runc", "containernetworking-plugins"),
    *("initramfs-tools", "linux-image-amd64", "linux-image-6.12-amd64"),
    *("librte-net-null23", "librte-net-ring23", "librte-mempool-ring23"),
    *("libjansson4", "libpcap0.8", "libelf1"),
)
_UNUSED_DRIVERS = ("gpu", "media", "net/wireless", "infiniband", "staging", "iio", "scsi", "usb")
EXCLUDED = (
    *(f"/usr/share/{name}/*" for name in ("doc", "locale", "man")),
    *(f"*/modules/*/kernel/drivers/{name}/*" for name in _UNUSED_DRIVERS),
    "*/modules/*/kernel/sound/*",
)


def debian_archive() -> Path:
    recipe = (PACKAGES, EXCLUDED, (DATA / "add-testpmd.sh").read_text())
    return cached("debian", recipe, _bootstrap) / "root.tar"


def _bootstrap(folder: Path) -> None:
    say(f"Building a Debian 12 guest with mmdebstrap in {folder} (about 3 minutes, once)")
    archive = folder / "root.tar"
    archive.touch()  # so that it is ours even when root fills it
    hook = shlex.quote((DATA / "add-testpmd.sh").read_text())
    run(
        *mmdebstrap(),
        f"--include={','.join(PACKAGES)}",
        *(f"--dpkgopt=path-exclude={pattern}" for pattern in EXCLUDED),
        f'--customize-hook=sh -c {hook} hook "$1"',
        # Without a mirror argument mmdebstrap adds the security suite, which carries 6.12.
        "bookworm",
        archive,
        hint="mmdebstrap needs Debian's mirror, and either sudo or user namespaces",
    )


def mmdebstrap() -> list[str]:
    """The start of a command line that builds a minimal system, as whatever user we are."""
    # INITRD=No: the rig makes its own, which boots faster.
    command = ["env", "INITRD=No", "mmdebstrap", "--variant=apt", "--architectures=amd64"]
    command += ["--skip=chroot/mount", "--dpkgopt=force-unsafe-io"]
    if os.geteuid() == 0:
        return [*command, "--mode=root"]
    if shutil.which("sudo") and not _can_unshare():
        say("mmdebstrap needs root here: running it through sudo")
        return ["sudo", "--preserve-env=http_proxy,https_proxy,no_proxy", *command, "--mode=root"]
    return [*command, "--mode=unshare"]


def _can_unshare() -> bool:
    trial = ["unshare", "--map-auto", "--map-root-user", "--mount", "true"]
    return subprocess.run(trial, capture_output=True).returncode == 0
