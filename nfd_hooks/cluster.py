"""The outlets on an API server: the Node, or a NodeFeature that nfd-master copies to it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from isolcpuset.errors import Error
from isolcpuset.kube.client import Client
from isolcpuset.kube.errors import Forbidden, NotFound
from isolcpuset.topology.labels import reuse
from isolcpuset.topology.model import Topology
from nfd_hooks.node import label_node, our_labels, read_node
from nfd_hooks.outlets import leftovers

log = logging.getLogger(__name__)

API_VERSION = "nfd.k8s-sigs.io/v1alpha1"
NODE_LABEL = "nfd.node.kubernetes.io/node-name"

T = TypeVar("T")


@dataclass(frozen=True)
class NodeLabels:
    kubeconfig: Path | None
    node: str

    def recover(self) -> Topology | None:
        labels = _call(self.kubeconfig, lambda client: our_labels(client, self.node))
        return leftovers(labels, place=f"the Node {self.node}")

    def publish(self, labels: Mapping[str, str]) -> None:
        if _call(self.kubeconfig, lambda client: label_node(client, self.node, labels)):
            log.info("published %d labels on the Node %s", len(labels), self.node)


class _Labelled(msgspec.Struct, rename="camel"):
    labels: dict[str, str] = {}
    owner_references: list[dict[str, Any]] = []


class _NodeFeature(msgspec.Struct):
    metadata: _Labelled
    spec: _Labelled


class NodeFeature:
    def __init__(self, kubeconfig: Path | None, namespace: str, node: str) -> None:
        self._kubeconfig, self._namespace, self._node = kubeconfig, namespace, node
        self._name = f"isolcpuset-{node}"  # the bare name is nfd-worker's own object
        self._collection = f"/apis/{API_VERSION}/namespaces/{namespace}/nodefeatures"

    def recover(self) -> Topology | None:
        old = _call(self._kubeconfig, self._read)
        return leftovers(old.spec.labels if old else {}, place=f"the NodeFeature of {self._node}")

    def publish(self, labels: Mapping[str, str]) -> None:
        if _call(self._kubeconfig, lambda client: self.write(client, labels)):
            log.info("published %d labels in the NodeFeature of %s", len(labels), self._node)

    async def write(self, client: Client, labels: Mapping[str, str]) -> bool:
        """Make it hold exactly these labels. Says whether a write was needed."""
        with _explained(client, self._namespace):
            # A Node that registers again has a new UID, and the old one would get us collected.
            uid = (await read_node(client, node := self._node)).uid
            owners = [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid}]
            metadata = {"name": self._name, "labels": {NODE_LABEL: node}, "ownerReferences": owners}
            if (old := await self._read(client)) is None:
                features: dict[str, object] = {"flags": {}, "attributes": {}, "instances": {}}
                head = {"apiVersion": API_VERSION, "kind": "NodeFeature", "metadata": metadata}
                spec = {"features": features, "labels": dict(labels)}
                await client.post(self._collection, {**head, "spec": spec})
                return True
            labels = reuse(old.spec.labels, labels)
            belongs = old.metadata.labels.get(NODE_LABEL), old.metadata.owner_references
            if old.spec.labels == labels and belongs == (node, owners):
                return False
            exact = {"labels": {**dict.fromkeys(old.spec.labels), **labels}}
            path = f"{self._collection}/{self._name}"
            await client.patch(path, {"metadata": metadata, "spec": exact})
            return True

    async def _read(self, client: Client) -> _NodeFeature | None:
        with _explained(client, self._namespace), suppress(NotFound):
            return await client.get(f"{self._collection}/{self._name}", _NodeFeature)
        return None


@contextmanager
def _explained(client: Client, namespace: str) -> Iterator[None]:
    try:
        yield
    except Forbidden as error:
        rights = "get on nodes, and get, create and patch on nodefeatures.nfd.k8s-sigs.io"
        hint = f"grant this user {rights} in the namespace {namespace}"
        raise Error(error.message, hint=hint) from error
    except NotFound as error:
        if not error.message.startswith("POST"):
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


def _call(kubeconfig: Path | None, job: Callable[[Client], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with Client(kubeconfig) as client:
            return await job(client)

    return asyncio.run(connected())
