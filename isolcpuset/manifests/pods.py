"""The fields of a Pod that matter here, and what they mean for placement."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec import field
from msgspec.structs import replace

from isolcpuset.errors import InputError
from isolcpuset.manifests.meta import Manifest, Metadata, Quantities, amounts
from isolcpuset.placement.allocation import ALLOCATION_ANNOTATION, Allocation, parse_allocation
from isolcpuset.placement.node import DEFAULT_GROUPS
from isolcpuset.placement.pod import Pod
from isolcpuset.placement.request import REQUEST_ANNOTATION, Request, parse_request
from isolcpuset.placement.selectors import NodeSelectorTerm, PodAffinityTerm, Toleration

SCHEDULER_NAME = "isolcpuset"
GROUPS_ANNOTATION = "sigproc.viasat.io/nhd_groups"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_parse_request = lru_cache(maxsize=256)(parse_request)  # replicas repeat one text


class Resources(Manifest, frozen=True):
    requests: Quantities = field(default_factory=dict)
    limits: Quantities = field(default_factory=dict)


class Port(Manifest, frozen=True):
    host_port: int = 0


class Container(Manifest, frozen=True):
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""

    def requests(self) -> Counter[str]:
        """A limit with no request is the request, as the API server would default it."""
        return Counter(amounts(self.resources.limits | self.resources.requests))


class NodeSelector(Manifest, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class NodeAffinity(Manifest, frozen=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)


class PodAffinity(Manifest, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=_REQUIRED)


class Affinity(Manifest, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Manifest, frozen=True):
    when_unsatisfiable: str = "DoNotSchedule"


class Volume(Manifest, frozen=True):
    persistent_volume_claim: Any = None
    ephemeral: Any = None


class Named(Manifest, frozen=True):
    name: str = ""


class PodSpec(Manifest, frozen=True):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: Quantities = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    host_network: bool = False
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[Named, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()


class PodCondition(Manifest, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class PodStatus(Manifest, frozen=True):
    phase: str = ""
    nominated_node_name: str = ""
    conditions: tuple[PodCondition, ...] = ()


class PodManifest(Manifest, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")


def to_pod(manifest: PodManifest) -> Pod:
    """Never fails: what cannot be read becomes the pod's `problem`."""
    meta, spec = manifest.metadata, manifest.spec
    problems = [] if spec.node_name else list(_impediments(manifest))
    resources, request, allocation = {"pods": 1}, Request(), None
    holds_unknown = False
    try:
        resources |= _requests(spec)
    except InputError as error:
        problems.append(f"invalid resources: {error}")
    # An allocation on an unbound pod is a leftover in a copied manifest, and holds nothing.
    annotation = ALLOCATION_ANNOTATION if spec.node_name else REQUEST_ANNOTATION
    if (text := meta.annotations.get(annotation)) is not None:
        try:
            if spec.node_name:
                allocation = _with_peers(parse_allocation(text), meta)
            else:
                request = _parse_request(text)
        except InputError as error:
            problems.append(f"invalid {annotation}: {error}")
            # The agent grants nothing to another scheduler's pod, whatever it is annotated with.
            holds_unknown = bool(spec.node_name) and spec.scheduler_name == SCHEDULER_NAME
    node_affinity = spec.affinity.node_affinity.required
    groups = meta.annotations.get(GROUPS_ANNOTATION, "").replace(",", " ").split()
    return Pod(
        uid=meta.uid or f"{meta.namespace}/{meta.name}",
        name=meta.name,
        namespace=meta.namespace,
        labels=meta.labels,
        priority=spec.priority or 0,
        resources=resources,
        node_selector=spec.node_selector,
        node_affinity=node_affinity.node_selector_terms if node_affinity else None,
        anti_affinity=spec.affinity.pod_anti_affinity.required,
        tolerations=spec.tolerations,
        groups=frozenset(groups) if groups else DEFAULT_GROUPS,
        request=request,
        node=spec.node_name or None,
        allocation=allocation,
        holds_unknown=holds_unknown,
        may_preempt=spec.preemption_policy != "Never",
        terminating=meta.deletion_timestamp is not None,
        finished=manifest.finished,
        problem="; ".join(problems) or None,
    )


def _with_peers(allocation: Allocation, meta: Metadata) -> Allocation:
    """`peer` is optional. Without it, the request says where a group's traffic goes."""
    if any(group.gpus and group.nics and not group.peer for group in allocation.groups):
        with suppress(InputError):
            request = _parse_request(meta.annotations.get(REQUEST_ANNOTATION, ""))
            peers = {group.name for group in request.groups if group.is_peer}
            groups = [replace(g, peer=True) if g.name in peers else g for g in allocation.groups]
            return replace(allocation, groups=tuple(groups))
    return allocation


def _requests(spec: PodSpec) -> Counter[str]:
    """The pod's peak: init containers run one at a time, beside the sidecars started so far."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            running += container.requests()
        else:
            peak |= running + container.requests()
    for container in spec.containers:
        running += container.requests()
    # Pod-level requests replace the containers'; pod-level limits only fill the gaps.
    total = amounts(spec.resources.limits) | (peak | running) | amounts(spec.resources.requests)
    return Counter(total) + Counter(amounts(spec.overhead))


def _impediments(manifest: PodManifest) -> Iterator[str]:
    spec = manifest.spec
    if manifest.metadata.deletion_timestamp:
        yield "the pod is being deleted"
    if spec.scheduling_gates:
        names = ", ".join(gate.name for gate in spec.scheduling_gates)
        yield f"the pod waits for its scheduling gates ({names})"
    ports = [port for each in spec.containers + spec.init_containers for port in each.ports]
    constraints = {
        "required pod affinity": spec.affinity.pod_affinity.required,
        "required pod anti-affinity": spec.affinity.pod_anti_affinity.required,
        "topology spread constraints with DoNotSchedule": any(
            rule.when_unsatisfiable != "ScheduleAnyway" for rule in spec.topology_spread_constraints
        ),
        "host ports": any(port.host_port or spec.host_network for port in ports),
        "persistent volume claims": any(volume != Volume() for volume in spec.volumes),
        "resource claims": spec.resource_claims,
    }
    if used := [name for name, present in constraints.items() if present]:
        yield f"isolcpuset cannot honour the pod's {' and '.join(used)}"
