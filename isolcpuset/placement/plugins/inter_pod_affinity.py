"""Required pod affinity and anti-affinity, and the anti-affinity of running pods."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from isolcpuset.placement.cache.pod_index import Counts, Query
from isolcpuset.placement.cache.table import Column, Mask
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.plugins.interface import Check, CycleState

AFFINITY = "node(s) didn't match pod affinity rules"
ANTI_AFFINITY = "node(s) didn't match pod anti-affinity rules"
EXISTING_ANTI_AFFINITY = "node(s) didn't satisfy existing pods anti-affinity rules"


def inter_pod_affinity(state: CycleState, without: Sequence[Pod]) -> Iterator[Check]:
    if state.pod.affinity:
        yield Check(_attracted(state, without), AFFINITY)
    for term in state.pod.anti_affinity:
        counts = state.count(Query((term.peers,)), without)
        yield Check(~_near(state.label(term.topology_key), counts), ANTI_AFFINITY, curable=True)
    for key, counts in _objectors(state, without).items():
        yield Check(~_near(state.table.label(key), counts), EXISTING_ANTI_AFFINITY, curable=True)


def _attracted(state: CycleState, without: Sequence[Pod]) -> Mask:
    """A pod counts only if it meets all the terms. The first of a group goes anywhere."""
    query = Query(tuple(term.peers for term in state.pod.affinity))
    columns = [state.label(term.topology_key) for term in state.pod.affinity]
    counts = state.count(query, without)
    masks = [_near(column, counts) for column in columns]
    if not any(map(np.any, masks)) and query.selects(state.pod, state.namespaces):
        masks = [~column.among([None]) for column in columns]
    return reduce(np.logical_and, masks)


def _objectors(state: CycleState, without: Sequence[Pod]) -> dict[str, Counts]:
    """By topology key, then node: the running pods that shun this one."""
    index, table = state.cache.anti_affinity, state.table
    found: dict[str, Counts] = {}
    for keys, holders in index.against(state.pod, state.namespaces, state.charge):
        for key in table.label_keys & keys:
            found[key] = holders.counts(table) + found.get(key, 0)
    if not found:
        return found
    keys_of = partial(index.keys_of, pod=state.pod, known=state.namespaces, charge=state.charge)
    state.counted[index] = keys_of
    gone = [(pod, keys_of(pod)) for pod in without]
    return {k: state.less(n, [pod for pod, keys in gone if k in keys]) for k, n in found.items()}


def _near(column: Column[str | None], counts: Counts) -> Mask:
    """The nodes that share a value of that label with one that has a count."""
    near: Mask = (np.bincount(column.codes, counts) > 0)[column.codes] & ~column.among([None])
    return near
