"""Host ports."""

from collections.abc import Iterator, Sequence

from isolcpuset.placement.cache.pod_index import Query
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.plugins.interface import Check, CycleState

PORTS = "node(s) didn't have free ports for the requested pod ports"


def node_ports(state: CycleState, without: Sequence[Pod]) -> Iterator[Check]:
    if ports := state.pod.host_ports:
        state.charge(4 * len(ports))
        rivals = Query(ports=frozenset(name for port in ports for name in port.rivals()))
        yield Check(state.count(rivals, without) == 0, PORTS, curable=True)
