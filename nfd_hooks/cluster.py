"""The outlets on an API server."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from isolcpuset.kube.client import Client
from isolcpuset.topology.model import Topology
from nfd_hooks.node import label_node, our_labels
from nfd_hooks.node_feature import feature_labels, publish_feature
from nfd_hooks.outlets import leftovers

log = logging.getLogger(__name__)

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


@dataclass(frozen=True)
class NodeFeature:
    kubeconfig: Path | None
    namespace: str
    node: str

    def recover(self) -> Topology | None:
        where = self.namespace, self.node
        labels = _call(self.kubeconfig, lambda client: feature_labels(client, *where))
        return leftovers(labels, place=f"the NodeFeature of {self.node}")

    def publish(self, labels: Mapping[str, str]) -> None:
        where = self.namespace, self.node
        if _call(self.kubeconfig, lambda client: publish_feature(client, *where, labels)):
            log.info("published %d labels in the NodeFeature of %s", len(labels), self.node)


def _call(kubeconfig: Path | None, job: Callable[[Client], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with Client(kubeconfig) as client:
            return await job(client)

    return asyncio.run(connected())
