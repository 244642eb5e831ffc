"""The `pigeon-holing` priority of each candidate node."""

import numpy as np

from isolcpuset.errors import InputError, within
from isolcpuset.extender.amounts import NodeView, requests_of
from isolcpuset.extender.protocol import Arguments, each_node, node_of
from isolcpuset.extender.usage import WIDTH, Usage
from isolcpuset.placement.plugins.objectives import (
    RESOURCES,
    Floats,
    Objective,
    demand_of,
    priorities,
)


class Scorer:
    """With no `usage`, the nodes' annotations say what is in use."""

    def __init__(self, objective: Objective, usage: Usage | None) -> None:
        self._objective, self._usage = objective, usage
        self._weighed = sorted({*range(objective.resources), objective.prime})

    def scores(self, arguments: Arguments) -> list[int]:
        """A node of which nothing is known scores 0, and is no part of the fleet."""
        demand = demand_of(dict(zip(RESOURCES, requests_of(arguments.pod), strict=True)))
        rows = self._rows(arguments)
        # The caller chooses a UID's length. Without one, a retry cannot be told from a new pod.
        uid = arguments.pod.metadata.uid
        self._objective.history.observe(hash(uid) if uid else object(), demand)
        known = ~np.isnan(rows[:, 0])
        columns = np.ascontiguousarray(rows[known].T)
        used, capacity = columns[: len(RESOURCES)], columns[len(RESOURCES) :]
        asked = [index for index in self._weighed if demand[index]]
        fits = np.asarray((used[asked] + demand[asked, None] <= capacity[asked]).all(axis=0))
        scores = np.zeros(len(rows), dtype=np.int64)
        scores[known] = priorities(self._objective.values(used, capacity, demand), fits)
        listed: list[int] = scores.tolist()
        return listed

    def _rows(self, arguments: Arguments) -> Floats:
        if arguments.nodes is not None:
            rows = np.full((len(arguments.nodes), WIDTH), np.nan)
            if known := each_node(arguments.nodes, lambda raw: self._row(node_of(raw))):
                rows[list(known)] = list(known.values())
            return rows
        if self._usage is None:
            raise InputError(
                "got only the names of nodes, and no cluster is watched",
                hint="set nodeCacheCapable to false, or start with --watch or --kubeconfig",
            )
        return self._usage.rows(arguments.names)

    def _row(self, node: NodeView) -> tuple[float, ...]:
        with within(f"node {node.metadata.name[:253]}"):
            used = self._usage.used(node.metadata.name) if self._usage else node.requested()
            return used + node.capacity()
