"""A pod, as far as placement cares."""

from msgspec import Struct

from isolcpuset.placement.allocation import Allocation
from isolcpuset.placement.node import DEFAULT_GROUPS
from isolcpuset.placement.request import Request
from isolcpuset.placement.selectors import NodeSelectorTerm, PodAffinityTerm, Taint, Toleration


class Pod(Struct, frozen=True, kw_only=True, gc=False):
    uid: str
    name: str
    namespace: str = "default"
    labels: dict[str, str] = {}
    priority: int = 0
    resources: dict[str, int] = {}  # ordinary requests; `cpu` is in millicores
    node_selector: dict[str, str] = {}
    node_affinity: tuple[NodeSelectorTerm, ...] | None = None  # any one must match
    anti_affinity: tuple[PodAffinityTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    groups: frozenset[str] = DEFAULT_GROUPS  # of nodes
    request: Request = Request()
    node: str | None = None
    allocation: Allocation | None = None
    holds_unknown: bool = False  # ours and bound, with an allocation that cannot be read
    may_preempt: bool = True
    terminating: bool = False
    finished: bool = False  # Succeeded or Failed; a Terminating pod still holds its hardware
    problem: str | None = None  # why no node can take it or, once bound, what could not be read

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)
