"""Publish labels on the Node itself, for clusters without NFD."""

from collections.abc import Mapping
from urllib.parse import quote

import msgspec

from isolcpuset.kube.client import Client
from isolcpuset.kube.errors import NotFound
from isolcpuset.topology.labels import PREFIX, reuse


class NodeMetadata(msgspec.Struct):
    uid: str = ""
    labels: dict[str, str] = {}


class _Node(msgspec.Struct):
    metadata: NodeMetadata


async def read_node(client: Client, name: str) -> NodeMetadata:
    try:
        return (await client.get(_path(name), _Node)).metadata
    except NotFound as error:
        message = f"{client.server} has no Node named {name!r}"
        raise NotFound(error.status, message, hint="`kubectl get nodes` lists them") from error


async def our_labels(client: Client, name: str) -> dict[str, str]:
    node = await read_node(client, name)
    return {key: value for key, value in node.labels.items() if key.startswith(PREFIX)}


async def label_node(client: Client, name: str, labels: Mapping[str, str]) -> bool:
    """Make our labels on a Node exactly these, in one write. Says whether one was needed."""
    ours = await our_labels(client, name)
    if (labels := reuse(ours, labels)) == ours:
        return False
    await client.patch(_path(name), {"metadata": {"labels": {**dict.fromkeys(ours), **labels}}})
    return True


def _path(name: str) -> str:
    return f"/api/v1/nodes/{quote(name, safe='')}"
