"""Claims and volumes, and where they let a pod go. Nothing here binds or provisions a volume."""

from collections.abc import Iterator

from msgspec.structs import replace

from isolcpuset.manifests.affinity import NodeSelector
from isolcpuset.manifests.meta import Manifest, Metadata, OwnerReference
from isolcpuset.placement.model.pod import Pod, VolumeAffinity
from isolcpuset.placement.model.selectors import NodeSelectorTerm, Requirement

BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
_SUCCESSORS = {
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}
_ZONE_LABELS = (*_SUCCESSORS, _ZONE, _REGION)
_ZONELESS = NodeSelectorTerm(tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS))


class NamespaceManifest(Manifest, frozen=True):
    metadata: Metadata = Metadata()


class ClaimMetadata(Metadata, frozen=True):
    owner_references: tuple[OwnerReference, ...] = ()


class ClaimSpec(Manifest, frozen=True):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()


class ClaimStatus(Manifest, frozen=True):
    phase: str = ""


class ClaimManifest(Manifest, frozen=True):
    metadata: ClaimMetadata = ClaimMetadata()
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class VolumeNodeAffinity(Manifest, frozen=True):
    required: NodeSelector | None = None


class VolumeSpec(Manifest, frozen=True):
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()


class VolumeManifest(Manifest, frozen=True):
    metadata: Metadata = Metadata()
    spec: VolumeSpec = VolumeSpec()


class Storage:
    def __init__(self) -> None:
        self.claims: dict[tuple[str, str], ClaimManifest] = {}  # by namespace and name
        self.volumes: dict[str, tuple[VolumeAffinity, ...]] = {}

    def add(self, manifest: ClaimManifest | VolumeManifest) -> None:
        meta = manifest.metadata
        if isinstance(manifest, VolumeManifest):
            self.volumes[meta.name] = tuple(_reach(manifest))
        else:  # its other annotations can hold a whole copy of the object
            kept = {BIND_COMPLETED: ""} if BIND_COMPLETED in meta.annotations else {}
            slim = replace(manifest, metadata=replace(meta, labels={}, annotations=kept))
            self.claims[meta.namespace, meta.name] = slim

    def resolve(self, pod: Pod) -> Pod:
        """The pod with what its volumes require, or with a `problem`. Give it the pod as read."""
        if not pod.claims or pod.node or pod.problem:
            return pod
        for name in pod.claims:
            if problem := self._problem(pod, name):
                return replace(pod, problem=problem)
        specs = {name: self.claims[pod.namespace, name].spec for name in pod.claims}
        reach = {each: None for spec in specs.values() for each in self.volumes[spec.volume_name]}
        return replace(
            pod,
            volume_affinity=tuple(sorted(reach, key=lambda each: each.why)),  # zones come last
            exclusive_claims=tuple(
                name for name, spec in specs.items() if "ReadWriteOncePod" in spec.access_modes
            ),
        )

    def _problem(self, pod: Pod, name: str) -> str | None:
        claim, named = self.claims.get((pod.namespace, name)), f'persistentvolumeclaim "{name}"'
        is_ephemeral = name in pod.ephemeral_claims
        if claim is None:
            waiting = f"waiting for ephemeral volume controller to create the {named}"
            return waiting if is_ephemeral else f"{named} not found"
        meta, volume = claim.metadata, claim.spec.volume_name
        if claim.status.phase == "Lost":
            return f'{named} bound to non-existent persistentvolume "{volume}"'
        if meta.deletion_timestamp:
            return f"{named} is being deleted"
        if is_ephemeral and not any(
            o.controller and o.uid == pod.uid for o in meta.owner_references
        ):
            return (
                f"PVC {pod.namespace}/{name} was not created for pod {pod.key} (pod is not owner)"
            )
        if not volume or BIND_COMPLETED not in meta.annotations:
            return (
                f'pod has unbound PersistentVolumeClaims ("{name}"), and isolcpuset binds none,'
                " not even with WaitForFirstConsumer"
            )
        return None if volume in self.volumes else f'persistentvolume "{volume}" not found'


def _reach(volume: VolumeManifest) -> Iterator[VolumeAffinity]:
    if required := volume.spec.node_affinity.required:
        why = "node(s) didn't match PersistentVolume's node affinity"
        yield VolumeAffinity(required.node_selector_terms, why)
    for key in _ZONE_LABELS:
        zones = tuple(zone.strip() for zone in volume.metadata.labels.get(key, "").split("__"))
        if all(zones):  # kube-scheduler skips a label that it cannot parse
            terms = [_ZONELESS, NodeSelectorTerm((Requirement(key, "In", zones),))]
            if key in _SUCCESSORS:
                rules = Requirement(key, "DoesNotExist"), Requirement(_SUCCESSORS[key], "In", zones)
                terms.append(NodeSelectorTerm(rules))
            yield VolumeAffinity(tuple(terms), "node(s) had no available volume zone")
