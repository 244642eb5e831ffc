"""Plans that keep a granted CPU quiet: interrupts, kernel work, throttling and deep sleep."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath

from isolcpuset.daemon.enforce.steps import Write
from isolcpuset.daemon.state.ledger import Seat
from isolcpuset.daemon.state.pools import Layout
from isolcpuset.host import cgroups, irqs, sysfs
from isolcpuset.host.owners import owner_of

_LATENCY = "pm_qos_resume_latency_us"
_LOANS = (_LATENCY, "cpu.max", "cpu.cfs_quota_us")


def plan_masks(layout: Layout) -> Iterator[Write]:
    masks = {
        irqs.DEFAULT_MASK: sysfs.read_cpu_mask(irqs.DEFAULT_MASK),
        irqs.WORKQUEUE_MASK: irqs.workqueue_mask(),
        **{irq.file: irq.allowed for irq in irqs.read_all()},
    }
    for path, mask in masks.items():
        if mask and mask & layout.isolated:
            yield Write(path, layout.confine(mask).mask(), was=mask.mask())


def plan_loans(
    seats: Collection[Seat], originals: dict[str, str], *, lift_quota: bool
) -> Iterator[Write]:
    """Settings that last only as long as their seat."""
    loans = _loans(seats, lift_quota=lift_quota)
    for path, value in loans.items():
        found = sysfs.read(path)
        if found is not None and found.split()[:1] != [value]:
            yield Write(path, value, was=found)
    for path in returnable(seats, originals, lift_quota=lift_quota):
        if sysfs.read(path) not in (None, originals[str(path)]):
            yield Write(path, originals[str(path)])


def returnable(
    seats: Collection[Seat], originals: Iterable[str], *, lift_quota: bool
) -> list[Path]:
    """Files that were changed for a seat which is gone."""
    loans = _loans(seats, lift_quota=lift_quota)
    return [Path(name) for name in originals if name.endswith(_LOANS) and Path(name) not in loans]


def warnings(seat: Seat) -> Iterator[str]:
    anchor = PurePosixPath(seat.anchor)
    for cgroup in map(str, (anchor, *anchor.parents)):
        file = cgroups.quota_file(cgroup)
        if (quota := cgroups.quota(file, sysfs.read(file))) is not None:
            yield (
                f"CPUs {seat.cpus} can be throttled by a CFS quota of {quota:g} CPUs on {cgroup};"
                " remove the CPU limit, or set liftQuota in the daemon's settings"
            )
            break
    if seat.wake_latency_us is not None and not _latency_file(min(seat.cpus)).exists():
        yield f"this kernel offers no wake-up latency limit for CPUs {seat.cpus}"


def _loans(seats: Collection[Seat], *, lift_quota: bool) -> dict[Path, str]:
    loans: dict[Path, str] = {}
    limited = [(s.wake_latency_us, s.cpus) for s in seats if s.wake_latency_us is not None]
    for limit, cpus in sorted(limited, key=lambda pair: -pair[0]):  # the strictest comes last
        # To the kernel 0 means no limit, and "n/a" that no latency at all is acceptable.
        loans |= {_latency_file(cpu): str(limit or "n/a") for cpu in cpus}
    for seat in seats if lift_quota else ():
        anchor = PurePosixPath(seat.anchor)
        top = owner_of(seat.anchor).pod_cgroup or anchor
        for cgroup in (anchor, *anchor.parents):
            if cgroup.is_relative_to(top):
                loans[cgroups.quota_file(str(cgroup))] = "max" if cgroups.version() == 2 else "-1"
    return loans


def _latency_file(cpu: int) -> Path:
    return Path(f"/sys/devices/system/cpu/cpu{cpu}/power/{_LATENCY}")
