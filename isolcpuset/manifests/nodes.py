"""The fields of a Node that matter here, and what they mean for placement."""

from functools import lru_cache
from sys import intern

from msgspec import field

from isolcpuset.api.annotations import HELD_ANNOTATION, WITHDRAWN_ANNOTATION
from isolcpuset.api.resources import GPU, RESOURCES
from isolcpuset.errors import InputError
from isolcpuset.manifests.meta import Manifest, Metadata, Quantities, amounts
from isolcpuset.manifests.withdrawals import faults_of, read_withdrawals
from isolcpuset.placement.hardware.partitions import PARTITIONS_LABEL
from isolcpuset.placement.hardware.shape import Shape, shape_of
from isolcpuset.placement.model.node import DEFAULT_GROUPS, Node
from isolcpuset.placement.model.selectors import Taint
from isolcpuset.topology import labels

BROKEN_CONDITION = "IsolationBroken"  # the node's agent sets it
CONFLICT_CONDITION = "DevicePluginConflict"  # likewise
BAD_WITHDRAWAL = "a withdrawal that cannot be read"  # starts a node's `problem`
STRICT_GROUPS = "supplementalGroupsPolicy: Strict"  # as one of a node's features
#: Node label: `true` runs the chart's daemon there, and `false` closes the node to new pods.
ENABLED_LABEL = "isolcpuset.io/enabled"
_HANDOVER_LABEL = f"{labels.PREFIX}handover"

# NHD's names, which its users' nodes already carry.
GROUPS_LABEL = "NHD_GROUP"
MAINTENANCE_LABEL = "sigproc.viasat.io/maintenance"
_RECORDS = f"{labels.PREFIX}shape.", f"{labels.PREFIX}ids."  # most of a node's bytes


class NodeSpec(Manifest, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Manifest, frozen=True):
    type: str = ""
    status: str | bool = ""  # YAML reads an unquoted True as a boolean


class NodeFeatures(Manifest, frozen=True):
    supplemental_groups_policy: bool = False


class NodeStatus(Manifest, frozen=True):
    capacity: Quantities = field(default_factory=dict)
    allocatable: Quantities = field(default_factory=dict)
    conditions: tuple[NodeCondition, ...] = ()
    features: NodeFeatures = NodeFeatures()
    declared_features: tuple[str, ...] = ()


class NodeManifest(Manifest, frozen=True):
    metadata: Metadata = Metadata()
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


def to_node(manifest: NodeManifest) -> Node:
    """Never fails: what makes it unusable becomes the node's `problem`, which refusals quote."""
    meta, status = manifest.metadata, manifest.status
    allocatable: dict[str, int] = {}
    uuids: dict[int, str] = {}
    macs: dict[str, str] = {}
    shape = problem = None
    try:
        listed = amounts(status.allocatable or status.capacity)
        allocatable = {intern(name): amount for name, amount in listed.items()}
        for name in RESOURCES:  # the labels say, whatever the agent has advertised
            allocatable.pop(name, None)
    except InputError as error:
        problem = f"unreadable allocatable resources ({error.message})"
    if not problem and labels.is_labelled(meta.labels):
        try:
            shape, uuids, macs = _hardware(meta.labels)
        except InputError as error:
            problem = f"unusable isolcpuset labels ({error.message})"
    withdrawn = faults_of(shape) if shape else ()
    if shape:
        allocatable |= shape.resources
        allocatable[GPU] += len(withdrawn)  # a pod that holds a faulty one still counts it
        try:
            if text := meta.annotations.get(WITHDRAWN_ANNOTATION):
                withdrawn += read_withdrawals(text, shape, uuids)
        except InputError as error:
            problem = f"{BAD_WITHDRAWAL} ({WITHDRAWN_ANNOTATION}: {error})"
    holding = {c.type for c in status.conditions if str(c.status) == "True"}
    if not problem and BROKEN_CONDITION in holding:
        problem = f"broken isolation (condition {BROKEN_CONDITION})"
    if not problem and meta.labels.get(ENABLED_LABEL) == "false":
        problem = f"the label {ENABLED_LABEL}=false"
    groups = meta.labels.get(GROUPS_LABEL)
    return Node(
        name=intern(meta.name),
        shape=shape,
        gpu_uuids=uuids,
        macs=macs,
        withdrawn=withdrawn,
        held=meta.annotations.get(HELD_ANNOTATION, ""),
        # Labels from before handover say nothing, and their daemon cannot.
        handover=meta.labels.get(_HANDOVER_LABEL, "false"),
        plugin_conflict=CONFLICT_CONDITION in holding,
        features=_features(
            meta.labels.get("kubernetes.io/os", "linux"), status.features, status.declared_features
        ),
        problem=problem,
        labels={intern(k): intern(v) for k, v in meta.labels.items() if not k.startswith(_RECORDS)},
        ready="Ready" in holding,
        cordoned=manifest.spec.unschedulable,
        taints=manifest.spec.taints,
        maintenance=meta.labels.get(MAINTENANCE_LABEL, "not_scheduled").lower() != "not_scheduled",
        groups=frozenset(groups.split(".")) - {""} or DEFAULT_GROUPS if groups else DEFAULT_GROUPS,
        partition_table=meta.labels.get(PARTITIONS_LABEL) or None,
        allocatable=allocatable,
    )


@lru_cache(maxsize=64)
def _features(system: str, features: NodeFeatures, declared: tuple[str, ...]) -> frozenset[str]:
    strict = [STRICT_GROUPS] * features.supplemental_groups_policy
    return frozenset([f"os: {system}", *strict, *declared])


def _hardware(sealed: dict[str, str]) -> tuple[Shape, dict[int, str], dict[str, str]]:
    topology, ids = labels.decode_shape(sealed), labels.decode_identities(sealed)
    if (len(ids.uuids), len(ids.macs)) != (len(topology.gpus), len(topology.nics)):
        labels.with_identities(topology, ids)  # raises, in the codec's words
    pairs = zip(topology.gpus, ids.uuids, strict=True)
    macs = {nic.address: mac for nic, mac in zip(topology.nics, ids.macs, strict=True) if mac}
    return shape_of(topology), {gpu.index: uuid for gpu, uuid in pairs if uuid}, macs
