"""The fields of a Node that matter here, and what they mean for placement."""

from msgspec import field
from msgspec.structs import replace

from isolcpuset.errors import InputError
from isolcpuset.manifests.meta import Manifest, Metadata, Quantities, amounts
from isolcpuset.placement.node import DEFAULT_GROUPS, Node
from isolcpuset.placement.partitions import PARTITIONS_LABEL
from isolcpuset.placement.selectors import Taint
from isolcpuset.placement.shape import shape_of
from isolcpuset.topology import labels

# NHD's names, which its users' nodes already carry.
GROUPS_LABEL = "NHD_GROUP"
MAINTENANCE_LABEL = "sigproc.viasat.io/maintenance"


class NodeSpec(Manifest, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Manifest, frozen=True):
    type: str = ""
    status: str | bool = ""  # YAML reads an unquoted True as a boolean


class NodeStatus(Manifest, frozen=True):
    capacity: Quantities = field(default_factory=dict)
    allocatable: Quantities = field(default_factory=dict)
    conditions: tuple[NodeCondition, ...] = ()


class NodeManifest(Manifest, frozen=True):
    metadata: Metadata = Metadata()
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


def to_node(manifest: NodeManifest) -> Node:
    """Never fails: what cannot be read becomes the node's `problem`, which refusals quote."""
    meta, status = manifest.metadata, manifest.status
    node = Node(
        name=meta.name,
        labels=meta.labels,
        ready=any(c.type == "Ready" and str(c.status) == "True" for c in status.conditions),
        cordoned=manifest.spec.unschedulable,
        taints=manifest.spec.taints,
        maintenance=meta.labels.get(MAINTENANCE_LABEL, "not_scheduled").lower() != "not_scheduled",
        groups=frozenset(meta.labels.get(GROUPS_LABEL, "").split(".")) - {""} or DEFAULT_GROUPS,
        partition_table=meta.labels.get(PARTITIONS_LABEL) or None,
    )
    try:
        node = replace(node, allocatable=amounts(status.allocatable or status.capacity))
    except InputError as error:
        return replace(node, problem=f"unreadable allocatable resources ({error.message})")
    if not labels.is_labelled(meta.labels):
        return node
    try:
        topology = labels.decode_shape(meta.labels)
        gpus = labels.with_identities(topology, labels.decode_identities(meta.labels)).gpus
        uuids = {gpu.index: gpu.uuid for gpu in gpus if gpu.uuid}
        return replace(node, shape=shape_of(topology), gpu_uuids=uuids)
    except InputError as error:
        return replace(node, problem=f"unusable isolcpuset labels ({error.message})")
