"""The interfaces that the node itself depends on, which no pod may be given."""

from pathlib import Path

from isolcpuset.host import sysfs

NETDEVS = "sys/class/net"
_OVS_DATAPATH = "ovs-system"


def read_uplinks(root: Path) -> dict[str, str]:
    """Each primary interface and all that is beneath it, with the reason in words."""
    defaults, routed = _routes(root)
    reasons = _beneath(root, sorted(defaults))
    # Without a default route, or with one into a tunnel, any route may be the way to the node.
    if all(
        "virtual" in sysfs.link_parts(root / NETDEVS / name) or name == _OVS_DATAPATH
        for name in reasons
    ):
        reasons = _beneath(root, sorted(defaults | routed))
    return reasons


def _beneath(root: Path, primaries: list[str]) -> dict[str, str]:
    reasons = dict.fromkeys(primaries, "the node's primary interface")
    for primary in primaries:
        stack = [primary]
        while stack:
            for lower in sorted(_lowers(root / NETDEVS, stack.pop()) - reasons.keys()):
                reasons[lower] = f"carries {primary}, the node's primary interface"
                stack.append(lower)
    return reasons


def _routes(root: Path) -> tuple[set[str], set[str]]:
    """The interfaces with a default route, and those with any IPv4 route."""
    routes = [row for row in _table(root, "route")[1:] if len(row) >= 8]
    defaults = {row[0] for row in routes if row[1] == row[7] == "00000000"}
    defaults |= {row[9] for row in _table(root, "ipv6_route") if len(row) == 10 and row[1] == "00"}
    # The kernel's own "unreachable" default is on lo, and a blackhole is on "*".
    return defaults - {"lo", "*"}, {row[0] for row in routes}


def _table(root: Path, name: str) -> list[list[str]]:
    """proc/net shows the reader's network namespace, even in the host's procfs; init's is the
    node's."""
    text = sysfs.read(root / "proc/1/net" / name) or sysfs.read(root / "proc/net" / name) or ""
    return [line.split() for line in text.splitlines()]


def _lowers(netdevs: Path, name: str) -> set[str]:
    """The members of a bond or bridge, or the parent of a VLAN."""
    folder = netdevs / name
    lowers = {entry.removeprefix("lower_") for entry in sysfs.entries(folder, "lower_")}
    lowers.update((sysfs.read(folder / "bonding/slaves") or "").split())
    lowers.update(
        other
        for other in sysfs.entries(netdevs)
        if sysfs.link_name(f"{netdevs}/{other}/master") == name
    )
    # Nothing links an Open vSwitch bridge to its ports: all are members of the one datapath.
    if not lowers and "virtual" in sysfs.link_parts(folder):
        lowers.add(_OVS_DATAPATH)
    return lowers
