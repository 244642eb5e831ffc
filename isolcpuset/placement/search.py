"""The exact search for a place for every group of a request, on one node.

Each group is first tried only in the widest places that its `align` allows, since whatever fits
in a narrower one fits there too. Once all fit, each is drawn in as far as the others permit.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from isolcpuset.placement import supply
from isolcpuset.placement.request import Align, Group, Request
from isolcpuset.placement.shape import GpuSlot, Place, Pool, Port, names_model, within
from isolcpuset.placement.supply import Budget, Claim, OutOfBudget, Quota
from isolcpuset.placement.vacancy import Vacancy

POLISH_STEPS = 3000  # for each attempt to improve on a plan that already fits


class Plan(NamedTuple):
    """Parallel lists, with an item for each group and a last one for any helpers."""

    claims: list[Claim]
    cores: list[Quota]
    gpus: list[list[GpuSlot]]
    ports: list[list[Port]]
    pages: list[list[Pool]]


class Search:
    def __init__(self, request: Request, vacancy: Vacancy, budget: Budget) -> None:
        self.vacancy = vacancy
        self.budget = budget
        self.groups = list(request.groups)
        if request.helpers.cpus:
            helpers = request.helpers
            self.groups.append(Group("helpers", helpers.cpus, helpers.smt, align=Align.NONE))
        model = request.gpu_model
        self.gpus = [gpu for gpu in vacancy.gpus if model is None or names_model(model, gpu.model)]
        self.cores = supply.count_cores(vacancy.cores)
        # The cores are in ascending order, so this puts the lowest free CPU ids first.
        numa = [core.place for core in vacancy.cores if core.place]
        self.numa = list(dict.fromkeys(numa + [(node,) for node in vacancy.shape.numa]))

    def run(self) -> Plan | None:
        """Raises OutOfBudget only if it has neither found a plan nor ruled one out."""
        plan = self._best_plan()
        return plan and self._tightened(plan)

    def fit(self, claims: list[Claim]) -> Plan | None:
        self.budget.spend(len(claims))
        if (
            (gpus := supply.assign_gpus(claims, self.gpus)) is None
            or (cores := supply.core_quotas(claims, self.cores, self.budget)) is None
            or (pages := supply.assign_pages(claims, self.vacancy.pools)) is None
            or (ports := supply.assign_ports(claims, self.vacancy.ports, self.budget)) is None
        ):
            return None
        return Plan(claims, cores, gpus, ports, pages)

    def widest_places(self, group: Group) -> list[Place]:
        if group.align is Align.NONE:
            return [()]
        if needs_switch(group):
            switches = self.vacancy.shape.switches
            return [top for numa in self.numa for top in switches if top[:-1] == numa]
        return self.numa

    def _best_plan(self) -> Plan | None:
        """Of the plans that fit, the one that crowds its groups onto the fewest NUMA nodes."""
        aligned = [i for i, group in enumerate(self.groups) if group.align is not Align.NONE]
        twins = [self._earlier_twin(index) for index in range(len(self.groups))]
        best: Plan | None = None
        best_skew = -1

        def extend(claims: list[Claim], step: int) -> None:
            nonlocal best, best_skew
            # Groups not yet placed claim the whole machine, which prunes but never wrongly.
            ceiling = self._skew(claims) + len(aligned) - step
            if ceiling <= best_skew or (plan := self.fit(claims)) is None:
                return
            if step == len(aligned):
                if best is None:
                    self.budget = Budget(POLISH_STEPS)
                best, best_skew = plan, ceiling
                return
            index = aligned[step]
            places = self.widest_places(self.groups[index])
            twin = twins[index]
            for place in places[0 if twin is None else places.index(claims[twin].place) :]:
                extend(_moved(claims, index, place), step + 1)

        try:
            extend([Claim(group, ()) for group in self.groups], 0)
        except OutOfBudget:
            if best is None:
                raise
        return best

    def _earlier_twin(self, index: int) -> int | None:
        """The last group before it that differs only in name: swapping them changes nothing."""
        wants = [group.wants() for group in self.groups[: index + 1]]
        return next((i for i in reversed(range(index)) if wants[i] == wants[index]), None)

    def _skew(self, claims: Sequence[Claim]) -> int:
        counts = Counter(claim.place[:1] for claim in claims)
        loads = [counts[numa] for numa in self.numa] or [0]
        return max(loads) - min(loads)

    def _tightened(self, plan: Plan) -> Plan:
        for index in supply.narrowest_first(plan.claims):
            self.budget = Budget(POLISH_STEPS)
            with suppress(OutOfBudget):
                for place in self._narrower_places(plan.claims[index]):
                    if better := self.fit(_moved(plan.claims, index, place)):
                        plan = better
                        break
        return plan

    def _narrower_places(self, claim: Claim) -> Iterator[Place]:
        """Nearest first. Only `align: pcie` leaves its NUMA node for a nearer switch."""
        group, place = claim
        tiers = self.vacancy.shape.switches
        if needs_switch(group):
            nearer = [switch for switch in tiers if tiers[switch] < tiers[place]]
            yield from sorted(nearer, key=lambda switch: (tiers[switch], switch[0] != place[0]))
        elif group.devices > 1:
            yield from sorted((s for s in tiers if within(s, place)), key=tiers.__getitem__)
        if not place:
            yield from self.numa


def needs_switch(group: Group) -> bool:
    """A lone device has nothing to share a switch with."""
    return group.align is Align.PCIE and group.devices > 1


def _moved(claims: list[Claim], index: int, place: Place) -> list[Claim]:
    return [*claims[:index], Claim(claims[index].group, place), *claims[index + 1 :]]
