"""What keeps a pod off a node however empty it is, in kube-scheduler's words where it has any."""

from collections.abc import Iterable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from isolcpuset.placement.allocator import reasons
from isolcpuset.placement.cache.table import Column, Mask, Table
from isolcpuset.placement.model.node import Node
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.model.selectors import NodeSelectorTerm, Requirement, Taint
from isolcpuset.placement.model.settings import Settings
from isolcpuset.placement.plugins.interface import FilterResult

# A cordon counts from the moment it is set, before the controller adds this taint.
_CORDON = Taint("node.kubernetes.io/unschedulable")


class _Standing(NamedTuple):
    ready: bool
    cordoned: bool
    taints: tuple[Taint, ...]
    maintenance: bool
    groups: frozenset[str]


def admit(table: Table, pod: Pod, settings: Settings) -> FilterResult:
    """Pods that ask alike, as replicas do, share the answer."""
    request = pod.request
    selector = tuple(pod.node_selector.items())
    asks = pod.tolerations, pod.groups, selector, pod.node_affinity
    models = request.cpu_model, request.gpu_model, request.gpus
    return table.remember((asks, models), lambda: _admit(table, pod, settings)).copy()


def selects(table: Table, terms: Iterable[NodeSelectorTerm]) -> Mask:
    """The nodes that match any of the terms. An empty term matches none."""
    selected = np.zeros(len(table), dtype=bool)
    for term in terms:
        masks = [_meets(table.label(rule.key), rule) for rule in term.match_expressions]
        masks += [
            _meets(table.column(("field", rule.key), partial(_field, rule.key)), rule)
            for rule in term.match_fields
        ]
        if masks:
            selected |= reduce(np.logical_and, masks)
    return selected


def selected(table: Table, pod: Pod) -> Mask:
    """By the pod's node selector and required node affinity."""

    def compute() -> Mask:
        masks = [table.label(key).among([value]) for key, value in pod.node_selector.items()]
        if pod.node_affinity is not None:
            masks.append(selects(table, pod.node_affinity))
        return reduce(np.logical_and, masks, np.ones(len(table), dtype=bool))

    return table.remember(("selected", *pod.node_selector.items(), pod.node_affinity), compute)


def tolerated(table: Table, pod: Pod) -> Mask:
    def bearable(taints: tuple[Taint, ...]) -> bool:
        return all(taint.effect == "PreferNoSchedule" or pod.tolerates(taint) for taint in taints)

    taints = table.column("taints", lambda node: node.taints)
    return table.remember(("tolerated", pod.tolerations), lambda: taints.map(bearable))


def _admit(table: Table, pod: Pod, settings: Settings) -> FilterResult:
    sieve = FilterResult(len(table))
    standing = table.column("standing", _standing)
    sieve.keep_without(standing.derive(lambda each: _obstacle(pod, each)))
    sieve.keep(selected(table, pod), "node(s) didn't match Pod's node affinity/selector")
    sieve.keep_without(table.column("problem", _problem))
    request, shapes = pod.request, table.column("shape", lambda node: node.shape)
    if request.cpu_model:
        has_it = shapes.map(lambda shape: bool(shape and shape.has_cpu_model(request.cpu_model)))
        sieve.keep(has_it, reasons.other_cpu_model(request))
    if model := request.gpu_model:
        gpus = shapes.map(lambda shape: shape.gpus_of_model(model).bit_count() if shape else 0, int)
        sieve.keep(gpus >= request.gpus, f"Insufficient {model} GPUs")
    if request.gpus:
        tables = table.column("partitions", lambda node: node.partition_table)
        sieve.keep_without(tables.derive(lambda name: _unknown_table(name, settings)))
    return sieve


def _standing(node: Node) -> _Standing:
    return _Standing(node.ready, node.cordoned, node.taints, node.maintenance, node.groups)


def _obstacle(pod: Pod, node: _Standing) -> str | None:
    if not node.ready:
        return "node(s) were not ready"
    if node.cordoned and not pod.tolerates(_CORDON):
        return "node(s) were unschedulable"
    for taint in node.taints:
        if taint.effect != "PreferNoSchedule" and not pod.tolerates(taint):
            return f"node(s) had untolerated taint {{{taint.key}: {taint.value}}}"
    if node.maintenance:
        return "node(s) were under maintenance"
    if node.groups.isdisjoint(pod.groups):
        return "node(s) were in none of the pod's node groups"
    return None


def _problem(node: Node) -> str | None:
    problem = node.problem or (None if node.shape else "no isolcpuset labels")
    return problem and f"node(s) had {problem}"


def _unknown_table(name: str | None, settings: Settings) -> str | None:
    known = name is None or settings.table(name)
    return None if known else f"node(s) named an unknown GPU partition table ({name})"


def _field(key: str, node: Node) -> str | None:
    return node.name if key == "metadata.name" else None


def _meets(column: Column[str | None], rule: Requirement) -> Mask:
    if rule.operator in ("In", "NotIn"):  # a label such as the host name has a value for each node
        listed = column.among(rule.values)
        return listed if rule.operator == "In" else ~listed
    return column.map(lambda value: rule.matches({} if value is None else {rule.key: value}))
