"""DPDK's EAL arguments for a set of groups."""

from collections.abc import Sequence

from isolcpuset.daemon.state.ledger import Group


def arguments(groups: Sequence[Group], *, pod: bool) -> list[str]:
    # Numbering lcores from 0 keeps CPU ids above RTE_MAX_LCORE usable, which -l would not.
    # DPDK puts its control threads on the CPUs that are no lcore, which suits the helpers.
    cpus = [cpu for group in groups if group.name != "helpers" for cpu in group.cpus]
    cpus = cpus or [cpu for group in groups for cpu in group.cpus]
    args = ["--lcores", ",".join(f"{lcore}@{cpu}" for lcore, cpu in enumerate(cpus))]

    paged = [group for group in groups if group.hugepage_bytes]
    if paged and all(len(group.numa) == 1 for group in paged):
        megabytes = [0] * (max(max(group.numa) for group in paged) + 1)
        for group in paged:
            megabytes[min(group.numa)] += group.hugepage_bytes >> 20
        amounts = ",".join(map(str, megabytes))
        args += ["--socket-mem", amounts, "--socket-limit", amounts]

    # With no list, DPDK would probe every device that it can open, other pods' included.
    devices = dict.fromkeys(device for group in groups for device in group.devices)
    allowed = [word for device in devices for word in ("-a", device)]
    return args + (["--no-pci"] if pod and not devices else allowed)
