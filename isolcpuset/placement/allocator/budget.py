"""A limit on a search. It counts steps, not time, so the same input gives the same answer."""


class OutOfBudget(Exception):
    """The search was stopped, which says nothing about whether the request fits."""


class Budget:
    __slots__ = ("steps",)

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def spend(self, steps: int = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise OutOfBudget
