"""A limit on a decision. It counts steps, not time, so the same input gives the same answer.

A step is about 4 microseconds of work.
"""

DECISION_STEPS = 33_000  # over all nodes and all rules


class OutOfBudget(Exception):
    """The work was stopped, which says nothing about whether the pod fits."""


class Budget:
    __slots__ = ("limit", "spent")

    def __init__(self, limit: int = DECISION_STEPS) -> None:
        self.limit, self.spent = limit, 0

    @property
    def left(self) -> int:
        return self.limit - self.spent

    def spend(self, steps: int = 1) -> None:
        self.spent += steps
        if self.spent > self.limit:
            raise OutOfBudget
