"""The keys of our annotations on pods and nodes, and the meaning of the short ones."""

from collections.abc import Mapping, Sequence

PREFIX = "isolcpuset.io/"
PLUGIN_NAME = "isolcpuset"  # as the daemon registers with NRI

#: Pod annotation: the request, as YAML or JSON.
REQUEST_ANNOTATION = "isolcpuset.io/request"
#: Pod annotation: the pod's gang, as YAML or JSON.
GANG = "isolcpuset.io/gang"
#: Pod annotation: `auto` gives the main container the helpers, and each group without `container`.
JOIN = "isolcpuset.io/join"
#: Pod annotation: the main container. By default it is kubectl's default one, else the first.
JOIN_CONTAINER = "isolcpuset.io/join-container"
DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
#: Pod annotation: keeps its CPUs out of idle states that take more microseconds to leave.
WAKE_LATENCY = "isolcpuset.io/wake-latency-us"
#: Pod annotation: the format of its application's file: `template`, `triad` or a plug-in's name.
TYPE_ANNOTATION = "isolcpuset.io/config-type"
#: Pod annotation: which of its ConfigMap volumes has that file. By default the first.
MAP_ANNOTATION = "isolcpuset.io/config-map"
#: Pod annotation: which key, if there are several. `triad` takes the first in sorted order.
KEY_ANNOTATION = "isolcpuset.io/config-key"

#: Pod annotation, by the binder: what the pod was granted.
ALLOCATION_ANNOTATION = "isolcpuset.io/allocation"
#: Pod annotation, by the binder: its GPUs' UUIDs, or indexes where unknown, or else `void`.
GPUS_ANNOTATION = "isolcpuset.io/gpus"
#: Pod annotation, by the binder: its application's file, filled in.
CONFIG_ANNOTATION = "isolcpuset.io/config"
#: Pod annotation, by the binder: a new leader's mark, which voids its predecessor's Bindings.
TERM_ANNOTATION = "isolcpuset.io/term"
#: Pod annotation, by the binder: the UID of a pod with another `schedulerName`, which tells its
#: allocation from one that was copied with a manifest.
GRANTED_TO_ANNOTATION = "isolcpuset.io/granted-to"

#: Node annotation: hardware that is out of service, as in `gpu:3 nic:ens1f0 cpu:8-9`.
WITHDRAWN_ANNOTATION = "isolcpuset.io/withdrawn"
#: Node annotation, by `defrag --apply`: the places of its plan.
HELD_ANNOTATION = "isolcpuset.io/held"

ANNOTATIONS = (
    *(REQUEST_ANNOTATION, JOIN, JOIN_CONTAINER, WAKE_LATENCY, GANG),
    *(TYPE_ANNOTATION, MAP_ANNOTATION, KEY_ANNOTATION),
    *(ALLOCATION_ANNOTATION, GPUS_ANNOTATION, CONFIG_ANNOTATION, TERM_ANNOTATION),
    GRANTED_TO_ANNOTATION,
)


def joins_auto(annotations: Mapping[str, str]) -> bool:
    return annotations.get(JOIN, "").strip().lower() == "auto"


def main_container(annotations: Mapping[str, str], names: Sequence[str]) -> str:
    """The container for groups that name none. What `join-container` says may not be in `names`.

    A mesh that lists its proxy first marks the application as kubectl's default.
    """
    default = annotations.get(DEFAULT_CONTAINER, "").strip()
    return annotations.get(JOIN_CONTAINER, default if default in names else names[0]).strip()
