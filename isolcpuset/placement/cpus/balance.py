"""Which NUMA nodes give CPUs, so that what stays free is most even.

The kubelet scores every subset of every combination of nodes, and keeps the first best. This
visits them in the same order, but skips any that repeats an earlier one's free counts or cannot
win. Past EXACT_NODES it also stops after STEPS partial choices, and keeps the best so far.
"""

from collections.abc import Callable, Iterator, Sequence
from heapq import heapify, heapreplace
from math import inf, isqrt
from typing import NamedTuple

EXACT_NODES = 8
STEPS = 2000

Nodes = tuple[int, ...]  # positions in `Split.room`


class Split(NamedTuple):
    room: list[int]  # each node's free CPUs, in the kubelet's order
    width: int  # how many nodes give `share` each
    share: int
    extras: int  # how many more groups they give between them
    group: int


def best_split(split: Split) -> tuple[Nodes, Nodes]:
    """The nodes that give a share, and the one that gives each extra group. Some must suffice."""
    if split.width == len(split.room) and not split.extras:
        return tuple(range(split.width)), ()
    return _Search(split).run()


class _Search:
    """Every choice leaves the same total, so its score depends only on its gain: how far it
    lowers the sum of the squares of the free counts."""

    def __init__(self, split: Split) -> None:
        self.room, self.width, self.share, self.extras, self.group = split
        self.total = sum(self.room) - self.width * self.share - self.extras * self.group
        self.squares = sum(cpus * cpus for cpus in self.room)
        self.steps = inf if len(self.room) <= EXACT_NODES else STEPS
        self.best: tuple[Nodes, Nodes] = (), ()
        self.to_beat = inf

    def run(self) -> tuple[Nodes, Nodes]:
        able = [node for node, cpus in enumerate(self.room) if cpus >= self.share]
        self._start_from(sorted(able, key=lambda node: -self.room[node])[: self.width])
        for members in self._choices(able, self.width, self._most_from_members):
            for givers in self._givers(members):
                self._consider(members, givers)
        return self.best

    def _start_from(self, roomiest: list[int]) -> None:
        """A good guess prunes most choices. It still loses a tie to any that comes before it."""
        members = tuple(sorted(roomiest))
        for size in range(self.extras, -1, -1):
            self._consider(members, sorted(roomiest[:size]))
        self.to_beat += 1

    def _givers(self, members: Nodes) -> Iterator[Nodes]:
        if not self.extras:
            yield ()
            return
        able = [node for node in members if self.room[node] >= self.share + self.group]
        base = sum(_gain(self.room[node], self.share) for node in members)

        def most(room: list[int]) -> float:
            left = [cpus - self.share for cpus in room]
            first = sum(_gain(cpus, self.group) for cpus in left)
            left = [cpus - self.group for cpus in left]
            return base + first + self._levelled(left, self.extras - len(left))

        for size in range(len(able), 0, -1):
            idle = max(size - self.extras, 0)  # the last of a large subset never get a turn
            yield from self._choices(able[: len(able) - idle], size - idle, most)

    def _choices(
        self, nodes: list[int], size: int, most: Callable[[list[int]], float]
    ) -> Iterator[Nodes]:
        """Combinations in lexicographic order. `most` bounds the gain from these free counts,
        and never falls when one of them rises."""
        room = [self.room[node] for node in nodes]
        stack: list[Nodes] = [()]
        while stack and self.steps > 0:
            self.steps -= 1
            chosen = stack.pop()
            start, missing = chosen[-1] + 1 if chosen else 0, size - len(chosen)
            hoped = [room[at] for at in chosen] + sorted(room[start:], reverse=True)[:missing]
            if self._score(most(hoped)) >= self.to_beat:
                continue
            if missing:
                # Of the nodes with one free count, only the first is worth a try.
                first = {room[at]: at for at in range(len(room) - missing, start - 1, -1)}
                stack += [(*chosen, at) for at in sorted(first.values(), reverse=True)]
            else:
                yield tuple(nodes[at] for at in chosen)

    def _most_from_members(self, room: list[int]) -> float:
        shares = sum(_gain(cpus, self.share) for cpus in room)
        return shares + self._levelled([cpus - self.share for cpus in room], self.extras)

    def _levelled(self, left: list[int], groups: int) -> float:
        """The gain if each group came from the roomiest node, which no round robin beats."""
        heap = [-cpus for cpus in left]
        heapify(heap)
        gain = 0
        for _ in range(groups):
            if -heap[0] < self.group:
                return -inf
            gain += _gain(-heapreplace(heap, heap[0] + self.group), self.group)
        return gain

    def _consider(self, members: Nodes, givers: Sequence[int]) -> None:
        taken = dict.fromkeys(members, self.share)
        turns: list[int] = []
        while len(turns) < self.extras:
            givers = [node for node in givers if self.room[node] - taken[node] >= self.group]
            if not givers:
                return
            for node in givers[: self.extras - len(turns)]:
                taken[node] += self.group
                turns.append(node)
        score = self._score(sum(_gain(self.room[node], cpus) for node, cpus in taken.items()))
        if score < self.to_beat:
            self.best, self.to_beat = (members, tuple(turns)), score

    def _score(self, gain: float) -> float:
        """The standard deviation in thousandths, from a mean that is rounded likewise."""
        if gain == -inf:
            return inf
        nodes = len(self.room)
        mean = (2000 * self.total + nodes) // (2 * nodes)
        spread = 10**6 * (self.squares - int(gain)) - 2000 * mean * self.total + nodes * mean**2
        return (isqrt(4 * spread // nodes) + 1) // 2


def _gain(cpus: int, taken: int) -> int:
    return taken * (2 * cpus - taken)
