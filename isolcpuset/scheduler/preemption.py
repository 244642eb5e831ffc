"""Making room for a pod of higher priority, and holding that room until its victims have gone."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from isolcpuset.manifests.budgets import BudgetManifest
from isolcpuset.placement.eviction import cheapest_eviction
from isolcpuset.placement.fleet import Fleet, Placement
from isolcpuset.placement.pod import Pod

_Key = tuple[str, str]  # namespace and name


class Budgets:
    """Disruption budgets, less the evictions that they do not show yet."""

    def __init__(self) -> None:
        self._budgets: dict[str, dict[str, BudgetManifest]] = {}
        self._spent: Counter[_Key] = Counter()

    def clear(self) -> None:
        self._budgets.clear()
        self._spent.clear()

    def set(self, budget: BudgetManifest) -> None:
        meta = budget.metadata
        self._budgets.setdefault(meta.namespace, {})[meta.name] = budget
        del self._spent[meta.namespace, meta.name]

    def remove(self, namespace: str, name: str) -> None:
        self._budgets.get(namespace, {}).pop(name, None)
        del self._spent[namespace, name]

    def allow(self, victims: Iterable[Pod]) -> bool:
        counts: Counter[_Key] = Counter()
        for victim in victims:
            covering = list(self._covering(victim))
            if len(covering) > 1:  # the Eviction API refuses such a pod
                return False
            counts.update(covering)
        return all(
            count + self._spent[namespace, name] <= self._budgets[namespace][name].allowed
            for (namespace, name), count in counts.items()
        )

    def spend(self, victims: Iterable[Pod], *, each: int = 1) -> None:
        for key in (key for victim in victims for key in self._covering(victim)):
            self._spent[key] = max(self._spent[key] + each, 0)

    def _covering(self, pod: Pod) -> Iterator[_Key]:
        for name, budget in self._budgets.get(pod.namespace, {}).items():
            if budget.spec.selector and budget.spec.selector.matches(pod.labels):
                yield pod.namespace, name


@dataclass(eq=False)
class Hold:
    """In the fleet it is an assumed pod, which overlaps its victims."""

    pod: Pod
    placement: Placement
    victims: list[Pod]  # those that must yet be told to go
    awaited: set[str]  # the UIDs of all that have yet to be gone
    displaced: list[Pod]  # of lower priority, which lose their own holds to this one
    until: float = float("inf")  # once they have gone, when it lapses


class Preemptor:
    def __init__(self, fleet: Fleet) -> None:
        self.budgets = Budgets()
        self.holds: dict[str, Hold] = {}  # by the UID of the waiting pod
        self._fleet = fleet
        self._lowest = float("inf")  # no pod in the fleet has a lower priority

    def saw(self, pod: Pod) -> None:
        self._lowest = min(self._lowest, pod.priority)

    def may_help(self, pod: Pod) -> bool:
        return pod.may_preempt and not pod.problem and pod.priority > self._lowest

    def hold(self, pod: Pod) -> Hold | None:
        """Choose victims for a pod that fits nowhere, and book what they will free."""
        fleet, holds = self._fleet, self.holds
        doomed = {uid for hold in holds.values() for uid in hold.awaited}

        def is_leaving(other: Pod) -> bool:
            return other.terminating or other.uid in doomed or other.uid in holds

        def may_evict(other: Pod) -> bool:
            in_flight = fleet.is_assumed(other.uid) and other.uid not in holds
            return other.priority < pod.priority and not in_flight

        def allowed(victims: Sequence[Pod]) -> bool:
            return self.budgets.allow(victim for victim in victims if not is_leaving(victim))

        # Pods that are on their way out come first, so a new leader evicts nobody a second time.
        eviction = cheapest_eviction(
            fleet, pod, lambda other: is_leaving(other) and may_evict(other)
        ) or cheapest_eviction(fleet, pod, may_evict, allowed=allowed)
        if eviction is None:
            return None
        hold = Hold(
            pod,
            Placement(eviction.node, eviction.allocation),
            victims=[victim for victim in eviction.victims if not is_leaving(victim)],
            awaited={victim.uid for victim in eviction.victims if victim.uid not in holds},
            displaced=[victim for victim in eviction.victims if victim.uid in holds],
        )
        for other in hold.displaced:
            self.lift(other.uid)
        self.budgets.spend(hold.victims)
        self.restore(hold)
        return hold

    def lift(self, uid: str) -> Hold | None:
        hold = self.holds.pop(uid, None)
        if hold:
            self._fleet.forget(uid)
        return hold

    def restore(self, hold: Hold) -> None:
        self.saw(hold.pod)
        self.holds[hold.pod.uid] = hold
        self._fleet.assume(hold.pod, hold.placement, tentative=True)

    def gone(self, uid: str) -> Iterator[Hold]:
        """The holds for which this was the last victim."""
        for hold in self.holds.values():
            if uid in hold.awaited:
                hold.awaited.remove(uid)
                if not hold.awaited:
                    yield hold
