"""kube-scheduler's ordinary reasons to keep a pod off a node, in its words."""

from collections.abc import Mapping

from isolcpuset.placement.node import Node
from isolcpuset.placement.pod import Pod
from isolcpuset.placement.selectors import Taint

# A cordon counts from the moment it is set, before the controller adds this taint.
_CORDON = Taint("node.kubernetes.io/unschedulable")


def obstacle(pod: Pod, node: Node) -> str | None:
    """What keeps the pod off the node, however empty it is."""
    if not node.ready:
        return "node(s) were not ready"
    if node.cordoned and not _tolerates(pod, _CORDON):
        return "node(s) were unschedulable"
    for taint in node.taints:
        if taint.effect != "PreferNoSchedule" and not _tolerates(pod, taint):
            return f"node(s) had untolerated taint {{{taint.key}: {taint.value}}}"
    if not _selects(pod, node):
        return "node(s) didn't match Pod's node affinity/selector"
    return None


def shortages(pod: Pod, node: Node, requested: Mapping[str, int]) -> list[str]:
    """Each ordinary resource that the node lacks, given what its pods have requested."""
    return [
        "Too many pods" if name == "pods" else f"Insufficient {name}"
        for name, amount in pod.resources.items()
        if amount and amount + requested.get(name, 0) > node.allocatable.get(name, 0)
    ]


def _tolerates(pod: Pod, taint: Taint) -> bool:
    return any(toleration.tolerates(taint) for toleration in pod.tolerations)


def _selects(pod: Pod, node: Node) -> bool:
    return pod.node_selector.items() <= node.labels.items() and (
        pod.node_affinity is None
        or any(term.matches(node.name, node.labels) for term in pod.node_affinity)
    )
