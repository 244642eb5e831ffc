"""What `isolcpuset defrag --apply` holds on a node, in its `isolcpuset.io/held` annotation.

It is on the Node, and not on the waiting pod, so that a pod's owner can hold nothing.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from isolcpuset.api.allocation import Allocation, parse_allocation
from isolcpuset.errors import InputError

_Amount = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class HeldPlace(Struct, frozen=True):
    owner: str  # the UID of a pod or of its controller, or a gang's NAMESPACE/NAME
    allocation: str
    resources: dict[str, _Amount] = {}  # ordinary ones; `cpu` is in millicores

    def hardware(self) -> Allocation:
        return parse_allocation(self.allocation)


class Held(Struct, frozen=True):
    version: Literal[1]
    plan: str
    until: float  # in seconds since the epoch, so that a run that is killed holds nothing for long
    places: Annotated[tuple[HeldPlace, ...], Meta(max_length=1024)]

    @property
    def acknowledgement(self) -> str:
        return f"Holding hardware for the defrag plan {self.plan}"

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()


def parse_held(text: str) -> Held:
    try:
        held = msgspec.json.decode(text, type=Held)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(
            str(error), hint="only `isolcpuset defrag` writes it; remove it"
        ) from error
    for place in held.places:
        place.hardware()
    return held
