"""The one place that moves the node towards the wanted state: plan, apply, read back."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from isolcpuset.daemon import dropins, quiet
from isolcpuset.daemon.cpusets.base import Cpusets
from isolcpuset.daemon.grants import Seat
from isolcpuset.daemon.layout import Layout
from isolcpuset.daemon.steps import Step, Write
from isolcpuset.daemon.store import Store, Undo
from isolcpuset.errors import Error
from isolcpuset.host.units import Systemd

log = logging.getLogger(__name__)

# Seconds before each round. The kernel frees a dead cgroup's CPUs a moment after its removal.
_ROUNDS = (0, 0, 0.02, 0.1, 0.3)


class Reconciler:
    def __init__(self, cpusets: Cpusets, store: Store, undo: Undo, anchors: set[str]) -> None:
        self.cpusets = cpusets
        self.undo = undo
        self.systemd = Systemd()
        self.changes = 0  # steps that the kernel has taken
        self._store = store
        self._anchors = anchors  # wherever something of ours may stand
        self._unmovable: set[Step] = set()

    def seat(self, layout: Layout, seats: Collection[Seat], *, lift_quota: bool) -> list[str]:
        """Build the jail and exactly these seats. Returns what could not be done."""

        def plan() -> Iterator[Step]:
            yield from self.cpusets.plan(layout, seats, self._anchors)
            yield from quiet.plan_loans(seats, self.undo.files, lift_quota=lift_quota)

        wanted = {seat.anchor for seat in seats}
        self._anchors |= wanted
        problems = self.converge(plan)
        if not problems:
            self._forget(quiet.returnable(seats, self.undo.files, lift_quota=lift_quota))
            if self._anchors != wanted:
                self._forget_vanished()
            self._anchors = wanted
        return problems

    def surround(self, layout: Layout) -> list[str]:
        """Keep the drop-ins in place, and interrupts and kernel work away."""
        steps = [step for step in quiet.plan_masks(layout) if step not in self._unmovable]
        # The kernel alone places a managed IRQ: a write gets EIO, or EPERM in later kernels.
        self._unmovable.update(self._apply(steps))
        self._forget_vanished()
        return self.converge(lambda: dropins.plan(layout, dict(self.cpusets.jailed_units)))

    def converge(self, plan: Callable[[], Iterable[Step]]) -> list[str]:
        """Apply until nothing is left to plan. One failed step does not hold up the others."""
        failures: dict[Step, str] = {}
        for pause in _ROUNDS:
            steps = list(plan())
            if not steps:
                return []
            if pause:
                time.sleep(pause)
                steps = list(plan())
            failures = self._apply(steps)
        return [f"cannot {step}: {failures.get(step, 'it does not last')}" for step in plan()]

    def _apply(self, steps: Sequence[Step]) -> dict[Step, str]:
        originals = {
            str(step.path): step.was
            for step in steps
            if isinstance(step, Write)
            and step.was is not None
            and str(step.path) not in self.undo.files
        }
        if originals:
            self.undo.files |= originals
            self._store.save(self.undo)
        failures = {}
        for step in steps:
            log.debug("%s", step)
            try:
                step.apply(self.systemd)
                self.changes += 1
            except OSError as error:
                failures[step] = error.strerror or str(error)
            except Error as error:
                failures[step] = str(error)
        return failures

    def _forget_vanished(self) -> None:
        """A stopped service would start again with what systemd was last told."""
        gone = [Path(name) for name in self.undo.files if not Path(name).exists()]
        for path in gone:
            with suppress(FileNotFoundError, Error):
                Write(path, self.undo.files[str(path)]).apply(self.systemd)
        self._forget(gone)

    def _forget(self, paths: Collection[Path]) -> None:
        if paths:
            for path in paths:
                del self.undo.files[str(path)]
            self._store.save(self.undo)
