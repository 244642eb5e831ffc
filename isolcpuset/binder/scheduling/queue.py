"""The order in which unbound pods get their turn."""

import heapq
import itertools
from typing import NamedTuple


class _Entry(NamedTuple):
    rank: int  # the priority, negated
    ticket: int
    uid: str


class Queue:
    """Pods by UID. Each is fresh, woken for a retry, or parked until the cluster changes.

    The highest priority goes first, then the one that has been ready longest. Retries go in rounds,
    so pods that are woken again and again cannot starve one of lower priority.
    """

    def __init__(self) -> None:
        self._fresh: list[_Entry] = []
        self._woken: list[_Entry] = []
        self._next_round: list[_Entry] = []
        self._tickets: dict[str, int] = {}  # a heap entry with any other ticket is dead
        self._parked: dict[str, int] = {}  # priorities
        self._sociable: set[str] = set()
        self._alarms: list[tuple[float, str]] = []
        self._alarm_of: dict[str, float] = {}
        self._counter = itertools.count()

    @property
    def ready(self) -> int:
        return len(self._tickets)

    @property
    def parked(self) -> int:
        return len(self._parked)

    def push(self, uid: str, priority: int) -> None:
        """Make a pod fresh."""
        self._enter(self._fresh, uid, priority)

    def has_next(self, *, retries: bool) -> bool:
        return self._next_heap(retries) is not None

    def pop(self, *, retries: bool) -> str | None:
        """Without `retries`, woken pods stay where they are."""
        heap = self._next_heap(retries)
        if heap is None:
            return None
        uid = heapq.heappop(heap).uid
        del self._tickets[uid]
        return uid

    def park(self, uid: str, priority: int, *, sociable: bool = False) -> None:
        """A sociable pod is one that another pod's arrival may help."""
        self._parked[uid] = priority
        if sociable:
            self._sociable.add(uid)

    def wake(self) -> None:
        for uid, priority in list(self._parked.items()):
            self._enter(self._next_round, uid, priority)

    def wake_sociable(self) -> None:
        for uid in sorted(self._sociable):
            self._enter(self._next_round, uid, self._parked[uid])

    def set_alarm(self, uid: str, due: float) -> None:
        """A pod has one alarm: the earliest that it was given."""
        if due < self._alarm_of.get(uid, float("inf")):
            self._alarm_of[uid] = due
            heapq.heappush(self._alarms, (due, uid))

    def next_alarm(self) -> float | None:
        return self._alarms[0][0] if self._alarms else None

    def ring(self, now: float) -> None:
        while self._alarms and self._alarms[0][0] <= now:
            due, uid = heapq.heappop(self._alarms)
            if self._alarm_of.get(uid) == due:
                del self._alarm_of[uid]
                if uid in self._parked:
                    self._enter(self._next_round, uid, self._parked[uid])

    def remove(self, uid: str) -> None:
        for pods in (self._tickets, self._parked, self._alarm_of):
            pods.pop(uid, None)
        self._sociable.discard(uid)

    def _enter(self, heap: list[_Entry], uid: str, priority: int) -> None:
        self._parked.pop(uid, None)
        self._sociable.discard(uid)
        ticket = self._tickets[uid] = next(self._counter)
        heapq.heappush(heap, _Entry(-priority, ticket, uid))

    def _next_heap(self, retries: bool) -> list[_Entry] | None:
        if retries and not self._is_live(self._woken):
            self._woken, self._next_round = self._next_round, []
        heaps = (self._fresh, self._woken) if retries else (self._fresh,)
        return min(filter(self._is_live, heaps), key=lambda heap: heap[0], default=None)

    def _is_live(self, heap: list[_Entry]) -> bool:
        while heap and self._tickets.get(heap[0].uid) != heap[0].ticket:
            heapq.heappop(heap)
        return bool(heap)
