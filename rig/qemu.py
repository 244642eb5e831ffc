"""The emulated machine: 2 sockets of 2 cores of 2 threads, each with a PCIe tree of its own."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from isolcpuset.errors import InputError
from rig.cache import cached
from rig.control_plane import GUEST_ADDRESS, GUEST_PORT, KUBELET_PORT, NODE_ADDRESS
from rig.debian import FORKY, MIRROR_HINT, mmdebstrap, on_own_libraries
from rig.image import dependencies_disk, system_disk, system_tree
from rig.process import run, say

QEMU = "qemu-system-x86_64"
CPUS = 8
IMAGE_DISKS = "/dev/vd?"  # unless it boots from a disk
KVM_SETTING = "ISOLCPUSET_KVM"
_QEMU_SUITE = "trixie"


@dataclass(frozen=True)
class Kernel:
    image: Path
    initrd: Path
    cmdline: str


def command(
    folder: Path,
    *,
    suite: str,
    boot: Kernel | Path,
    api_port: int | None,
    kubelet_port: int,
    reboots: bool = False,
    images: Sequence[Path] = (),
) -> list[str]:
    """QEMU's command line, which boots a kernel or a disk.

    It adds `shell` and `console.log` to `folder`.
    """
    assignable = suite == FORKY
    has_iommu = assignable or isinstance(boot, Path)  # whether it is used is then up to the disk
    options = [
        ("-machine", "q35"),
        *([("-device", "intel-iommu,intremap=on")] if has_iommu else []),  # before other devices
        *processor(os.environ),
        ("-smp", f"{CPUS},sockets=2,cores=2,threads=2"),
        ("-m", "3G,maxmem=16G"),  # the rest is address space for the mapped disks
        ("-display", "none"),
        ("-serial", f"file:{folder}/console.log"),
        ("-device", "virtio-rng-pci,bus=pcie.0"),
        ("-device", "virtio-serial-pci,bus=pcie.0"),
        ("-chardev", f"socket,id=shell,path={_escaped(folder)}/shell,server=on,wait=off"),
        ("-device", "virtserialport,chardev=shell,name=rig.shell"),
    ]
    options += _mapped_disk("root", system_disk(suite))
    options += _mapped_disk("python", dependencies_disk(suite))
    for number, image in enumerate(images):
        options += [
            ("-drive", f"file={_escaped(image)},format=raw,if=none,id=image{number},snapshot=on"),
            ("-device", f"virtio-blk-pci,drive=image{number},bus=pcie.0"),
        ]
    options += _boot(boot)
    forward = _forward(suite, api_port, kubelet_port) if api_port else ""
    options += _numa_node(0, forward) + _numa_node(1, "") + (_sriov_nic() if assignable else [])
    ending = [] if reboots else ["-no-reboot"]  # by which a panic shows as QEMU's end
    program = _newer_qemu() if assignable else [QEMU]
    return [*program, "-nodefaults", *ending, *(word for option in options for word in option)]


def uses_kvm(environment: Mapping[str, str]) -> bool:
    value = environment.get(KVM_SETTING) or "0"
    if value not in ("0", "1"):
        raise InputError(f"{KVM_SETTING} is {value!r}", hint="set it to 1 for KVM, or else to 0")
    return value == "1"


def processor(environment: Mapping[str, str]) -> list[tuple[str, str]]:
    """Software emulation, unless the user has asked for KVM."""
    # With an AMD vendor the guest sees no SMT siblings, and KVM would pass on the host's.
    model = ("-cpu", "Nehalem,vendor=GenuineIntel")
    return [("-accel", "kvm" if uses_kvm(environment) else "tcg,thread=multi"), model]


def _boot(source: Kernel | Path) -> list[tuple[str, str]]:
    if isinstance(source, Kernel):
        files = [("-kernel", str(source.image)), ("-initrd", str(source.initrd))]
        return [*files, ("-append", source.cmdline)]
    return [
        ("-drive", f"file={_escaped(source)},format=raw,if=none,id=boot,cache=unsafe"),
        ("-device", "virtio-blk-pci,drive=boot,bus=pcie.0,bootindex=0"),
    ]


def _mapped_disk(name: str, file: Path) -> list[tuple[str, str]]:
    """A private copy of the file, as persistent memory.

    A join to another NUMA node migrates the page cache that the process maps, libraries too, and
    the emulator would translate all their code anew. Files mapped from here (DAX) stay in place.
    """
    backing = f"mem-path={_escaped(file)},size={file.stat().st_size},share=off,reserve=off"
    return [
        ("-object", f"memory-backend-file,id={name},{backing}"),
        ("-device", f"virtio-pmem-pci,memdev={name},bus=pcie.0"),
    ]


def _numa_node(n: int, forward: str) -> list[tuple[str, str]]:
    """root port -> top switch -> {virtio NIC, leaf switch -> {e1000e NIC, SR-IOV NVMe}}"""
    devices = [
        f"pxb-pcie,id=host{n},bus=pcie.0,bus_nr={64 + 64 * n},numa_node={n}",
        f"pcie-root-port,id=rp{n},bus=host{n},chassis={n + 1},slot=0,addr=0",
    ]
    for slot, switch, parent in ((1, f"top{n}", f"rp{n}"), (3, f"leaf{n}", f"top{n}b")):
        devices.append(f"x3130-upstream,id={switch},bus={parent}")
        devices += [
            f"xio3130-downstream,id={switch}{port},bus={switch},addr={address},"
            f"chassis={n + 1},slot={slot + address}"
            for address, port in enumerate("ab")
        ]
    devices += [
        f"virtio-net-pci,bus=top{n}a,netdev=net{n},romfile=,mac=52:54:00:00:0{n}:01",
        f"e1000e,bus=leaf{n}a,netdev=spare{n},romfile=,mac=52:54:00:00:0{n}:02",
        f"nvme-subsys,id=subsys{n}",
        f"nvme,bus=leaf{n}b,serial=rig{n},subsys=subsys{n},sriov_max_vfs=4,sriov_vq_flexible=8,"
        "sriov_vi_flexible=4,max_ioqpairs=16,msix_qsize=13",
    ]
    return [
        # With IPv6, router advertisements would give every NIC a default route.
        ("-netdev", f"user,restrict=on,ipv6=off,id=net{n}{forward}"),
        ("-netdev", f"user,restrict=on,ipv6=off,id=spare{n}"),
        ("-object", f"memory-backend-ram,id=mem{n},size=1536M"),
        ("-numa", f"node,nodeid={n},memdev=mem{n},cpus={4 * n}-{4 * n + 3}"),
        *(("-device", device) for device in devices),
    ]


def _sriov_nic() -> list[tuple[str, str]]:
    """On a root port of its own: QEMU's switches lack ACS, so all below one share an IOMMU group.

    QEMU answers pings to 10.0.9.2 on its wire.
    """
    return [
        ("-netdev", "user,restrict=on,ipv6=off,net=10.0.9.0/24,id=sriov"),
        ("-device", "pcie-root-port,id=sriov,bus=host1,chassis=9,slot=0,addr=1"),
        ("-device", "igb,bus=sriov,netdev=sriov,romfile=,mac=52:54:00:00:01:03"),
    ]


def _newer_qemu() -> list[str]:
    """igb came with QEMU 8.0, which Debian 12 lacks. This one is unpacked, and not installed."""

    def unpack(folder: Path) -> None:
        say(f"Unpacking QEMU of Debian {_QEMU_SUITE} into {folder}")
        archive = folder / "root.tar"
        archive.touch()  # so that it is ours even when root fills it
        extract = mmdebstrap("extract")
        run(*extract, "--include=qemu-system-x86", _QEMU_SUITE, archive, hint=MIRROR_HINT)
        run("tar", "-xf", archive, "-C", folder, "./usr")
        archive.unlink()

    tree = cached("qemu", _QEMU_SUITE, unpack)
    firmware = (word for name in ("qemu", "seabios") for word in ("-L", f"{tree}/usr/share/{name}"))
    modules = f"QEMU_MODULE_DIR={tree}/usr/lib/x86_64-linux-gnu/qemu"
    return ["env", modules, *on_own_libraries(tree, QEMU), *firmware]


def _forward(suite: str, api_port: int, kubelet_port: int) -> str:
    # The cmd: form opens a connection for each client; the tcp: form allows only one in all.
    busybox = _escaped(shlex.quote(str(system_tree(suite) / "usr/bin/busybox")))
    return (
        f",guestfwd=tcp:{GUEST_ADDRESS}:{GUEST_PORT}-cmd:{busybox} nc 127.0.0.1 {api_port}"
        f",hostfwd=tcp:127.0.0.1:{kubelet_port}-{NODE_ADDRESS}:{KUBELET_PORT}"
    )


def _escaped(value: object) -> str:
    return str(value).replace(",", ",,")
