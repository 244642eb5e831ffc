"""Publish labels as a NodeFeature, which nfd-master copies to the Node."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import msgspec

from isolcpuset.errors import Error
from isolcpuset.kube.client import Client
from isolcpuset.kube.errors import ApiError
from isolcpuset.topology.labels import reuse
from nfd_hooks.node import read_node

API_VERSION = "nfd.k8s-sigs.io/v1alpha1"
NODE_LABEL = "nfd.node.kubernetes.io/node-name"


class _Labelled(msgspec.Struct, rename="camel"):
    labels: dict[str, str] = {}
    owner_references: list[dict[str, Any]] = []


class _NodeFeature(msgspec.Struct):
    metadata: _Labelled
    spec: _Labelled


async def feature_labels(client: Client, namespace: str, node: str) -> dict[str, str]:
    with _explained(client, namespace):
        feature = await _read(client, namespace, node)
    return feature.spec.labels if feature else {}


async def publish_feature(
    client: Client, namespace: str, node: str, labels: Mapping[str, str]
) -> bool:
    """Make the node's NodeFeature hold exactly these labels. Says whether a write was needed."""
    with _explained(client, namespace):
        # A Node that registers again has a new UID, and the old one would get us collected.
        uid = (await read_node(client, node)).uid
        owners = [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid}]
        metadata = {"name": _name(node), "labels": {NODE_LABEL: node}, "ownerReferences": owners}
        old = await _read(client, namespace, node)
        if old is None:
            features: dict[str, object] = {"flags": {}, "attributes": {}, "instances": {}}
            head = {"apiVersion": API_VERSION, "kind": "NodeFeature", "metadata": metadata}
            spec = {"features": features, "labels": dict(labels)}
            await client.post(_collection(namespace), {**head, "spec": spec})
            return True
        labels = reuse(old.spec.labels, labels)
        found = (
            old.spec.labels,
            old.metadata.labels.get(NODE_LABEL),
            old.metadata.owner_references,
        )
        if found == (labels, node, owners):
            return False
        exact = {**dict.fromkeys(old.spec.labels), **labels}
        await client.patch(
            _path(namespace, node), {"metadata": metadata, "spec": {"labels": exact}}
        )
        return True


async def _read(client: Client, namespace: str, node: str) -> _NodeFeature | None:
    try:
        return await client.get(_path(namespace, node), _NodeFeature)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return None


@contextmanager
def _explained(client: Client, namespace: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            raise Error(
                error.message,
                hint="grant this user get on nodes, and get, create and patch on "
                f"nodefeatures.nfd.k8s-sigs.io in the namespace {namespace}",
            ) from error
        if error.status != HTTPStatus.NOT_FOUND or not error.message.startswith("POST"):
            raise
        if f'namespaces "{namespace}"' in error.message:
            raise Error(
                f"{client.server} has no namespace {namespace!r}",
                hint="name the one that NFD runs in with --namespace",
            ) from error
        raise Error(
            f"{client.server} has no NodeFeature CRD ({API_VERSION})",
            hint="install NFD, or publish with --label-node",
        ) from error


def _name(node: str) -> str:
    return f"isolcpuset-{node}"  # the bare name is nfd-worker's own object


def _collection(namespace: str) -> str:
    return f"/apis/{API_VERSION}/namespaces/{namespace}/nodefeatures"


def _path(namespace: str, node: str) -> str:
    return f"{_collection(namespace)}/{_name(node)}"
