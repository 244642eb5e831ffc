"""A machine's inventory. The fields are those of the topology file; None means unknown."""

from msgspec import Struct

from isolcpuset.topology.cpuset import CpuSet


class _Record(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class Cpu(_Record, frozen=True):
    """An online CPU. Equal `core`, `socket` or `l3` values mean the same unit, machine-wide."""

    id: int
    core: int
    socket: int | None = None
    numa: int | None = None
    l3: int | None = None


class Hugepages(_Record, frozen=True):
    numa: int
    size: str  # a Kubernetes quantity, such as 2Mi
    count: int


class PciDevice(_Record, frozen=True, rename={"device_class": "class"}):
    address: str
    device_class: str | None = None
    vendor: str | None = None
    numa: int | None = None
    gbps: float | None = None  # of the link above it
    bridges: tuple[str, ...] = ()  # from the root port down


class Gpu(_Record, frozen=True):
    index: int
    address: str | None = None
    minor: int | None = None
    model: str | None = None
    uuid: str | None = None


class NvLink(_Record, frozen=True):
    gpus: tuple[int, int]
    links: int


class Nic(_Record, frozen=True):
    """A physical function. Without VFs it goes whole to one group."""

    address: str
    name: str | None = None
    gbps: float | None = None  # line rate
    vfs: tuple[str, ...] = ()


class Topology(_Record, frozen=True):
    cpus: tuple[Cpu, ...]
    isolated: CpuSet = CpuSet()
    cpu_model: str | None = None
    hugepages: tuple[Hugepages, ...] = ()
    pci: tuple[PciDevice, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    nvlinks: tuple[NvLink, ...] = ()
    nics: tuple[Nic, ...] = ()

    def online(self) -> CpuSet:
        return CpuSet(cpu.id for cpu in self.cpus)

    def cores(self) -> tuple[CpuSet, ...]:
        """The threads of each core, ordered by lowest CPU."""
        threads: dict[int, list[int]] = {}
        for cpu in self.cpus:
            threads.setdefault(cpu.core, []).append(cpu.id)
        return tuple(sorted(map(CpuSet, threads.values()), key=min))
