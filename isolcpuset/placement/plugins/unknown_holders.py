"""Nodes on which a pod may hold any hardware, since its allocation cannot be read."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from isolcpuset.placement.cache.table import Mask
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.plugins.interface import Check, CycleState


def unknown_holders(state: CycleState, without: Sequence[Pod]) -> Iterator[Check]:
    table, gone = state.table, {pod.uid for pod in without}
    if state.pod.request.is_empty or not table.unreadable.any():
        return

    def staying(row: int) -> list[str]:
        return [key for uid, key in table.infos[row].unknown_holders.items() if uid not in gone]

    def why(dropped: Mask) -> Counter[str]:
        holders = (min(staying(row)) for row in np.flatnonzero(dropped).tolist())
        return Counter(f"node(s) had a pod whose allocation is unreadable ({h})" for h in holders)

    passing = ~table.unreadable
    for row in {table.rows[pod.node or ""] for pod in without}:
        passing[row] = not staying(row)
    yield Check(passing, why, curable=True)
