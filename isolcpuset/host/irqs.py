"""Where interrupts and unbound kernel work may run."""

from dataclasses import dataclass
from pathlib import Path

from isolcpuset.host import sysfs
from isolcpuset.topology.cpuset import CpuSet

IRQS = Path("/proc/irq")
DEFAULT_MASK = IRQS / "default_smp_affinity"
WORKQUEUE_MASK = Path("/sys/devices/virtual/workqueue/cpumask")


@dataclass(frozen=True)
class Irq:
    number: int
    allowed: CpuSet

    @property
    def file(self) -> Path:
        return IRQS / str(self.number) / "smp_affinity"

    def effective(self) -> CpuSet:
        """Where it fires now. On x86 a new mask takes effect only when it next fires."""
        found = sysfs.read_cpu_mask(self.file.with_name("effective_affinity"))
        return self.allowed if found is None else found

    def handlers(self) -> list[str]:
        folder = self.file.parent
        return [name for name in sysfs.entries(folder) if (folder / name).is_dir()]


def read_all(folder: Path = IRQS) -> list[Irq]:
    masks = (
        (n, sysfs.read_cpu_mask(f"{folder}/{n}/smp_affinity")) for n in sysfs.numbered(folder, "")
    )
    return [Irq(number, mask) for number, mask in masks if mask is not None]


def workqueue_mask() -> CpuSet | None:
    """The mask as it was set. From 6.8, `cpumask` reads back less any isolated partition."""
    requested = sysfs.read_cpu_mask(WORKQUEUE_MASK.with_name("cpumask_requested"))
    return requested or sysfs.read_cpu_mask(WORKQUEUE_MASK)
