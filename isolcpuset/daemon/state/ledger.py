"""The ledger: who may use which CPUs. Pure; what is free is derived from the grants."""

from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct, field

from isolcpuset.daemon.state.errors import Exhausted
from isolcpuset.daemon.state.pools import CpuPools
from isolcpuset.topology.cpuset import CpuSet


class Group(Struct, frozen=True, rename="camel", omit_defaults=True):
    name: str
    cpus: CpuSet
    idle: CpuSet = CpuSet()
    numa: CpuSet = CpuSet()
    devices: tuple[str, ...] = ()
    hugepage_bytes: int = 0


class Grant(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The right to some CPUs. A pod's lasts as the pod does; a host process's, while in use."""

    key: str  # the pod's UID, or the identity of the process
    holder: str  # for people
    pod: bool
    groups: tuple[Group, ...]
    auto_join_container: str = ""
    wake_latency_us: int | None = None

    @property
    def cpus(self) -> CpuSet:
        return CpuSet.union(group.cpus for group in self.groups)

    @property
    def reserved(self) -> CpuSet:
        return CpuSet.union(group.cpus | group.idle for group in self.groups)


class Attachment(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A cpuset that holds the threads which joined some CPUs of a grant."""

    grant: str
    parent: str = field(name="anchor")  # the cgroup of their container or service
    cpus: CpuSet
    mems: CpuSet = CpuSet()  # empty: not bound
    origin: str = "/"  # on cgroup v1, the cpuset that they came from
    wake_latency_us: int | None = None


def reserved(grants: Iterable[Grant]) -> CpuSet:
    return CpuSet.union(grant.reserved for grant in grants)


def admit(
    offered: Iterable[Grant],
    ledger: Mapping[str, Grant],
    attached: Collection[str],
    pools: CpuPools,
) -> tuple[dict[str, Grant], dict[str, str]]:
    """The ledger with these as the only pod grants, and why some of them were refused.

    In a clash the holder wins over a newcomer or a new reserve, whatever the order of the offers.
    """

    def is_new(grant: Grant) -> bool:
        return grant.key not in ledger or not grant.reserved <= ledger[grant.key].reserved

    accepted = {key: grant for key, grant in ledger.items() if not grant.pod}
    taken = reserved(accepted.values())
    refused = {}
    for grant in sorted(offered, key=lambda grant: (is_new(grant), grant.key not in attached)):
        if outside := grant.reserved - pools.isolated:
            refused[grant.key] = f"CPUs {outside} are not isolated on this node"
        elif (kept := grant.reserved & pools.host_reserve) and is_new(grant):
            refused[grant.key] = f"CPUs {kept} are in the host's reserve"
        elif clash := grant.reserved & taken:
            holders = ", ".join(g.holder for g in accepted.values() if g.reserved & clash)
            refused[grant.key] = f"CPUs {clash} are held by {holders}"
        else:
            accepted[grant.key] = grant
            taken |= grant.reserved
    return accepted, refused


def choose_for_host(
    pools: CpuPools, free: CpuSet, *, count: int, smt: bool, numa: int | None
) -> Group:
    """Whole cores, from the fullest NUMA node that has room, or else from several."""
    by_node: dict[int | None, list[CpuSet]] = {}
    for core in pools.cores:
        node = pools.numa[min(core)]
        if core <= free and numa in (None, node):
            by_node.setdefault(node, []).append(core)
    nodes = sorted(by_node.values(), key=len)
    everywhere = [core for cores in reversed(nodes) for core in cores]
    for cores in (*nodes, everywhere):
        usable = [cpu for core in cores for cpu in list(core)[: None if smt else 1]]
        if len(usable) >= count:
            cpus = CpuSet(usable[:count])
            whole = CpuSet.union(core for core in cores if core & cpus)
            return Group("main", cpus, whole - cpus, pools.nodes_of(cpus))

    threads = CpuSet.union(everywhere)
    if len(threads) >= count:
        hint = "ask for fewer, or allow SMT siblings (--smt)"
    elif pools.split_cores():
        hint = "only cores with all their threads isolated are handed out: see `isolcpuset doctor`"
    else:
        hint = "`isolcpuset status` shows who holds the rest"
    where = "" if numa is None else f" on NUMA node {numa}"
    raise Exhausted(
        f"asked for {count} CPUs{where}, with {len(everywhere)} whole cores free"
        f" (CPUs {threads or 'none'})",
        hint=hint,
    )
