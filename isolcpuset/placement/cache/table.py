"""The fleet as arrays, with a row for each node in order of name, to judge all nodes at once."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from isolcpuset.placement.cache.node_info import NodeInfo
from isolcpuset.placement.cache.totals import ABSENT, MOST, Grid, write_totals
from isolcpuset.placement.hardware.available import Available
from isolcpuset.placement.hardware.partitions import smallest_holes
from isolcpuset.placement.model.node import Node

Mask = NDArray[np.bool_]
T = TypeVar("T")
V = TypeVar("V", bound=Hashable)
W = TypeVar("W", bound=Hashable)

MAX_REMEMBERED = 512


class Column(Generic[V]):
    """A fact about each node. Few values occur, so a question is asked once for each."""

    def __init__(self, facts: list[V]) -> None:
        self.code_of: dict[V, int] = {}
        codes = [self.code_of.setdefault(fact, len(self.code_of)) for fact in facts]
        self.codes = np.array(codes, dtype=np.intp)
        self.values = list(self.code_of)

    def map(self, ask: Callable[[V], object], dtype: type = bool) -> NDArray[Any]:
        return np.array([ask(value) for value in self.values], dtype=dtype)[self.codes]

    def derive(self, ask: Callable[[V], W]) -> "Column[W]":
        derived = Column([ask(value) for value in self.values])
        derived.codes = derived.codes[self.codes]
        return derived

    def among(self, values: Iterable[V]) -> Mask:
        listed = np.zeros(len(self.values), dtype=bool)
        listed[[self.code_of[value] for value in values if value in self.code_of]] = True
        return listed[self.codes]


class Resource(NamedTuple):
    allocatable: NDArray[np.float64]
    free: NDArray[np.float64]


class Table:
    """Follows the books lazily: `refresh` before reading."""

    def __init__(self, info: Mapping[str, NodeInfo]) -> None:
        self._all_books = info
        self.names: list[str] = []
        self.rows: dict[str, int] = {}
        self.nodes: list[Node] = []
        self.info: list[NodeInfo] = []
        self.grid = Grid()
        self.totals = np.zeros((*self.grid.size, 0), dtype=np.int16)  # cell, column, node
        # By number of GPUs, then node: `smallest_holes`, MOST for none, and 0 without a table.
        self.partition_holes = np.zeros((1, 0), dtype=np.int16)
        self.unreadable = np.zeros(0, dtype=bool)
        self.disturbed = np.zeros(0)
        self._shown: list[Available | None] = []  # what `totals` were made from
        self._resources: dict[str, Resource] = {}
        self._remembered: dict[Hashable, Any] = {}
        self._stale: set[str] = set()
        self._nodes_changed = False

    def __len__(self) -> int:
        return len(self.names)

    def pods_changed(self, name: str) -> None:
        self._stale.add(name)

    def node_changed(self, name: str) -> None:
        self._stale.add(name)
        self._nodes_changed = True

    def refresh(self) -> None:
        if self._nodes_changed:
            self._rearrange()
        for name in self._stale:
            if name in self.rows:
                self._write(self.rows[name])
        self._stale.clear()

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Something that depends on the nodes but not on their pods, kept until a node changes."""
        if key in self._remembered:
            value: T = self._remembered.pop(key)
        else:
            value = compute()
            if len(self._remembered) >= MAX_REMEMBERED:
                del self._remembered[next(iter(self._remembered))]
        self._remembered[key] = value
        return value

    def column(self, key: Hashable, fact: Callable[[Node], V]) -> Column[V]:
        return self.remember(key, lambda: Column([fact(node) for node in self.nodes]))

    def label(self, key: str) -> Column[str | None]:
        return self.column(("label", key), lambda node: node.labels.get(key))

    def resource(self, name: str) -> Resource:
        if name not in self._resources:
            allocatable = np.array([node.allocatable.get(name, 0) for node in self.nodes], float)
            if not allocatable.any():  # pods can name any resource, so these are not kept
                return Resource(allocatable, allocatable)
            requested = np.array([info.requested[name] for info in self.info], float)
            self._resources[name] = Resource(allocatable, allocatable - requested)
        return self._resources[name]

    def _rearrange(self) -> None:
        nodes = {name: info.node for name, info in self._all_books.items() if info.node}
        self.names = sorted(nodes)
        self.nodes = [nodes[name] for name in self.names]
        self.info = [self._all_books[name] for name in self.names]
        grid = Grid.around({node.shape for node in self.nodes if node.shape})
        if grid != self.grid or not self.rows:
            self.grid = grid
            self.totals = np.zeros((*grid.size, len(self)), dtype=np.int16)
            self.partition_holes = np.zeros((grid.gpus + 1, len(self)), dtype=np.int16)
            self.unreadable = np.zeros(len(self), dtype=bool)
            self.disturbed = np.zeros(len(self))
            self._shown = [None] * len(self)
            self._stale.update(self.names)
        elif self.names != list(self.rows):
            # A new node borrows the first row, and is stale.
            old = np.array([self.rows.get(name, 0) for name in self.names], dtype=np.intp)
            self._shown = [self._shown[row] for row in old.tolist()]
            self.totals = self.totals.take(old, axis=2)
            self.partition_holes = self.partition_holes.take(old, axis=1)
            self.unreadable, self.disturbed = self.unreadable[old], self.disturbed[old]
        self.rows = {name: row for row, name in enumerate(self.names)}
        self._resources.clear()
        self._remembered.clear()
        self._nodes_changed = False

    def _write(self, row: int) -> None:
        info, node = self.info[row], self.nodes[row]
        available = info.available()
        if available:
            write_totals(self.totals[:, :, row], self.grid, available, self._shown[row])
        else:
            self.totals[:, :, row] = ABSENT
        self._shown[row] = available
        if available and info.partitions:
            holes = smallest_holes(info.partitions, available.gpu_mask)
            self.partition_holes[:, row] = [holes.get(n, MOST) for n in range(self.grid.gpus + 1)]
        elif self.partition_holes[0, row]:
            self.partition_holes[:, row] = 0
        self.unreadable[row] = bool(info.unknown_holders)
        self.disturbed[row] = info.disturbed
        for name, resource in self._resources.items():
            resource.free[row] = node.allocatable.get(name, 0) - info.requested[name]
