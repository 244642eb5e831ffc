"""Every node, and what each pod holds on it.

    choose -> assume -> confirm -> release
                     -> forget

A pod holds its hardware from `assume`, so the next decision cannot give it away while the
binding is in flight. Events may be missed, repeated or reordered: `confirm` needs no `assume`
before it, `forget` cannot undo a `confirm`, and pods may come before their node or outlive it.
"""

from collections.abc import Callable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from isolcpuset.api.allocation import Allocation
from isolcpuset.placement.cache.node_info import NodeInfo
from isolcpuset.placement.cache.pod_index import AntiAffinityIndex, PodIndex
from isolcpuset.placement.cache.reservations import Reservations
from isolcpuset.placement.cache.table import Table
from isolcpuset.placement.cycle.schedule import Trial
from isolcpuset.placement.hardware.available import Available
from isolcpuset.placement.model.node import Node
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.model.selectors import Toleration
from isolcpuset.placement.model.settings import DEFAULTS, Settings
from isolcpuset.placement.plugins import filters
from isolcpuset.placement.plugins.company import Company
from isolcpuset.placement.plugins.scores import Ranker


class Placement(Struct, frozen=True):
    node: str
    allocation: Allocation


class Unschedulable(Struct, frozen=True):
    message: str  # in kube-scheduler's form


class Cache:
    """Has a single writer. Pods are known by UID, since a name can be reused."""

    def __init__(
        self, settings: Settings = DEFAULTS, clock: Callable[[], float] = lambda: 0.0
    ) -> None:
        """The clock, in seconds, serves only `gpu_quiet_seconds`."""
        self.settings = settings
        self._clock = clock
        self._books: dict[str, NodeInfo] = {}
        self._pods: dict[str, Pod] = {}
        self._assumed: set[str] = set()
        self._anti_affinity = AntiAffinityIndex()
        self._pod_index = PodIndex(self._pods)
        self._table = Table(self._books)
        self._ranker = Ranker(settings)
        self._reservations = Reservations(settings.reservations, self._books)

    def __contains__(self, uid: str) -> bool:
        return uid in self._pods

    def nodes(self) -> list[Node]:
        return [info.node for info in self._books.values() if info.node]

    def node(self, name: str) -> Node | None:
        return self._books[name].node if name in self._books else None

    def pods(self) -> list[Pod]:
        """Every pod that holds something, assumed or confirmed."""
        return list(self._pods.values())

    def pods_on(self, name: str) -> list[Pod]:
        return list(self._books[name].pods.values()) if name in self._books else []

    def is_assumed(self, uid: str) -> bool:
        return uid in self._assumed

    def available(self, name: str) -> Available | None:
        """The free hardware of a node, if its inventory and what its pods hold are known."""
        info = self._books.get(name)
        return None if info is None or info.unknown_holders else info.available()

    def strays(self, name: str) -> dict[str, list[str]]:
        """By pod, the hardware that its allocation names and the node no longer offers."""
        info = self._books.get(name)
        holders = [p for p in info.pods.values() if p.allocation] if info and info.empty else []
        return {p.key: [*lost] for p in holders if info and (lost := info.footprint(p).strays)}

    def set_node(self, node: Node) -> bool:
        """Add or update a node. True if anything changed, so that waiting pods deserve a retry."""
        if self.node(node.name) == node:
            return False
        self._books_of(node.name).set_node(node, self.settings)
        self._table.node_changed(node.name)
        self._changed(node.name)
        return True

    def remove_node(self, name: str) -> None:
        """Its pods keep what they hold, in case it comes back."""
        if self.node(name):
            self._books[name].set_node(None, self.settings)
            self._table.node_changed(name)
            self._changed(name)

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        """None removes it."""
        self._pod_index.set_namespace(name, labels)

    def choose(self, pod: Pod, *, explain: bool = True) -> Placement | Unschedulable:
        """Decide, and book nothing. Most of a refusal's cost is in explaining it."""
        self._table.refresh()
        if pod.node:
            return self._choose_within(pod, pod.node)
        if pod.problem:
            return self._refusal(pod.problem)
        if not self._table:
            return Unschedulable("no nodes available to schedule pods")
        self._ranker.observe(pod)
        outcome = self.trial(pod).best(self._ranker)
        if isinstance(outcome, tuple):
            return Placement(*outcome)
        causes = outcome.causes() if explain else {}
        return self._refusal(", ".join(sorted(f"{n} {cause}" for cause, n in causes.items())))

    def _choose_within(self, pod: Pod, name: str) -> Placement | Unschedulable:
        """For a pod that another scheduler has bound, only hardware is left to decide."""
        node, why = self.node(name), pod.problem or "it is not registered"
        if node and not pod.problem:
            bare = Pod(
                uid=pod.uid,
                name=pod.name,
                namespace=pod.namespace,
                labels=pod.labels,
                tolerations=(Toleration(operator="Exists"),),
                groups=node.groups,
                request=pod.request,
            )
            self._reservations.settle()
            admitted = filters.admit(self._table, bare, self.settings)
            outcome = Trial(self._table, bare, admitted, self._reservations).attempt(name)
            if isinstance(outcome, Allocation):
                return Placement(name, outcome)
            why = ", ".join(outcome.causes)
        return Unschedulable(f"No allocation on {name}, to which the pod is bound: {why}")

    def holding(self, uid: str) -> Allocation | None:
        return self._pods[uid].allocation if uid in self._pods else None

    def trial(self, pod: Pod) -> Trial:
        table = self._table
        table.refresh()
        self._reservations.settle()
        admitted = filters.admit(table, pod, self.settings)
        if (quiet := self.settings.gpu_quiet_seconds) and pod.request.gpus:
            rested = table.disturbed <= self._clock() - quiet
            admitted.keep(rested, f"node(s) had a pod start or stop in the last {quiet:g} s")
        repelled = self._anti_affinity.against(pod, self._pod_index.namespaces)
        is_alone = not (repelled or pod.is_particular)
        company = None if is_alone else Company(table, pod, self._pod_index, repelled)
        return Trial(table, pod, admitted, self._reservations, company)

    def assume(self, pod: Pod, placement: Placement, *, tentative: bool = False) -> None:
        """Book a choice until its binding is confirmed or forgotten.

        A tentative one only keeps others out, and starts no quiet period.
        """
        self._hold(replace(pod, node=placement.node, allocation=placement.allocation))
        if not tentative:
            self._books[placement.node].disturbed = self._clock()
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
        if known is None:
            return False
        looks_new = known.labels != pod.labels or known.terminating != pod.terminating
        return _holdings(known) != _holdings(pod) or (looks_new and self._pod_index.was_asked)

    def forget(self, uid: str) -> bool:
        """Undo `assume` after a failed binding. True if that freed something."""
        return uid in self._assumed and self._drop(uid) is not None

    def release(self, uid: str) -> bool:
        """Free what a pod held, as it is gone for good. True if it held anything."""
        self._ranker.forget(uid)
        pod = self._drop(uid)
        if pod and pod.allocation and pod.node in self._books:
            self._books[pod.node].disturbed = self._clock()
        return pod is not None

    def _hold(self, pod: Pod) -> None:
        assert pod.node is not None
        known = self._pods.get(pod.uid)
        if known and _holdings(known) == _holdings(pod):  # as nearly every update of a pod is
            self._assumed.discard(pod.uid)
            self._books[pod.node].pods[pod.uid] = pod
            self._reservations.changed(pod.node)
            if known.anti_affinity:
                self._anti_affinity.add(known, -1)
        else:
            self._drop(pod.uid)
            self._books_of(pod.node).add(pod)
            self._changed(pod.node)
        self._pods[pod.uid] = pod
        self._pod_index.changed(pod.uid)
        if pod.anti_affinity:
            self._anti_affinity.add(pod, 1)

    def _drop(self, uid: str) -> Pod | None:
        pod = self._pods.pop(uid, None)
        if pod:
            assert pod.node is not None
            self._assumed.discard(uid)
            self._pod_index.changed(uid)
            if pod.anti_affinity:
                self._anti_affinity.add(pod, -1)
            self._books[pod.node].remove(pod)
            self._changed(pod.node)
        return pod

    def _books_of(self, name: str) -> NodeInfo:
        return self._books.get(name) or self._books.setdefault(name, NodeInfo())

    def _changed(self, name: str) -> None:
        self._table.pods_changed(name)
        self._reservations.changed(name)
        if not (self._books[name].node or self._books[name].pods):
            del self._books[name]

    def _refusal(self, why: str) -> Unschedulable:
        stop = "" if why.endswith("?") else "."
        return Unschedulable(f"0/{len(self._table)} nodes are available: {why}{stop}")


def _holdings(pod: Pod) -> tuple[object, ...]:
    return pod.node, pod.allocation, pod.holds_unknown, pod.resources
