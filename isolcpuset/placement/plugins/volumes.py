"""Where the pod's claims let it go."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from isolcpuset.placement.cache.pod_index import Query
from isolcpuset.placement.model.affinity import PodSelector
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.plugins.interface import Check, CycleState
from isolcpuset.placement.plugins.node_affinity import matching

CLAIM_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode"
    " already in-use by another pod"
)


def volume_restrictions(state: CycleState, without: Sequence[Pod]) -> Iterator[Check]:
    if claims := state.pod.exclusive_claims:
        neighbours = PodSelector((), frozenset([state.pod.namespace]))
        users = state.count(Query((neighbours,), claims=frozenset(claims)), without)
        yield Check(np.full(len(state.table), not users.any()), CLAIM_IN_USE, curable=True)


def volume_binding(state: CycleState, without: Sequence[Pod]) -> Iterator[Check]:
    for terms, why in state.pod.volume_affinity:
        yield Check(state.table.remember(("volume", terms), partial(matching, state, terms)), why)
