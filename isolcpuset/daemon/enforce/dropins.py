"""The unit drop-ins that keep the jail standing for units that start later."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from isolcpuset.daemon.enforce.steps import DropIns, Plan
from isolcpuset.daemon.state.pools import ROOT, CpuPools
from isolcpuset.errors import InputError
from isolcpuset.host import cpus as host_cpus
from isolcpuset.host import sysfs, units
from isolcpuset.rpc.paths import PRIVATE_DIR
from isolcpuset.topology.cpuset import CpuSet

NAME = "10-isolcpuset.conf"
_HEADER = "# Written by the isolcpuset daemon; `isolcpuset reset` removes it.\n"
_PENDING = PRIVATE_DIR / "reload-pending"

IRQBALANCE = "irqbalance.service"
# Of two drop-ins with one name, systemd reads only one, and `service.d` may hold a NAME.
_IRQBALANCE_DROP_IN = units.RUNTIME_UNITS / f"{IRQBALANCE}.d" / "11-isolcpuset.conf"
_IRQBALANCE_BAN = _IRQBALANCE_DROP_IN.with_name("isolcpuset.env")
_IRQBALANCE_SETTINGS = ("etc/default/irqbalance", "etc/sysconfig/irqbalance")
_BAN_SETTING = re.compile(r"""^\s*IRQBALANCE_BANNED_(CPUS|CPULIST)=["']?([^"'\s]+)""", re.MULTILINE)


def plan(pools: CpuPools, jailed: Mapping[str, str]) -> Plan:
    """`jailed` maps a unit name, or a prefix or type that systemd accepts, to its section."""
    # AllowedCPUs= adds to earlier assignments unless an empty one comes first.
    files: dict[Path, str | None] = {
        units.RUNTIME_UNITS / f"{name}.d" / NAME: (
            f"{_HEADER}[{section}]\nAllowedCPUs=\nAllowedCPUs={pools.jailed}\n"
        )
        for name, section in jailed.items()
    }
    files[_IRQBALANCE_DROP_IN.with_name(NAME)] = None  # an earlier version's
    # A file, because the unit's own EnvironmentFile= outranks any Environment=.
    banned = pools.isolated | irqbalance_own_ban(pools)
    files[_IRQBALANCE_DROP_IN] = f"{_HEADER}[Service]\nEnvironmentFile=-{_IRQBALANCE_BAN}\n"
    files[_IRQBALANCE_BAN] = (
        f"{_HEADER}IRQBALANCE_BANNED_CPULIST={banned}\nIRQBALANCE_BANNED_CPUS={banned.mask()}\n"
    )
    return _change(files)


def plan_removal(*others: Path) -> Plan:
    ours = (*units.RUNTIME_UNITS.glob(f"*.d/{NAME}"), _IRQBALANCE_DROP_IN, _IRQBALANCE_BAN)
    return _change(dict.fromkeys((*ours, *others)))


def irqbalance_own_ban(pools: CpuPools, root: Path = ROOT) -> CpuSet:
    """The CPUs that it avoids without us, which our setting replaces and so must include."""
    # Through init's root, which is the node's in a container too, and which only root can read.
    settings = "\n".join(
        sysfs.read(root / "proc/1/root" / path) or sysfs.read(root / path) or ""
        for path in _IRQBALANCE_SETTINGS
    )
    if _BAN_SETTING.search(settings):
        return irqbalance_ban(settings)
    by_default = irqbalance_default_ban(root)
    return by_default if pools.jailed & pools.online - by_default else CpuSet()


def irqbalance_default_ban(root: Path) -> CpuSet:
    return host_cpus.unbalanced(root) | (host_cpus.tickless(root) or CpuSet())


def irqbalance_ban(environment: str) -> CpuSet:
    """The CPUs that these `NAME=value` lines keep irqbalance from using."""
    banned = CpuSet()
    for kind, value in _BAN_SETTING.findall(environment):
        try:
            banned |= CpuSet.parse(value) if kind == "CPULIST" else CpuSet.parse_mask(value)
        except InputError:
            continue
    return banned


def _change(files: Mapping[Path, str | None]) -> Plan:
    if not units.running():
        return
    interrupted = os.path.exists(_PENDING)  # false in a dry run without root, who cannot see it
    changed = {p: text for p, text in files.items() if sysfs.read(p) != (text and text.strip())}
    if changed or interrupted:
        restart = (IRQBALANCE,) if interrupted or _IRQBALANCE_BAN in changed else ()
        yield DropIns(tuple(changed.items()), restart, _PENDING)
