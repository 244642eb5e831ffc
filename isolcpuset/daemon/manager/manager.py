"""The node's books, and the kernel kept in step with them. One thread at a time uses it."""

import logging
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from isolcpuset.daemon.enforce import sweep, tuning
from isolcpuset.daemon.enforce.reconciler import Reconciler
from isolcpuset.daemon.enforce.steps import move_threads
from isolcpuset.daemon.manager.health import Fault, Health
from isolcpuset.daemon.state import ledger as grants
from isolcpuset.daemon.state.checkpoint import State, Store
from isolcpuset.daemon.state.config import Config
from isolcpuset.daemon.state.errors import Refusal
from isolcpuset.daemon.state.ledger import Grant, Seat
from isolcpuset.daemon.state.pools import Layout
from isolcpuset.host import cgroups, tasks
from isolcpuset.host.tasks import Task
from isolcpuset.topology.cpuset import CpuSet

log = logging.getLogger(__name__)


class Node:
    """Every change is saved and then applied, so a killed daemon's successor can finish it."""

    def __init__(
        self, config: Config, layout: Layout, store: Store, state: State, reconciler: Reconciler
    ) -> None:
        self.config = config
        self.host_gid = config.host_gid()
        self.layout = layout
        self.store = store
        self.state = state
        self.cpusets = reconciler.cpusets
        self.refused: dict[str, str] = {}
        self.problems: list[str] = []
        self.tally = sweep.Tally()
        self.repairs = 0
        self.health = Health()
        self._reconciler = reconciler
        self._offered = [grant for grant in state.grants.values() if grant.pod]
        self._surroundings: list[str] = []
        self._unbuilt: dict[str, str] = {}  # by pod UID, why its latest seat was rolled back
        self._members: dict[Seat, list[Task]] = {}  # on v1, whom to seat again after hot-plug

    def build(self) -> list[str]:
        """Set the node up, or adopt it. Returns what could not be done."""
        self._surroundings = self._reconciler.surround(self.layout)
        self._commit(self.state.grants, filter(self.is_occupied, self.state.seats))
        self.health.record(sweep.sweep(self.layout, self.tally, first=True), self._suspects())
        return self.problems

    def reconcile(self, *, thorough: bool) -> None:
        """Release what is unused and repair drift; if thorough, in interrupts and tasks too."""
        before, self.layout = self.layout, self.layout.refreshed()
        self.release_unused()
        changes = self._reconciler.changes
        self._converge()
        if thorough or self.layout is not before:
            self._surroundings = self._reconciler.surround(self.layout)
            self.health.record(sweep.sweep(self.layout, self.tally, first=False), self._suspects())
        if steps := self._reconciler.changes - changes:
            self.repairs += 1
            log.info("repaired drift in %d steps", steps)

    def set_pods(self, offered: list[Grant]) -> None:
        self._offered = offered
        self.state = replace(self.state, has_agent=True)
        self._commit(self.state.grants, self.state.seats)

    def add_seat(self, grant: Grant, seat: Seat) -> None:
        """Build a seat, or leave everything as it was."""
        before = self.state
        others = [s for s in before.seats if (s.anchor, s.cpus) != (seat.anchor, seat.cpus)]
        if seat not in before.seats or self.cpusets.fault(seat, self.layout):
            self._commit(before.grants | {grant.key: grant}, [*others, seat])
        if fault := self.cpusets.fault(seat, self.layout):
            cause = self.problems[0] if self.problems else fault
            if grant.pod and self.cpusets.can_stand(seat):  # else the caller has merely exited
                self._unbuilt[grant.key] = f"CPUs {seat.cpus} cannot be set aside: {fault}"
            self._commit(before.grants, before.seats)
            raise Refusal(
                f"cannot set CPUs {seat.cpus} aside: {cause}",
                hint="nothing was changed; `isolcpuset doctor` may name the obstacle",
            )
        self._unbuilt.pop(grant.key, None)

    def release_unused(self) -> None:
        occupied = [seat for seat in self.state.seats if self.is_occupied(seat)]
        if len(occupied) < len(self.state.seats):
            self._commit(self.state.grants, occupied)

    def is_occupied(self, seat: Seat) -> bool:
        return bool(self.threads(seat) or self._stranded(seat))

    def threads(self, seat: Seat) -> list[int]:
        return cgroups.threads(self.cpusets.leaf(seat))

    def free(self) -> CpuSet:
        return (self.layout.isolated & self.layout.online) - grants.reserved(
            self.state.grants.values()
        )

    def warnings(self) -> list[str]:
        found = [*self.store.warnings, *self.problems, *self._surroundings]
        found += [f"the grant of pod {uid} is refused: {why}" for uid, why in self.refused.items()]
        for seat in self.state.seats:
            found += [f"{self.state.grants[seat.grant].holder}: {w}" for w in self.cautions(seat)]
        return found

    def cautions(self, seat: Seat) -> list[str]:
        offline = seat.cpus - self.layout.online
        return [*tuning.warnings(seat), *([f"CPUs {offline} are offline"] if offline else [])]

    def remember(self, seat: Seat) -> None:
        if cgroups.version() == 1:
            self._members[seat] = [task for tid in self.threads(seat) if (task := tasks.read(tid))]

    def _suspects(self) -> Iterator[Fault]:
        """What is amiss just after a repair. A pod's own mistakes must not close the node."""
        yield from (Fault("cpuset", problem) for problem in self.problems)
        holders = {grant.key: grant.holder for grant in self._offered}
        for uid, why in (self._unbuilt | self.refused).items():
            if uid in holders:
                yield Fault("grant", f"{holders[uid]}: {why}", pod_uid=uid)
        for seat in filter(self.cpusets.can_stand, self.state.seats):
            offline = seat.cpus - self.layout.online
            if fault := f"{offline} offline" if offline else self.cpusets.fault(seat, self.layout):
                grant = self.state.grants[seat.grant]
                detail = f"{grant.holder}: CPUs {seat.cpus} are not in force: {fault}"
                yield Fault("grant", detail, pod_uid=grant.key if grant.pod else "")

    def _commit(self, books: dict[str, Grant], seats: Iterable[Seat]) -> None:
        """Drop host grants with no seat and seats with no grant; save; apply."""
        seats = list(seats)
        seated = {seat.grant for seat in seats}
        books = {key: grant for key, grant in books.items() if grant.pod or key in seated}
        books, refused = grants.admit(self._offered, books, seated, self.layout)
        kept = tuple(s for s in seats if s.grant in books and s.cpus <= books[s.grant].cpus)
        before, after = self.state, replace(self.state, grants=books, seats=kept)
        self.store.save(after)
        self.state, self.refused = after, refused
        self._unbuilt = {uid: why for uid, why in self._unbuilt.items() if uid in books}
        self._members = {seat: self._members[seat] for seat in kept if seat in self._members}
        for key in sorted(before.grants.keys() ^ books.keys()):
            grant = books.get(key) or before.grants[key]
            log.info(
                "%s %s CPUs %s", grant.holder, "holds" if key in books else "gave back", grant.cpus
            )
        self._converge()

    def _converge(self) -> None:
        before = self.problems
        seats, lift_quota = self.state.seats, self.config.lift_quota
        stranded = {seat: self._stranded(seat) for seat in seats}
        self.problems = self._reconciler.seat(self.layout, seats, lift_quota=lift_quota)
        for seat, tids in stranded.items():
            if not tids or cgroups.cpus(self.cpusets.leaf(seat)):
                move_threads(tids, self.cpusets.leaf(seat), seat.cpus)
                self.remember(seat)
        for problem in self.problems:
            if problem not in before:
                log.warning("%s", problem)

    def _stranded(self, seat: Seat) -> list[int]:
        """Members that are alive, but that the kernel threw out when their CPUs went offline."""
        if seat not in self._members or cgroups.cpus(self.cpusets.leaf(seat)):
            return []
        alive = ((task, tasks.read(task.tid)) for task in self._members[seat])
        return [then.tid for then, now in alive if now and now.identity == then.identity]
