"""A machine's inventory. The fields are those of the topology file; None means unknown."""

from enum import Enum
from typing import Annotated, Literal

from msgspec import Meta, Struct

from isolcpuset.topology.cpuset import CpuSet

# What a node's runtime can hand to a container: everything, all but GPUs, or nothing.
Handover = Literal["true", "no-cdi", "false"]
MAX_REALTIME = 99
Priority = Annotated[int, Meta(ge=0, le=MAX_REALTIME)]  # under SCHED_FIFO; 0 is none
UIO_DRIVERS = ("igb_uio", "uio_pci_generic")  # for privileged pods, which help themselves


class Driver(Enum):
    """How a pod uses a network function."""

    KERNEL = "kernel"
    VFIO = "vfio"
    RDMA = "rdma"


class _Record(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class Cpu(_Record, frozen=True):
    """An online CPU. Equal `core`, `socket` or `l3` values mean the same unit, machine-wide."""

    id: int
    core: int
    socket: int | None = None
    numa: int | None = None
    l3: int | None = None


class NumaNode(_Record, frozen=True):
    """A node of the machine, which may have no CPUs or no memory."""

    id: int
    memory_gib: int | None = None  # rounded up, since MemTotal drifts from boot to boot


class Hugepages(_Record, frozen=True):
    numa: int
    size: str  # a Kubernetes quantity, such as 2Mi
    count: int


class PciDevice(
    _Record, frozen=True, rename={"device_class": "class", "acs_redirect": "acsRedirect"}
):
    address: str
    device_class: str | None = None
    vendor: str | None = None
    numa: int | None = None
    gbps: float | None = None  # of the link above it
    bridges: tuple[str, ...] = ()  # from the root port down
    acs_redirect: bool | None = None  # a port that sends peer traffic up to the root complex
    emulated: bool | None = None  # a hypervisor's switch, whose rates mean nothing


class Gpu(_Record, frozen=True):
    index: int
    address: str | None = None
    minor: int | None = None
    model: str | None = None
    uuid: str | None = None


class FaultyGpu(_Record, frozen=True):
    index: int
    reason: str
    address: str | None = None
    uuid: str | None = None


class NvLink(_Record, frozen=True):
    gpus: tuple[int, int]
    links: int


class Vf(_Record, frozen=True):
    """What is known of a virtual function. Nothing here changes when a pod takes it."""

    address: str
    driver: str | None = None
    iommu_group: int | None = None
    withheld: str | None = None  # why no pod may have it
    rdma: str | None = None


class Nic(_Record, frozen=True):
    """A physical function. Without VFs it goes whole to one group."""

    address: str
    name: str | None = None
    gbps: float | None = None  # line rate
    vfs: tuple[str, ...] = ()
    mac: str | None = None
    link: str | None = None  # up or down
    withheld: str | None = None  # why no pod may have it, or any of its VFs
    driver: str | None = None
    rdma: str | None = None
    iommu_group: int | None = None
    vf_details: tuple[Vf, ...] = ()  # of some or all of `vfs`
    vfs_only: str | None = None  # why no pod may have the function itself, though its VFs are free
    port: str | None = None  # equal on the functions that share a physical port

    def obstacle(self) -> str | None:
        """Why it is not offered."""
        if self.withheld is not None:
            return self.withheld or "it is withheld"
        if self.link == "down":
            return "its link is down"
        if self.gbps or self.name or self.link or self.vfs or is_userspace(self.driver):
            return None
        return "it shows no interface" if self.driver else "it has no driver"

    def offered(self) -> bool:
        """Whether a pod may be given this NIC, or one of `offered_vfs()`."""
        return self.obstacle() is None

    def offered_vfs(self) -> tuple[str, ...]:
        """Where other VFs have a driver, one that names none has none."""
        withheld = {vf.address for vf in self.vf_details if vf.withheld is not None}
        usable = {vf.address for vf in self.vf_details if vf.driver} or set(self.vfs)
        usable -= withheld
        return tuple(vf for vf in self.vfs if vf in usable) if self.offered() else ()

    def uses(self) -> dict[str | None, frozenset[Driver]]:
        """How each VF can be used, and under None the function itself."""
        netdev = bool(self.name) or not self.rdma  # InfiniBand works without IP over it
        uses = dict.fromkeys((None, *self.vfs), frozenset[Driver]())
        uses[None] = _uses(self.driver, netdev and bool(self.name or self.driver), self.rdma)
        for vf in self.vf_details:
            rdma = vf.rdma or (self.rdma if vf.driver == self.driver else None)
            uses[vf.address] = _uses(vf.driver, netdev, rdma) if vf.driver else frozenset()
        return uses


def is_vfio(driver: str | None) -> bool:
    """Vendors' variant drivers are named like mlx5_vfio_pci."""
    return "vfio" in (driver or "")


def is_userspace(driver: str | None) -> bool:
    """Under such a driver the kernel knows nothing of a NIC's link."""
    return is_vfio(driver) or driver in UIO_DRIVERS


def _uses(driver: str | None, netdev: bool, rdma: str | None) -> frozenset[Driver]:
    if is_vfio(driver):
        return frozenset({Driver.VFIO})
    if driver in UIO_DRIVERS:
        return frozenset()
    return frozenset(use for use, has in ((Driver.KERNEL, netdev), (Driver.RDMA, rdma)) if has)


class Topology(_Record, frozen=True, cache_hash=True):  # hashing it visits every CPU
    #: The online ones. Equal `core`, `socket` or `l3` values mean the same unit, machine-wide.
    cpus: tuple[Cpu, ...]
    #: The CPUs that pods may be granted.
    isolated: CpuSet = CpuSet()
    cpu_model: str | None = None
    hugepages: tuple[Hugepages, ...] = ()
    #: GPUs, NICs and accelerators, and each switch's upstream port if it has a rate or is emulated.
    pci: tuple[PciDevice, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    #: AMD's xGMI links too.
    nvlinks: tuple[NvLink, ...] = ()
    nics: tuple[Nic, ...] = ()
    numa_nodes: tuple[NumaNode, ...] = ()  # optional for nodes that `cpus` names
    handover: Handover | None = None  # unknown where no daemon has run
    realtime: Priority = 0  # the highest SCHED_FIFO priority that a group may have
    faulty_gpus: tuple[FaultyGpu, ...] = ()  # none of them is in `gpus`

    def online(self) -> CpuSet:
        return CpuSet(cpu.id for cpu in self.cpus)

    def cores(self) -> tuple[CpuSet, ...]:
        """The threads of each core, ordered by lowest CPU."""
        threads: dict[int, list[int]] = {}
        for cpu in self.cpus:
            threads.setdefault(cpu.core, []).append(cpu.id)
        return tuple(sorted(map(CpuSet, threads.values()), key=min))

    def numa_ids(self) -> tuple[int, ...]:
        """Every NUMA node, with or without CPUs."""
        with_cpus = {cpu.numa for cpu in self.cpus if cpu.numa is not None}
        return tuple(sorted(with_cpus | {node.id for node in self.numa_nodes}))

    def switches(self) -> tuple[str, ...]:
        """The upstream port of each PCIe switch: below a root port, they alternate with its
        downstream ports."""
        return tuple(sorted({port for device in self.pci for port in device.bridges[1:-1:2]}))

    def locality(self, device: PciDevice) -> int | None:
        """A device's NUMA node. If it names none that exists, only a one-node machine can say."""
        nodes = self.numa_ids()
        return device.numa if device.numa in nodes else nodes[0] if len(nodes) == 1 else None
