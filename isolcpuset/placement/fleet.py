"""The books: every node, and what each pod holds on it.

    choose -> assume -> confirm -> release
                     -> forget

A pod holds its hardware from `assume`, so the next decision cannot give it away while the
binding is in flight. Events may be missed, repeated or reordered: `confirm` needs no `assume`
before it, `forget` cannot undo a `confirm`, and pods may come before their node or outlive it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from isolcpuset.placement import filters
from isolcpuset.placement.allocation import Allocation
from isolcpuset.placement.matcher import Misfit, match, with_uuids
from isolcpuset.placement.node import Node
from isolcpuset.placement.pod import Pod
from isolcpuset.placement.reasons import OUT_OF_BUDGET
from isolcpuset.placement.vacancy import Vacancy, vacancy_of

SEARCH_STEPS = 100_000
MIN_SEARCH_STEPS = 2_000


class Placement(Struct, frozen=True):
    node: str
    allocation: Allocation


class Refusal(Struct, frozen=True):
    message: str  # in kube-scheduler's form


class Fleet:
    """Has a single writer. Pods are known by UID, since a name can be reused."""

    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._books: dict[str, _Books] = {}
        self._pods: dict[str, Pod] = {}
        self._assumed: set[str] = set()
        self._repelling: dict[str, Pod] = {}  # those with a required anti-affinity
        self._orders: dict[bool, list[Node]] = {}

    def __contains__(self, uid: str) -> bool:
        return uid in self._pods

    def nodes(self) -> list[Node]:
        return list(self._nodes.values())

    def pods(self) -> list[Pod]:
        """Every pod that holds something, assumed or confirmed."""
        return list(self._pods.values())

    def is_assumed(self, uid: str) -> bool:
        return uid in self._assumed

    def vacancy(self, name: str) -> Vacancy | None:
        """The free hardware of a node, if its inventory and what its pods hold are known."""
        node = self._nodes.get(name)
        if node is None or self._books[name].unknown_holders:
            return None
        return self._books[name].vacancy(node)

    def set_node(self, node: Node) -> bool:
        """Add or update a node. True if anything changed, so that waiting pods deserve a retry."""
        if self._nodes.get(node.name) == node:
            return False
        self._nodes[node.name] = node
        self._books.setdefault(node.name, _Books()).invalidate()
        self._orders.clear()
        return True

    def remove_node(self, name: str) -> None:
        """Its pods keep what they hold, in case it comes back."""
        if self._nodes.pop(name, None):
            self._orders.clear()
            self._drop_unused_books(name)

    def choose(self, pod: Pod) -> Placement | Refusal:
        """Decide, and change nothing."""
        if pod.problem:
            return self._refusal(pod.problem)
        if not self._nodes:
            return Refusal("no nodes available to schedule pods")
        shunned = set(self._shunned_domains(pod))
        causes: Counter[str] = Counter()
        for node in self._candidates(wants_gpus=pod.request.gpus > 0):
            # Each search that runs out halves the next, so one pod cannot stall the others.
            steps = max(SEARCH_STEPS >> causes[OUT_OF_BUDGET], MIN_SEARCH_STEPS)
            outcome = self._try(pod, node, shunned, steps)
            if isinstance(outcome, Allocation):
                return Placement(node.name, outcome)
            causes.update(outcome)
        return self._refusal(", ".join(sorted(f"{n} {cause}" for cause, n in causes.items())))

    def assume(self, pod: Pod, placement: Placement) -> None:
        """Book a choice until its binding is confirmed or forgotten."""
        self._hold(replace(pod, node=placement.node, allocation=placement.allocation))
        self._assumed.add(pod.uid)

    def confirm(self, pod: Pod) -> bool:
        """Record a pod that the cluster shows as bound, by any scheduler.

        True if that may have freed something, as when the pod has finished.
        """
        if pod.finished:
            return self.release(pod.uid)
        if pod.node is None:
            return False
        known = self._pods.get(pod.uid)
        if known and pod.allocation is None and pod.uid not in self._assumed:
            # Deleting or garbling the annotation does not stop a pod from using its devices.
            unknown = known.allocation is None and (known.holds_unknown or pod.holds_unknown)
            pod = replace(pod, allocation=known.allocation, holds_unknown=unknown)
        self._hold(pod)
        return known is not None and _holdings(known) != _holdings(pod)

    def forget(self, uid: str) -> bool:
        """Undo `assume` after a failed binding. True if that freed something."""
        return uid in self._assumed and self.release(uid)

    def release(self, uid: str) -> bool:
        """Free what a pod held. True if it was known."""
        pod = self._pods.pop(uid, None)
        if pod is None:
            return False
        assert pod.node is not None
        self._assumed.discard(uid)
        self._repelling.pop(uid, None)
        self._books[pod.node].remove(pod)
        self._drop_unused_books(pod.node)
        return True

    def _hold(self, pod: Pod) -> None:
        assert pod.node is not None
        self.release(pod.uid)
        self._pods[pod.uid] = pod
        self._books.setdefault(pod.node, _Books()).add(pod)
        if pod.anti_affinity:
            self._repelling[pod.uid] = pod

    def _drop_unused_books(self, name: str) -> None:
        if name not in self._nodes and not self._books[name].pods:
            del self._books[name]

    def _candidates(self, *, wants_gpus: bool) -> list[Node]:
        """Nodes by name, except that a pod without GPUs tries those without GPUs first."""

        def rank(node: Node) -> tuple[bool, str]:
            return bool(node.shape and node.shape.gpus) != wants_gpus, node.name

        if wants_gpus not in self._orders:
            self._orders[wants_gpus] = sorted(self._nodes.values(), key=rank)
        return self._orders[wants_gpus]

    def _shunned_domains(self, pod: Pod) -> Iterator[tuple[str, str]]:
        """The node labels that running pods' anti-affinity closes to this one."""
        for other in self._repelling.values():
            node = self._nodes.get(other.node or "")
            for term in other.anti_affinity:
                if (
                    node
                    and term.topology_key in node.labels
                    and term.may_select(pod.namespace, pod.labels, home=other.namespace)
                ):
                    yield term.topology_key, node.labels[term.topology_key]

    def _try(
        self, pod: Pod, node: Node, shunned: set[tuple[str, str]], steps: int
    ) -> Allocation | Sequence[str]:
        books = self._books[node.name]
        if obstacle := filters.obstacle(pod, node):
            return [obstacle]
        vacancy = books.vacancy(node)
        if vacancy is None:
            return [f"node(s) had {node.problem or 'no isolcpuset labels'}"]
        if books.unknown_holders and not pod.request.is_empty:
            holder = min(books.unknown_holders.values())
            return [f"node(s) had a pod whose allocation is unreadable ({holder})"]
        if shunned and not shunned.isdisjoint(node.labels.items()):
            return ["node(s) didn't satisfy existing pods anti-affinity rules"]
        if shortages := filters.shortages(pod, node, books.requested):
            return shortages
        outcome = match(pod.request, vacancy, steps)
        return (
            outcome.causes if isinstance(outcome, Misfit) else with_uuids(outcome, node.gpu_uuids)
        )

    def _refusal(self, why: str) -> Refusal:
        stop = "" if why.endswith("?") else "."
        return Refusal(f"0/{len(self._nodes)} nodes are available: {why}{stop}")


class _Books:
    """One node's pods. What is free is derived from them whenever it is next needed."""

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.requested: Counter[str] = Counter()
        self.unknown_holders: dict[str, str] = {}  # UID to name; any hardware may be theirs
        self._vacancy: Vacancy | None = None

    def add(self, pod: Pod) -> None:
        self.pods[pod.uid] = pod
        self.requested.update(pod.resources)
        if pod.holds_unknown:
            self.unknown_holders[pod.uid] = pod.key
        if pod.allocation:
            self.invalidate()

    def remove(self, pod: Pod) -> None:
        del self.pods[pod.uid]
        self.requested.subtract(pod.resources)
        self.unknown_holders.pop(pod.uid, None)
        if pod.allocation:
            self.invalidate()

    def invalidate(self) -> None:
        self._vacancy = None

    def vacancy(self, node: Node) -> Vacancy | None:
        if self._vacancy is None and node.shape is not None:
            held = [pod.allocation for pod in self.pods.values() if pod.allocation]
            self._vacancy = vacancy_of(node.shape, node.gpu_uuids, held)
        return self._vacancy


def _holdings(pod: Pod) -> tuple[object, ...]:
    return pod.node, pod.allocation, pod.holds_unknown, pod.resources
