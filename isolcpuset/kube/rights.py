"""Ask for missing rights at start, rather than meet them one by one at work."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from isolcpuset.errors import Error
from isolcpuset.kube.client import Client

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Right(NamedTuple):
    """A verb on a resource, such as `pods/binding`, in every namespace unless one is named."""

    verb: str
    resource: str
    group: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        where = f" in {self.namespace}" if self.namespace else ""
        return f"{self.verb} {self.resource}{where}"


class _Verdict(msgspec.Struct):
    allowed: bool


class _Review(msgspec.Struct):
    status: _Verdict


async def require(client: Client, rights: Sequence[Right]) -> None:
    verdicts = await asyncio.gather(*(_allowed(client, right) for right in rights))
    if missing := [str(right) for right, ok in zip(rights, verdicts, strict=True) if not ok]:
        raise Error(
            f"{client.server} does not let this user {', '.join(missing)}",
            hint="grant those rights with a ClusterRole or a Role, and its binding",
        )


async def _allowed(client: Client, right: Right) -> bool:
    resource, _, subresource = right.resource.partition("/")
    attributes = right._asdict() | {"resource": resource, "subresource": subresource}
    answer = await client.post(_REVIEWS, {"spec": {"resourceAttributes": attributes}})
    return client.decode(answer, _Review, _REVIEWS).status.allowed
