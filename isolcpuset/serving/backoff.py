"""How long to wait before trying again."""

import random


class Backoff:
    """Delays that double up to a limit, jittered so that a fleet does not return in step."""

    def __init__(self, *, first: float = 0.1, limit: float = 10.0) -> None:
        self._first = self._delay = first
        self._limit = limit

    def next(self) -> float:
        delay, self._delay = self._delay, min(2 * self._delay, self._limit)
        return random.uniform(delay / 2, delay)

    def reset(self) -> None:
        self._delay = self._first
