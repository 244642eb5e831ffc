"""What every format makes of a file."""

from collections.abc import Callable

from msgspec import Struct

from isolcpuset.api.allocation import Allocation, NicGrant
from isolcpuset.api.request import Request
from isolcpuset.errors import InputError
from isolcpuset.placement.model.node import Node
from isolcpuset.placement.model.selectors import Requirement

#: A pod's annotations, with that file filled in: the API server's limit.
MAX_ANNOTATIONS_BYTES = 256 << 10


class NodeError(InputError):
    """A file cannot be filled in on one node, though it may be on another."""


class Translation(Struct, frozen=True):
    request: Request
    fill: Callable[[Allocation, Node], dict[str, str]]  # gives annotations
    node_rules: tuple[Requirement, ...] = ()  # all must hold


def too_large() -> InputError:
    return InputError(
        f"filled in, it would take the pod's annotations over {MAX_ANNOTATIONS_BYTES >> 10} KiB",
        hint="move the settings that name no hardware to another file",
    )


def mac_of(nic: NicGrant, node: Node) -> str:
    if mac := node.mac_of(nic):
        return mac
    raise NodeError(
        f"the labels of node {node.name} give no MAC for {nic.name or nic.vf or nic.address}",
        hint="run isolcpuset-nfd-hook there while the NIC has a kernel driver",
    )
