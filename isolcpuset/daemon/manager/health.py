"""Telling a fault, which outlasts its repairs, from drift that the next round puts right."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from isolcpuset.host import cgroups
from isolcpuset.host.tasks import Task
from isolcpuset.topology.cpuset import CpuSet

log = logging.getLogger(__name__)

PATIENCE = 3  # checks in a row
_NAMED = 3  # intruders; a broken jail may let in thousands


@dataclass(frozen=True)
class Fault:
    kind: Literal["intruder", "grant", "cpuset"]
    detail: str
    cpus: CpuSet = CpuSet()  # noqa: RUF009 (immutable)
    pod_uid: str = ""


class Health:
    def __init__(self) -> None:
        self.intruders = 0
        self.faults: list[Fault] = []
        self._checks = 0
        self._streaks: dict[Fault | str, int] = {}  # a task goes by its identity

    @property
    def undecided(self) -> bool:
        """Whether a fault from before a restart may still be there, unconfirmed."""
        return self._checks < PATIENCE and self._checks in self._streaks.values()

    def record(self, intruders: Mapping[Task, CpuSet], suspects: Iterable[Fault]) -> None:
        """Take one check: the movable intruders with their isolated CPUs, and all else amiss."""
        seen: list[Fault | str] = [*suspects, *(task.identity for task in intruders)]
        self._streaks = {key: self._streaks.get(key, 0) + 1 for key in seen}
        self._checks += 1
        lasting = [key for key, streak in self._streaks.items() if streak >= PATIENCE]
        faults = [key for key in lasting if isinstance(key, Fault)]
        if stubborn := {
            t: c for t, c in intruders.items() if self._streaks[t.identity] >= PATIENCE
        }:
            faults.append(_intrusion(stubborn))
        for fault in faults:
            if fault not in self.faults:
                log.error("isolation is broken: %s", fault.detail)
        if self.faults and not faults:
            log.info("isolation is restored")
        self.intruders, self.faults = len(intruders), faults


def _intrusion(intruders: Mapping[Task, CpuSet]) -> Fault:
    cpus = CpuSet.union(intruders.values())
    names = [f"{t.name}[{t.tid}] in {cgroups.unit_of_task(t.tid)}" for t in [*intruders][:_NAMED]]
    more = f" and {len(intruders) - _NAMED} more" if len(intruders) > _NAMED else ""
    return Fault("intruder", f"cannot keep {', '.join(names)}{more} off CPUs {cpus}", cpus)
