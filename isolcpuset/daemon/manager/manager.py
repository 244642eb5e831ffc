"""The node's ledger, and the kernel kept in step with it. One thread at a time uses it."""

import logging
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from isolcpuset.daemon.enforce import sweep, tuning
from isolcpuset.daemon.enforce.reconciler import Reconciler
from isolcpuset.daemon.enforce.steps import move_threads
from isolcpuset.daemon.manager.health import Fault, Health
from isolcpuset.daemon.state.checkpoint import Checkpoint, Store
from isolcpuset.daemon.state.config import Config
from isolcpuset.daemon.state.errors import Refusal
from isolcpuset.daemon.state.ledger import Attachment, Grant, admit, reserved
from isolcpuset.daemon.state.pools import CpuPools
from isolcpuset.host import cgroups, tasks
from isolcpuset.host.tasks import Task
from isolcpuset.topology.cpuset import CpuSet

log = logging.getLogger(__name__)


class Manager:
    """Every change is saved and then applied, so a killed daemon's successor can finish it."""

    def __init__(
        self,
        config: Config,
        pools: CpuPools,
        store: Store,
        checkpoint: Checkpoint,
        reconciler: Reconciler,
    ) -> None:
        self.config = config
        self.host_gid = config.host_gid()
        self.pools = pools
        self.store = store
        self.checkpoint = checkpoint
        self.cpusets = reconciler.cpusets
        self.refused: dict[str, str] = {}
        self.problems: list[str] = []
        self.tally = sweep.Tally()
        self.repairs = 0
        self.health = Health()
        self._reconciler = reconciler
        self._offered = [grant for grant in checkpoint.grants.values() if grant.pod]
        self._housekeeping: list[str] = []
        self._unbuilt: dict[str, str] = {}  # by pod UID, why its latest attachment was rolled back
        self._members: dict[
            Attachment, list[Task]
        ] = {}  # on v1, whom to attach again after hot-plug

    def build(self) -> list[str]:
        """Set the node up, or adopt it. Returns what could not be done."""
        self._housekeeping = self._reconciler.housekeep(self.pools)
        self._commit(self.checkpoint.grants, filter(self.is_occupied, self.checkpoint.attachments))
        self.health.record(sweep.sweep(self.pools, self.tally, first=True), self._suspects())
        return self.problems

    def reconcile(self, *, thorough: bool) -> None:
        """Release what is unused and repair drift; if thorough, in interrupts and tasks too."""
        before, self.pools = self.pools, self.pools.refreshed()
        self.release_unused()
        changes = self._reconciler.changes
        self._converge()
        if thorough or self.pools is not before:
            self._housekeeping = self._reconciler.housekeep(self.pools)
            self.health.record(sweep.sweep(self.pools, self.tally, first=False), self._suspects())
        if steps := self._reconciler.changes - changes:
            self.repairs += 1
            log.info("repaired drift in %d steps", steps)

    def set_pods(self, offered: list[Grant]) -> None:
        self._offered = offered
        self.checkpoint = replace(self.checkpoint, has_agent=True)
        self._commit(self.checkpoint.grants, self.checkpoint.attachments)

    def attach(self, grant: Grant, attachment: Attachment) -> None:
        """Build an attachment, or leave everything as it was."""
        before = self.checkpoint
        others = [
            a
            for a in before.attachments
            if (a.parent, a.cpus) != (attachment.parent, attachment.cpus)
        ]
        if attachment not in before.attachments or self.cpusets.fault(attachment, self.pools):
            self._commit(before.grants | {grant.key: grant}, [*others, attachment])
        if fault := self.cpusets.fault(attachment, self.pools):
            cause = self.problems[0] if self.problems else fault
            if grant.pod and self.cpusets.can_stand(
                attachment
            ):  # else the caller has merely exited
                self._unbuilt[grant.key] = f"CPUs {attachment.cpus} cannot be set aside: {fault}"
            self._commit(before.grants, before.attachments)
            raise Refusal(
                f"cannot set CPUs {attachment.cpus} aside: {cause}",
                hint="nothing was changed; `isolcpuset doctor` may name the obstacle",
            )
        self._unbuilt.pop(grant.key, None)

    def release_unused(self) -> None:
        occupied = [
            attachment for attachment in self.checkpoint.attachments if self.is_occupied(attachment)
        ]
        if len(occupied) < len(self.checkpoint.attachments):
            self._commit(self.checkpoint.grants, occupied)

    def is_occupied(self, attachment: Attachment) -> bool:
        return bool(self.threads(attachment) or self._stranded(attachment))

    def threads(self, attachment: Attachment) -> list[int]:
        return cgroups.threads(self.cpusets.leaf(attachment))

    def free(self) -> CpuSet:
        return (self.pools.isolated & self.pools.online) - reserved(self.checkpoint.grants.values())

    def warnings(self) -> list[str]:
        found = [*self.store.warnings, *self.problems, *self._housekeeping]
        found += [f"the grant of pod {uid} is refused: {why}" for uid, why in self.refused.items()]
        for attachment in self.checkpoint.attachments:
            found += [
                f"{self.checkpoint.grants[attachment.grant].holder}: {w}"
                for w in self.cautions(attachment)
            ]
        return found

    def cautions(self, attachment: Attachment) -> list[str]:
        offline = attachment.cpus - self.pools.online
        return [*tuning.warnings(attachment), *([f"CPUs {offline} are offline"] if offline else [])]

    def remember(self, attachment: Attachment) -> None:
        if cgroups.version() == 1:
            self._members[attachment] = [
                task for tid in self.threads(attachment) if (task := tasks.read(tid))
            ]

    def _suspects(self) -> Iterator[Fault]:
        """What is amiss just after a repair. A pod's own mistakes must not close the node."""
        yield from (Fault("cpuset", problem) for problem in self.problems)
        holders = {grant.key: grant.holder for grant in self._offered}
        for uid, why in (self._unbuilt | self.refused).items():
            if uid in holders:
                yield Fault("grant", f"{holders[uid]}: {why}", pod_uid=uid)
        for attachment in filter(self.cpusets.can_stand, self.checkpoint.attachments):
            offline = attachment.cpus - self.pools.online
            if (
                fault := f"{offline} offline"
                if offline
                else self.cpusets.fault(attachment, self.pools)
            ):
                grant = self.checkpoint.grants[attachment.grant]
                detail = f"{grant.holder}: CPUs {attachment.cpus} are not in force: {fault}"
                yield Fault("grant", detail, pod_uid=grant.key if grant.pod else "")

    def _commit(self, ledger: dict[str, Grant], attachments: Iterable[Attachment]) -> None:
        """Drop host grants with no attachment and attachments with no grant; save; apply."""
        attachments = list(attachments)
        attached = {attachment.grant for attachment in attachments}
        ledger = {key: grant for key, grant in ledger.items() if grant.pod or key in attached}
        ledger, refused = admit(self._offered, ledger, attached, self.pools)
        kept = tuple(a for a in attachments if a.grant in ledger and a.cpus <= ledger[a.grant].cpus)
        before, after = self.checkpoint, replace(self.checkpoint, grants=ledger, attachments=kept)
        self.store.save(after)
        self.checkpoint, self.refused = after, refused
        self._unbuilt = {uid: why for uid, why in self._unbuilt.items() if uid in ledger}
        self._members = {
            attachment: self._members[attachment]
            for attachment in kept
            if attachment in self._members
        }
        for key in sorted(before.grants.keys() ^ ledger.keys()):
            grant = ledger.get(key) or before.grants[key]
            log.info(
                "%s %s CPUs %s", grant.holder, "holds" if key in ledger else "gave back", grant.cpus
            )
        self._converge()

    def _converge(self) -> None:
        before = self.problems
        attachments, lift_quota = self.checkpoint.attachments, self.config.lift_quota
        stranded = {attachment: self._stranded(attachment) for attachment in attachments}
        self.problems = self._reconciler.build(self.pools, attachments, lift_quota=lift_quota)
        for attachment, tids in stranded.items():
            if not tids or cgroups.cpus(self.cpusets.leaf(attachment)):
                move_threads(tids, self.cpusets.leaf(attachment), attachment.cpus)
                self.remember(attachment)
        for problem in self.problems:
            if problem not in before:
                log.warning("%s", problem)

    def _stranded(self, attachment: Attachment) -> list[int]:
        """Members that are alive, but that the kernel threw out when their CPUs went offline."""
        if attachment not in self._members or cgroups.cpus(self.cpusets.leaf(attachment)):
            return []
        alive = ((task, tasks.read(task.tid)) for task in self._members[attachment])
        return [then.tid for then, now in alive if now and now.identity == then.identity]
