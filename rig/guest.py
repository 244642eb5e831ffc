"""A disposable machine with a real kernel, on which cpusets and IRQs may be changed."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from isolcpuset.errors import InputError
from isolcpuset.topology.cpuset import CpuSet
from rig import grub, qemu
from rig.control_plane import NODE_ADDRESS, ControlPlane, free_ports
from rig.debian import BOOKWORM, FORKY
from rig.kernel import initrd, kernel_image
from rig.overlay import WORKLOAD_ARCHIVE, overlay_archive
from rig.process import Child, say, wait_for
from rig.shell import GuestCrashed, Shell

__all__ = ["CURRENT", "ISOLCPUS", "KINDS", "KUBECONFIG", "NODE", "Guest", "GuestCrashed"]

CURRENT = "nri"
# Debian suite, kernel series, and arguments.
KINDS = {
    "v2": (BOOKWORM, "6.12.*", ()),
    "v2-6.1": (BOOKWORM, "6.1.*", ()),
    "v1": (BOOKWORM, "6.1.*", ("systemd.unified_cgroup_hierarchy=0",)),
    CURRENT: (FORKY, "*", ("intel_iommu=on", "iommu=pt")),
}
ISOLCPUS = "managed_irq,domain,2-3,6-7"
NODE = "node1"
KUBECONFIG = "/etc/kubernetes/kubeconfig"
BOOT_ATTEMPTS = 3

_KERNEL_ARGS = (
    "console=ttyS0 quiet panic=-1 oops=panic hugepagesz=2M hugepages=64",
    # These only save emulated time.
    "mitigations=off nokaslr cryptomgr.notests no_timer_check init_on_alloc=0 audit=0 apparmor=0",
    "norandmaps numa_balancing=disable udev.children_max=2 selinux=0 i8042.nokbd i8042.noaux",
    "modprobe.blacklist=ahci,iTCO_wdt,lpc_ich,i2c_i801,psmouse,pcspkr,evdev,button,qemu_fw_cfg",
)
_KUBELET_PEM = "/etc/kubernetes/kubelet.pem"
_API_NIC = "/sys/bus/pci/devices/0000:43:00.0/virtio*/net/*"


class Guest(Shell):
    """Boots on entry, until systemd has started its units. Every change is discarded on exit.

    `isolcpus` is the kernel argument's value, or empty for none. `api_port` is a loopback port
    of the host, the only thing outside itself that the guest can reach. A `bare` guest has the
    package but not its unit, and can `reboot`. Further disks hold `images`: each is an archive,
    or what builds one. With `own_grub` it boots from a disk at /boot, as `update-grub` says.
    """

    def __init__(
        self,
        kind: str = "v2",
        *,
        isolcpus: str = ISOLCPUS,
        kernel_args: Sequence[str] = (),
        daemon: bool = True,
        api_port: int | None = None,
        bare: bool = False,
        images: Sequence[Path | Callable[[], Path]] = (),
        own_grub: bool = False,
    ) -> None:
        if kind not in KINDS:
            raise InputError(f"no guest is of kind {kind!r}", hint=f"choose from {list(KINDS)}")
        self.kind, self.daemon, self.api_port = kind, daemon and not bare, api_port
        self._bare, self._own_grub = bare, own_grub
        self._images = [each() if callable(each) else each for each in images]
        self.suite, self._series, kind_args = KINDS[kind]
        isolation = [f"isolcpus={isolcpus}"] if isolcpus else []
        self._cmdline = " ".join([*_KERNEL_ARGS, *kind_args, *isolation, *kernel_args])
        self.isolated = CpuSet.parse(",".join(p for p in isolcpus.split(",") if p[:1].isdigit()))
        self._qemu: Child | None = None

    def __enter__(self) -> Guest:
        self.folder = Path(tempfile.mkdtemp(prefix="isolcpuset-guest-"))
        try:
            overlay = overlay_archive(self.suite, daemon=self.daemon, unit=not self._bare)
            (self.folder / "initrd").write_bytes(initrd(self.suite, self._series, overlay))
            self._boot_with_retries()
            if self._own_grub:
                self.run(f"{grub.MOUNT}; {grub.INSTALL}")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        if self._qemu:
            self._qemu.kill()
        shutil.rmtree(self.folder)

    @property
    def alive(self) -> bool:
        return self._qemu is not None and self._qemu.alive

    def check_alive(self) -> None:
        if not self.alive:
            raise self._crashed("QEMU ended")

    def start_kubelet(self, plane: ControlPlane | None = None) -> None:
        """Start containerd and the kubelet. With no control plane it runs static pods only."""
        # Granted CPUs come on top of requests.cpu, so only the jail is allocatable.
        flags = [f"--system-reserved=cpu={len(self.isolated)}"]
        if plane:
            self.put(KUBECONFIG, plane.guest_kubeconfig(), mode=0o600)
            # The control plane's one certificate serves the kubelet too, and admits the API server.
            pem = b"".join((plane.folder / name).read_bytes() for name in ("tls.crt", "tls.key"))
            self.put(_KUBELET_PEM, pem, mode=0o600)
            flags += [f"--kubeconfig={KUBECONFIG}", "--enable-server", "--address=0.0.0.0"]
            files = ("tls-cert-file", "tls-private-key-file", "client-ca-file")
            flags += [f"--{name}={_KUBELET_PEM}" for name in files]
            plane.tunnel.port = self._kubelet_port
        self.run(
            f"""
            cat >/etc/kubernetes/kubelet.env
            nic=$(basename {_API_NIC})
            for link in /sys/class/net/en*; do echo link set ${{link##*/}} up; done | ip -batch -
            ip address replace {NODE_ADDRESS}/24 dev $nic
            ip route replace default via 10.0.2.2
            systemctl start containerd
            ctr -n k8s.io images import /{WORKLOAD_ARCHIVE} &
            systemctl restart kubelet || {{ journalctl -o cat -n 20 -u kubelet; exit 1; }}
            wait $!
            """,
            stdin=f"KUBELET_FLAGS={' '.join(flags)}\n".encode(),
            timeout=600,
        )

    def _boot_with_retries(self) -> None:
        # Multi-threaded emulation can panic a kernel that is patching its own code: "Oops: int3".
        for _ in range(BOOT_ATTEMPTS - 1):
            try:
                return self._boot()
            except GuestCrashed as crash:
                say(f"Booting again: {crash}")
        return self._boot()

    def _boot(self) -> None:
        if self._qemu:
            self._qemu.kill()
        port = self.folder / "shell"
        port.unlink(missing_ok=True)
        image = kernel_image(self.suite, self._series)
        kernel = qemu.Kernel(image, self.folder / "initrd", self._cmdline)
        [self._kubelet_port] = free_ports(1)
        argv = qemu.command(
            self.folder,
            suite=self.suite,
            boot=grub.boot_disk(self.folder, self.suite, kernel) if self._own_grub else kernel,
            api_port=self.api_port,
            kubelet_port=self._kubelet_port,
            reboots=self._bare,
            images=self._images,
        )
        self._qemu = emulator = Child(*argv, log=self.folder / "qemu.log")

        def listening() -> bool:
            emulator.check()
            return port.exists() and (self.folder / "console.log").exists()

        wait_for(listening, "QEMU to start", timeout=60)
        # QEMU holds this back until the guest opens the port.
        self.run("systemctl is-system-running --wait; udevadm settle", timeout=360, check=False)
