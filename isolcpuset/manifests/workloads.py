"""The pods and claims that controllers would create, and the priorities that admission gives."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice

from msgspec.structs import replace

from isolcpuset.errors import InputError
from isolcpuset.manifests.gangs import JOBSET, LWS
from isolcpuset.manifests.jobs import Batch, Count, Existing, from_template
from isolcpuset.manifests.meta import Manifest, Metadata
from isolcpuset.manifests.pods import ClaimSource, PodManifest, Volume
from isolcpuset.manifests.volumes import ClaimManifest
from isolcpuset.placement.model.selectors import LabelSelector

KINDS = ("Deployment", "ReplicaSet", "StatefulSet")
#: Pods that `simulate` makes from workloads: the most that Kubernetes supports in a cluster.
MAX_REPLICAS = 150_000
SYSTEM_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}

_WORKLOAD_LABELS = ("JobSet", f"{JOBSET}jobset-name"), ("LeaderWorkerSet", f"{LWS}name")

Ref = tuple[str, str, str]  # kind, namespace, name


class Ordinals(Manifest, frozen=True):
    start: Count = 0


class WorkloadSpec(Manifest, frozen=True):
    replicas: Count = 1
    selector: LabelSelector | None = None
    template: PodManifest = PodManifest()
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[ClaimManifest, ...] = ()


class Workload(Manifest, frozen=True):
    kind: str = ""
    metadata: Metadata = Metadata()
    spec: WorkloadSpec = WorkloadSpec()

    def pod(self, name: str, labels: Mapping[str, str] | None = None) -> PodManifest:
        spec = self.spec.template.spec
        claimed = [each.metadata.name for each in self.spec.volume_claim_templates]
        volumes = [
            Volume(each, persistent_volume_claim=ClaimSource(f"{each}-{name}")) for each in claimed
        ]
        volumes += [volume for volume in spec.volumes if volume.name not in claimed]
        template = replace(self.spec.template, spec=replace(spec, volumes=tuple(volumes)))
        return from_template(template, self.kind, self.metadata, name, labels)

    def claims(self) -> Iterator[ClaimManifest]:
        """Those that a StatefulSet's controller sees to."""
        meta, first = self.metadata, self.spec.ordinals.start
        for template in self.spec.volume_claim_templates:
            for ordinal in range(first, first + min(self.spec.replicas, MAX_REPLICAS)):
                name = f"{template.metadata.name}-{meta.name}-{ordinal}"
                own = replace(template.metadata, name=name, namespace=meta.namespace)
                yield ClaimManifest(own, template.spec)


class PriorityClass(Manifest, frozen=True):
    metadata: Metadata = Metadata()
    value: int = 0
    global_default: bool = False


def ref(kind: str, meta: Metadata) -> Ref:
    return kind, meta.namespace, meta.name


def expand(
    entries: Mapping[Ref, PodManifest | Workload | Batch], controllers: Mapping[Ref, Ref]
) -> list[PodManifest]:
    """The pods in order, with each workload's missing replicas in its place."""
    pods = {key: each for key, each in entries.items() if isinstance(each, PodManifest)}
    live, existing = Replicas(pods, controllers), _existing(entries, controllers)
    created = 0
    expanded: dict[Ref, PodManifest] = {}
    for own, entry in entries.items():
        if isinstance(entry, PodManifest):
            expanded.setdefault(ref("Pod", entry.metadata), entry)
            continue
        kind, namespace, name = own
        if isinstance(entry, Batch):
            missing = iter(()) if entry.has_ended else entry.pods(existing[namespace])
        elif entry.metadata.deletion_timestamp or (kind == "ReplicaSet" and own in controllers):
            continue
        else:
            missing = _ordinals(entry, pods) if kind == "StatefulSet" else _replicas(entry, live)
        for pod in missing:
            if (created := created + 1) > MAX_REPLICAS:
                raise InputError(
                    f"{kind} {namespace}/{name} brings the new replicas to over {MAX_REPLICAS}",
                    hint="lower its replicas or its parallelism",
                )
            key = ref("Pod", pod.metadata)
            pods[key] = expanded[key] = existing[namespace].pods[pod.metadata.name] = pod
    return list(expanded.values())


def _existing(
    entries: Mapping[Ref, object], controllers: Mapping[Ref, Ref]
) -> Mapping[str, Existing]:
    """By namespace."""
    found: defaultdict[str, Existing] = defaultdict(Existing)
    for (kind, namespace, name), each in entries.items():
        if kind == "Job":
            found[namespace].jobs.add(name)
        elif isinstance(each, PodManifest):
            found[namespace].pods[name] = each
            if owner := controllers.get((kind, namespace, name)):
                found[namespace].owned.setdefault((owner[0], owner[2]), []).append(each)
    return found


def whole(workload: Workload | Batch) -> list[PodManifest]:
    """All the pods that it has when it starts."""
    if isinstance(workload, Batch):
        return list(islice(replace(workload, status=Batch().status).pods(Existing()), MAX_REPLICAS))
    return expand({ref(workload.kind, workload.metadata): workload}, {})


class Replicas:
    """The live pods of each workload."""

    def __init__(self, pods: Mapping[Ref, PodManifest], controllers: Mapping[Ref, Ref]) -> None:
        self.names = pods.keys()  # a view, so it follows the pods that are created
        self._owned: defaultdict[Ref, list[PodManifest]] = defaultdict(list)
        self._orphans: defaultdict[str, list[PodManifest]] = defaultdict(list)
        for key, pod in pods.items():
            meta = pod.metadata
            if pod.finished or meta.deletion_timestamp:
                continue
            if (owner := controllers.get(key)) is None:
                self._orphans[meta.namespace].append(pod)
                continue
            self._owned[owner].append(pod)
            if owner[0] == "ReplicaSet":
                guess = "Deployment", meta.namespace, _deployment_of(owner[2], meta)
                self._owned[controllers.get(owner, guess)].append(pod)

    def of(self, workload: Workload) -> list[PodManifest]:
        meta, selector = workload.metadata, workload.spec.selector
        # A ReplicaSet adopts what it selects. A Deployment does not, but people strip owners.
        prefix = "" if workload.kind == "ReplicaSet" else f"{meta.name}-"
        return self._owned[ref(workload.kind, meta)] + [
            pod
            for pod in self._orphans[meta.namespace]
            if pod.metadata.name.startswith(prefix)
            and selector is not None
            and selector.matches(pod.metadata.labels)
        ]


def workload_of(pod: Metadata) -> tuple[str, str]:
    """The kind and name of what its author wrote, as far as the pod alone tells."""
    for kind, label in _WORKLOAD_LABELS:
        if name := pod.labels.get(label):
            return kind, name
    if not (owner := pod.controller) or owner.kind == "Node":
        return "Pod", pod.name
    if owner.kind == "ReplicaSet" and (name := _deployment_of(owner.name, pod)):
        return "Deployment", name
    return owner.kind, owner.name


def _deployment_of(replica_set: str, pod: Metadata) -> str:
    """A ReplicaSet's name tells its Deployment's. Empty if it does not."""
    stem = replica_set.removesuffix(f"-{pod.labels.get('pod-template-hash', '')}")
    return stem if stem != replica_set else ""


def _replicas(workload: Workload, live: Replicas) -> Iterator[PodManifest]:
    meta = workload.metadata
    names = (f"{meta.name}-new-{number}" for number in count(1))
    unused = (name for name in names if ("Pod", meta.namespace, name) not in live.names)
    missing = workload.spec.replicas - len(live.of(workload))
    return map(workload.pod, islice(unused, max(0, missing)))


def _ordinals(workload: Workload, pods: Mapping[Ref, PodManifest]) -> Iterator[PodManifest]:
    """A finished pod is made again. A terminating one keeps its name, so nothing replaces it."""
    start = workload.spec.ordinals.start
    for ordinal in range(start, start + workload.spec.replicas):
        name = f"{workload.metadata.name}-{ordinal}"
        known = pods.get(("Pod", workload.metadata.namespace, name))
        if known is None or known.finished:
            identity = {
                "statefulset.kubernetes.io/pod-name": name,
                "apps.kubernetes.io/pod-index": str(ordinal),
            }
            yield workload.pod(name, identity)


def priorities(classes: Sequence[PriorityClass]) -> dict[str, int]:
    """By class name; the empty name has the global default, the lowest if there are several."""
    values = SYSTEM_PRIORITIES | {each.metadata.name: each.value for each in classes}
    return values | {"": min((each.value for each in classes if each.global_default), default=0)}


def with_priority(pod: PodManifest, values: Mapping[str, int]) -> PodManifest:
    if pod.spec.priority is None and (value := values.get(pod.spec.priority_class_name)):
        return replace(pod, spec=replace(pod.spec, priority=value))
    return pod
