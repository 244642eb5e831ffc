"""The order in which unbound pods get their turn."""

import heapq
import itertools


class Queue:
    """Pods by UID. Each is either ready, or parked until the cluster changes.

    The highest priority goes first, then the one that has been ready longest. A pod that is woken
    joins the back of its priority, so pods that never fit cannot starve one that does.
    """

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, str]] = []
        self._tickets: dict[str, int] = {}  # a heap entry with any other ticket is dead
        self._parked: dict[str, int] = {}  # priorities
        self._counter = itertools.count()

    def __len__(self) -> int:
        """How many pods are ready."""
        return len(self._tickets)

    def push(self, uid: str, priority: int) -> None:
        """Make a pod ready. One that is ready already keeps its place."""
        self._parked.pop(uid, None)
        if uid not in self._tickets:
            ticket = self._tickets[uid] = next(self._counter)
            heapq.heappush(self._heap, (-priority, ticket, uid))

    def pop(self) -> str | None:
        while self._heap:
            _, ticket, uid = heapq.heappop(self._heap)
            if self._tickets.get(uid) == ticket:
                del self._tickets[uid]
                return uid
        return None

    def park(self, uid: str, priority: int) -> None:
        self._tickets.pop(uid, None)
        self._parked[uid] = priority

    def wake(self) -> None:
        """Make every parked pod ready."""
        parked, self._parked = self._parked, {}
        for uid, priority in parked.items():
            self.push(uid, priority)

    def remove(self, uid: str) -> None:
        self._tickets.pop(uid, None)
        self._parked.pop(uid, None)
