"""Publish labels on the Node itself, for clusters without NFD."""

from collections.abc import Mapping
from http import HTTPStatus
from urllib.parse import quote

import msgspec

from isolcpuset.errors import Error
from isolcpuset.kube.client import Client
from isolcpuset.kube.errors import ApiError
from isolcpuset.topology.labels import PREFIX


class _Metadata(msgspec.Struct):
    labels: dict[str, str] = {}


class _Node(msgspec.Struct):
    metadata: _Metadata


async def label_node(client: Client, name: str, labels: Mapping[str, str]) -> bool:
    """Make our labels on a Node exactly these, in one write. Says whether one was needed."""
    path = f"/api/v1/nodes/{quote(name, safe='')}"
    try:
        node = await client.get(path, _Node)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        raise Error(
            f"{client.server} has no Node named {name!r}", hint="`kubectl get nodes` lists them"
        ) from error
    ours = {key: value for key, value in node.metadata.labels.items() if key.startswith(PREFIX)}
    if ours == labels:
        return False
    await client.patch(path, {"metadata": {"labels": {**dict.fromkeys(ours), **labels}}})
    return True
