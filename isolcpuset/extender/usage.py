"""What each node offers and what its pods request, kept current by two watches."""

import asyncio
import gc
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isolcpuset.extender.amounts import NOTHING, Amounts, NodeView, requests_of
from isolcpuset.kube.client import Client
from isolcpuset.kube.rights import Right
from isolcpuset.kube.watch import Changed, Deleted, Digest, Listed, Update, Watch
from isolcpuset.manifests.pods import UNFINISHED, PodManifest
from isolcpuset.placement.plugins.objectives import RESOURCES, Floats
from isolcpuset.serving.tasks import race

log = logging.getLogger(__name__)

RIGHTS = tuple(Right(verb, kind) for kind in ("nodes", "pods") for verb in ("list", "watch"))
WIDTH = 2 * len(RESOURCES)  # a node's row: what is used, then its capacity
_HOLDING = {"fieldSelector": f"spec.nodeName!=,{UNFINISHED['fieldSelector']}"}


class Offer(NamedTuple):
    name: str
    capacity: Amounts | None  # None if it cannot be read
    ready: bool
    assessment: dict[str, str]


class Load(NamedTuple):
    uid: str
    node: str
    requests: Amounts


class Usage:
    def __init__(self) -> None:
        self.nodes: dict[str, Offer] = {}
        self._pods: dict[str, Load] = {}
        self._used: dict[str, Amounts] = {}  # a pod may be seen before its node, or outlive it
        self._rows: dict[str, int] = {}
        self._spare: list[int] = []
        self._table = np.full((1, WIDTH), np.nan)  # row 0 stands for every unknown node
        self._nodes_listed, self._pods_listed = asyncio.Event(), asyncio.Event()

    @property
    def synced(self) -> bool:
        return self._nodes_listed.is_set() and self._pods_listed.is_set()

    async def until_synced(self) -> None:
        await self._nodes_listed.wait()
        await self._pods_listed.wait()

    def used(self, node: str) -> Amounts:
        return self._used.get(node, NOTHING)

    def rows(self, names: Sequence[str]) -> Floats:
        """NaN for a node that is not known."""
        row_of = self._rows.get
        return self._table.take([row_of(name, 0) for name in names], axis=0)

    async def follow(self, client: Client) -> None:
        nodes = Watch(client, "/api/v1/nodes", Digest(NodeView, _offer))
        pods = Watch(client, "/api/v1/pods", Digest(PodManifest, _load), selector=_HOLDING)
        await race(nodes.run(self.apply_node), pods.run(self.apply_pod))

    def apply_node(self, update: Update[Offer]) -> None:
        if isinstance(update, Listed):
            for name in self.nodes.keys() - {offer.name for offer in update.items}:
                self._drop_node(name)
            for offer in update.items:
                self._set_node(offer)
            self._nodes_listed.set()
            gc.freeze()  # or else the collector would walk the whole cluster again and again
        elif isinstance(update, Changed):
            self._set_node(update.item)
        else:
            self._drop_node(update.identity.name)

    def apply_pod(self, update: Update[Load]) -> None:
        """A pod that can no longer be read keeps what it held."""
        if isinstance(update, Listed):
            present = {load.uid for load in update.items}
            present.update(each.identity.uid for each in update.unreadable)
            for uid in self._pods.keys() - present:
                self._drop_pod(uid)
            for load in update.items:
                self._set_pod(load)
            self._pods_listed.set()
        elif isinstance(update, Changed):
            self._set_pod(update.item)
        elif isinstance(update, Deleted):
            self._drop_pod(update.identity.uid)

    def _set_node(self, offer: Offer) -> None:
        if offer.capacity is None:
            self._drop_node(offer.name)
            return
        if offer.name not in self._rows:
            if not self._spare:
                size = len(self._table)
                self._table = np.concatenate([self._table, self._table])
                self._spare = list(range(size, 2 * size))
            self._rows[offer.name] = self._spare.pop()
        self.nodes[offer.name] = offer
        self._table[self._rows[offer.name]] = self.used(offer.name) + offer.capacity

    def _drop_node(self, name: str) -> None:
        if self.nodes.pop(name, None):
            self._spare.append(self._rows.pop(name))

    def _set_pod(self, load: Load) -> None:
        if self._pods.get(load.uid) != load:
            self._drop_pod(load.uid)
            self._pods[load.uid] = load
            self._count(load, 1)

    def _drop_pod(self, uid: str) -> None:
        if load := self._pods.pop(uid, None):
            self._count(load, -1)

    def _count(self, load: Load, sign: int) -> None:
        pairs = zip(self.used(load.node), load.requests, strict=True)
        used = self._used[load.node] = tuple(total + sign * part for total, part in pairs)
        if used == NOTHING:
            del self._used[load.node]
        if row := self._rows.get(load.node):
            self._table[row, : len(RESOURCES)] = used


def _offer(node: NodeView) -> Offer:
    capacity = None
    try:
        capacity = node.capacity()
    except Exception as error:
        log.warning("leaving out node %s: %s", node.metadata.name, error)
    return Offer(node.metadata.name, capacity, node.ready, node.assessment())


def _load(pod: PodManifest) -> Load:
    try:
        requests = requests_of(pod)
    except Exception as error:
        log.warning("counting no requests for pod %s: %s", pod.metadata.name, error)
        requests = requests_of(PodManifest())
    return Load(pod.metadata.uid, pod.spec.node_name, requests)
