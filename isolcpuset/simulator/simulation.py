"""Place pods on nodes as the binder would, with no cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from isolcpuset.manifests.nodes import NodeManifest, to_node
from isolcpuset.manifests.pods import PodManifest, to_pod
from isolcpuset.placement.fleet import Fleet, Placement, Refusal
from isolcpuset.placement.pod import Pod


@dataclass(frozen=True)
class Simulation:
    fleet: Fleet  # after the last decision
    decisions: list[tuple[Pod, Placement | Refusal]]  # in the order made

    def to_document(self) -> dict[str, Any]:
        return {"placements": [_entry(pod, outcome) for pod, outcome in self.decisions]}

    def warnings(self) -> Iterator[str]:
        """What in the input could not be used."""
        names = {node.name for node in self.fleet.nodes()}
        for node in self.fleet.nodes():
            if node.problem:
                yield f"node {node.name} has {node.problem}"
            elif node.shape and "pods" not in node.allocatable:
                yield f"node {node.name} takes no pod; give it status.allocatable: {{pods: 110}}"
            if node.shape and not node.ready:
                condition = '{type: Ready, status: "True"}'
                yield f"node {node.name} is not ready; its status.conditions lack {condition}"
        for pod in self.fleet.pods():
            if pod.problem:
                yield f"running pod {pod.key}: {pod.problem}"
            if pod.holds_unknown:
                yield f"node {pod.node} gives out no hardware, as {pod.key} may hold any of it"
            if pod.allocation and pod.node not in names:
                yield f"running pod {pod.key} is on {pod.node}, which is not among the nodes"


def simulate(nodes: Sequence[NodeManifest], pods: Sequence[PodManifest]) -> Simulation:
    """Running pods hold what they have. The others are placed by priority, then in order."""
    fleet = Fleet()
    for manifest in nodes:
        fleet.set_node(to_node(manifest))
    # In a file names are unique, while a pod copied by hand keeps the UID of its original.
    live = [replace(pod, uid=pod.key) for pod in map(to_pod, pods) if not pod.finished]
    for pod in live:
        fleet.confirm(pod)
    decisions = []
    for pod in sorted((pod for pod in live if not pod.node), key=lambda pod: -pod.priority):
        outcome = fleet.choose(pod)
        if isinstance(outcome, Placement):
            fleet.assume(pod, outcome)
        decisions.append((pod, outcome))
    return Simulation(fleet, decisions)


def _entry(pod: Pod, outcome: Placement | Refusal) -> dict[str, Any]:
    if isinstance(outcome, Refusal):
        return {"pod": pod.key, "node": None, "reason": outcome.message}
    return {"pod": pod.key, "node": outcome.node, "allocation": outcome.allocation.to_document()}
