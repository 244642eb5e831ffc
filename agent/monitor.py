"""Ask the daemon how it does, and tell the Node and the pods when isolation is broken."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from agent.condition import Condition, Verdict
from agent.grants import Grants
from isolcpuset.api.events import GRANT_UNUSED, ISOLATION_BROKEN, ISOLATION_RESTORED, JOIN_FAILED
from isolcpuset.kube.events import MAX_MESSAGE, Recorder
from isolcpuset.rpc import daemon_pb2 as pb
from isolcpuset.rpc.admin import AdminClient
from isolcpuset.rpc.channel import DaemonError
from isolcpuset.topology.cpuset import CpuSet

POLL_SECONDS = 5.0
ABSENT_POLL_SECONDS = 1.0
UNUSED_SECONDS = 30.0  # for a program to join, once its pod runs

SOUND = Verdict(False, "IsolationHolds", "the daemon serves, and reports no fault")
_REASONS = {"intruder": "Intruder", "grant": "GrantNotInForce", "cpuset": "RepairFailed"}


@dataclass
class Monitor:
    daemon: AdminClient
    grants: Grants
    events: Recorder
    condition: Condition
    grace: float
    up: bool = False
    status: pb.StatusReply | None = None
    unused: int = 0  # grants
    _warned: set[str] = field(default_factory=set)  # pod UIDs

    async def run(self) -> None:
        away_since = None
        while True:
            self.grants.report_unallocated()
            try:
                self.status, self.up, away_since = await self.daemon.status(), True, None
            except DaemonError:
                self.status, self.up = None, False
                away_since = away_since or time.monotonic()
                if time.monotonic() - away_since >= self.grace:
                    self._report_absence()
            else:
                self._report(self.status or pb.StatusReply())
            await asyncio.sleep(min(POLL_SECONDS if self.up else ABSENT_POLL_SECONDS, self.grace))

    def _report_absence(self) -> None:
        message = (
            f"the node's daemon has not answered for {self.grace:g} s:"
            " nothing repairs its cpusets, and nobody can join"
        )
        self.condition.set(Verdict(True, "DaemonAway", message))
        self._tell_pods({grant.uid: message for grant in self.grants.snapshot()})

    def _report(self, status: pb.StatusReply) -> None:
        for problem in status.health.pod_problems:
            self.grants.warn(problem.pod_uid, problem.reason or JOIN_FAILED, problem.detail)
        self._report_unused(status)
        if faults := status.health.faults:
            message = "; ".join(fault.detail for fault in faults)[:MAX_MESSAGE]
            self.condition.set(Verdict(True, _REASONS.get(faults[0].kind, "Fault"), message))
        elif status.health.undecided:
            return
        else:
            self.condition.set(SOUND)
        self._tell_pods(dict(_victims(status)))

    def _report_unused(self, status: pb.StatusReply) -> None:
        now, since = time.monotonic(), self.grants.running_since
        late = [g for g in status.grants if now - since.get(g.pod_uid, now) >= UNUSED_SECONDS]
        unused = [grant for grant in late if grant.unused]
        self.unused = len(unused)
        for grant in unused:
            self.grants.warn(grant.pod_uid, GRANT_UNUSED, _unused(grant))

    def _tell_pods(self, broken: Mapping[str, str]) -> None:
        pods = {uid: pod for uid in self._warned | {*broken} if (pod := self.grants.pod(uid))}
        for uid, pod in pods.items():
            if (uid in broken) != (uid in self._warned):
                self.events.forget(uid)  # so that the same failure is told again if it returns
            if uid in broken:
                self.events.warning(pod, ISOLATION_BROKEN, broken[uid])
            else:
                self.events.normal(pod, ISOLATION_RESTORED, "nothing is amiss with its CPUs")
        self._warned = pods.keys() & broken.keys()


def _unused(grant: pb.Grant) -> str:
    groups = [group for group in grant.groups if group.name in grant.unused]
    cpus = CpuSet.union(CpuSet.parse(group.cpus) for group in groups)
    if owners := sorted({group.container for group in groups} - {""}):
        hint = f"container {owners[0]} was not handed them: see `isolcpuset doctor` on the node"
    else:
        hint = "give the group a `container`, or start the program with `isolcpuset run`"
    return f"no process has joined CPUs {cpus} of group {', '.join(grant.unused)}; {hint}"


def _victims(status: pb.StatusReply) -> Iterator[tuple[str, str]]:
    """Pod UIDs and what to tell each, which leaves out the names of other tenants' tasks."""
    for fault in status.health.faults:
        if fault.pod_uid:
            yield fault.pod_uid, fault.detail
        invaded = CpuSet.parse(fault.cpus)
        for grant in status.grants:
            shared = invaded & (CpuSet.parse(grant.cpus) | CpuSet.parse(grant.idle))
            if grant.pod_uid and shared:
                hint = "the Node's condition IsolationBroken names it"
                yield grant.pod_uid, f"a task without a grant stays on CPUs {shared}; {hint}"
