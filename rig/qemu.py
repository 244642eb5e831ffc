"""The emulated machine: 2 sockets of 2 cores of 2 threads, each with a PCIe tree of its own."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from isolcpuset.errors import InputError
from rig.control_plane import GUEST_ADDRESS, GUEST_PORT
from rig.image import dependencies_disk, system_disk, system_tree

QEMU = "qemu-system-x86_64"
CPUS = 8
IMAGE_DISK = "/dev/vda"
KVM_SETTING = "ISOLCPUSET_KVM"


def command(
    folder: Path,
    *,
    kernel: Path,
    cmdline: str,
    api_port: int | None,
    reboots: bool = False,
    image: Path | None = None,
) -> list[str]:
    """QEMU's command line. It reads `initrd` in `folder`, and adds `shell` and `console.log`."""
    options = [
        ("-machine", "q35"),
        *processor(os.environ),
        ("-smp", f"{CPUS},sockets=2,cores=2,threads=2"),
        ("-m", "3G,maxmem=16G"),  # the rest is address space for the mapped disks
        ("-display", "none"),
        ("-kernel", str(kernel)),
        ("-initrd", str(folder / "initrd")),
        ("-append", cmdline),
        ("-serial", f"file:{folder}/console.log"),
        ("-device", "virtio-rng-pci,bus=pcie.0"),
        ("-device", "virtio-serial-pci,bus=pcie.0"),
        ("-chardev", f"socket,id=shell,path={_escaped(folder)}/shell,server=on,wait=off"),
        ("-device", "virtserialport,chardev=shell,name=rig.shell"),
    ]
    options += _mapped_disk("root", system_disk()) + _mapped_disk("python", dependencies_disk())
    if image:
        options += [
            ("-drive", f"file={_escaped(image)},format=raw,if=none,id=image,snapshot=on"),
            ("-device", "virtio-blk-pci,drive=image,bus=pcie.0"),
        ]
    options += _numa_node(0, _forward(api_port) if api_port else "") + _numa_node(1, "")
    ending = [] if reboots else ["-no-reboot"]  # by which a panic shows as QEMU's end
    return [QEMU, "-nodefaults", *ending, *(word for option in options for word in option)]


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


def _forward(port: int) -> str:
    # The cmd: form opens a connection for each client; the tcp: form allows only one in all.
    busybox = _escaped(shlex.quote(str(system_tree() / "usr/bin/busybox")))
    return f",guestfwd=tcp:{GUEST_ADDRESS}:{GUEST_PORT}-cmd:{busybox} nc 127.0.0.1 {port}"


def _escaped(value: object) -> str:
    return str(value).replace(",", ",,")
