"""Stalls on granted CPUs and on a jailed one, measured at the same time, with their causes."""

import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from isolcpuset.checks import rt_tests
from isolcpuset.checks.causes import Cause, Causes
from isolcpuset.checks.remedies import Remedies
from isolcpuset.checks.rt_tests import Load, Measurement, Meter
from isolcpuset.checks.stalls import Stalls
from isolcpuset.checks.tracing import Trace, tracing
from isolcpuset.errors import Error
from isolcpuset.files import scratch_folder
from isolcpuset.host import interrupts
from isolcpuset.host.interrupts import Line
from isolcpuset.rpc import daemon_pb2 as pb
from isolcpuset.rpc.client import Client
from isolcpuset.topology.cpuset import CpuSet

USUAL_LIMIT_US = 20.0  # from which stalls are explained, where no verdict is asked for
_POLL_SECONDS = 0.25
_START_SECONDS = 0.5  # the tools' own loading is not traced
_LABEL_SECONDS = 15


@dataclass(frozen=True)
class Test:
    tool: str
    seconds: int
    groups: Sequence[str] = ()
    limit_us: float | None = None
    every_cpu: bool = False
    load: bool = False
    causes: bool = True


@dataclass
class Report:
    test: Test
    jailed: Measurement | None = None
    granted: list[Measurement] = field(default_factory=list)
    causes: list[Cause] | None = None  # None without a trace
    elapsed: float = 0
    cut_short: str = ""  # why
    displaced: set[int] = field(default_factory=set)  # their tools went on in the jail

    @property
    def valid(self) -> list[Measurement]:
        return [each for each in self.granted if each.cpu not in self.displaced]

    @property
    def worst(self) -> Measurement:
        return max(self.valid or self.granted, key=lambda each: each.max_us)

    def verdict(
        self, of: Measurement | None = None
    ) -> Literal["pass", "fail", "incomplete"] | None:
        if self.test.limit_us is None:
            return None
        if (of := of or self.worst).max_us > self.test.limit_us and of.cpu not in self.displaced:
            return "fail"
        return "incomplete" if self.cut_short else "pass"


def run(test: Test, say: Callable[[str], None]) -> Report:
    """`say` takes progress and warnings. SIGINT and SIGTERM end it with the results so far."""
    for program in (test.tool, *["hackbench"] * test.load):
        rt_tests.require(program)
    with Client() as daemon, ThreadPoolExecutor(1) as thread, ExitStack() as stack:
        status = daemon.status()
        isolated, jailed = CpuSet.parse(status.isolated), CpuSet.parse(status.jailed)
        if not (jail := jailed & CpuSet(os.sched_getaffinity(0))):
            raise Error("this process is not in the jail", hint="start it without `isolcpuset run`")
        stopped = stack.enter_context(_signals())
        # Only that thread joins, and the tools that it starts are born on its CPUs.
        tid = thread.submit(threading.get_native_id).result()
        stack.callback(_leave, daemon, tid, say)
        cpus = _take(daemon, status, test, tid, say)
        _wait_for_labels(daemon, cpus, stopped, say)

        limit = test.limit_us or USUAL_LIMIT_US
        stalls = Stalls(limit / 2, lambda name, other: name == test.tool or other == tid)
        causes, trace = Causes(stalls, Remedies(isolated, jailed)), None
        try:
            trace = stack.enter_context(tracing(cpus)) if test.causes else None
        except Error as error:
            say(f"warning: no causes will be named: {error}")

        folder = Path(stack.enter_context(scratch_folder()))
        meters, before = [], interrupts.read([*cpus, max(jail)])
        for cpu in cpus:
            meters.append(thread.submit(_start_on, cpu, test, folder, before[cpu]).result())
            stack.callback(meters[-1].kill)
        beside = Meter(test.tool, max(jail), test.seconds, folder, before[max(jail)])
        stack.callback(beside.kill)
        load = Load(jail) if test.load else None
        if load:
            stack.callback(load.kill)

        say(f"Running {test.tool} on CPUs {cpus} for {test.seconds} s...")
        report = Report(test)
        _follow(report, meters, beside, _Aids(trace, stalls, causes, load), stopped, say)
        after = interrupts.read(before)
        report.jailed, *report.granted = (m.result(after[m.cpu]) for m in (beside, *meters))
        report.causes = causes.of(report.valid, limit) if trace else None
        if stalls.lost:
            say(f"warning: the trace lost {stalls.lost} events, so some stalls have no cause")
        return report


@dataclass(frozen=True)
class _Aids:
    trace: Trace | None
    stalls: Stalls
    causes: Causes
    load: Load | None


def _follow(
    report: Report,
    meters: list[Meter],
    beside: Meter,
    aids: _Aids,
    stopped: threading.Event,
    say: Callable[[str], None],
) -> None:
    started, seconds, trace = time.monotonic(), report.test.seconds, aids.trace
    every = due = min(max(seconds / 20, 10), 300)
    traced = CpuSet(meter.cpu for meter in meters)
    time.sleep(_START_SECONDS)
    if trace:
        trace.record(True)
    while any(meter.running() for meter in (*meters, beside)):
        report.elapsed = time.monotonic() - started
        if trace and (running := CpuSet(m.cpu for m in meters if m.running())) != traced:
            trace.narrow(traced := running)  # an exit makes work, which is no stall
        report.displaced |= {meter.cpu for meter in meters if meter.displaced()}
        if lost := CpuSet(report.displaced):
            report.cut_short = f"CPUs {lost} were taken back, as when a pod is granted them"
        elif not report.cut_short and stopped.is_set():
            report.cut_short = "it was interrupted"
        elif not report.cut_short and aids.load and not aids.load.keep():
            report.cut_short = "hackbench failed; raise the limits on processes and open files"
        for meter in (*meters, beside) if report.cut_short else ():
            meter.stop()
        if trace:
            aids.stalls.feed(trace.lines(4 * _POLL_SECONDS))
            aids.causes.note_threads()
        if due <= report.elapsed < seconds:
            due += every
            seen = (t.longest_us for each in aids.stalls.by_cpu.values() for t in each.values())
            longest = max(seen, default=0)
            so_far = f"; the kernel's longest stall so far is {longest} µs" if longest else ""
            say(f"{report.elapsed:.0f} of {seconds} s{so_far}")
        time.sleep(_POLL_SECONDS)
    if trace:
        trace.record(False)
        aids.stalls.feed(trace.lines(60))
        aids.stalls.finish()


def _take(
    daemon: Client, status: pb.StatusReply, test: Test, tid: int, say: Callable[[str], None]
) -> CpuSet:
    if status.HasField("sweep"):  # on the host, or as good as there
        # Root borrows, which also works where the CPUs are the binder's to grant.
        borrow, count = test.every_cpu or not os.geteuid(), int(not test.every_cpu)
        return CpuSet(
            daemon.join(groups=test.groups, cpus=count, threads=[tid], borrow=borrow).cpus
        )
    for grant in status.grants:
        asked = (g.cpus for g in grant.groups if not test.groups or g.name in test.groups)
        if busy := CpuSet.union(map(CpuSet.parse, asked)) & CpuSet.parse(grant.joined):
            raise Error(
                f"a workload runs on CPUs {busy}, and {test.tool} would stall it",
                hint="name an unused --group, or measure before the workload starts",
            )
    joined = daemon.join(groups=test.groups, threads=[tid])
    for warning in joined.warnings:  # a CFS quota's stalls would pass for the hardware's
        say(f"warning: {warning}")
    return CpuSet(joined.cpus if test.every_cpu else joined.cpus[:1])


def _leave(daemon: Client, tid: int, say: Callable[[str], None]) -> None:
    """The results of hours are not lost to a daemon that is away: an exit frees the CPUs too."""
    try:
        daemon.leave(threads=[tid])
    except Error as error:
        say(f"warning: {error.message}")


def _wait_for_labels(
    daemon: Client, cpus: CpuSet, stopped: threading.Event, say: Callable[[str], None]
) -> None:
    deadline = time.monotonic() + _LABEL_SECONDS
    while offered := CpuSet.parse(daemon.status().labelled) & cpus:
        if time.monotonic() > deadline:
            say(
                f"warning: the Node's labels still offer CPUs {offered}, and a pod that is granted"
                " them would end the test; see that the hook runs with --watch"
            )
            return
        time.sleep(1)
        if stopped.is_set():
            raise Error("interrupted before anything was measured")


def _start_on(cpu: int, test: Test, folder: Path, before: Counter[Line]) -> Meter:
    """So that no tool starts up on a CPU which another measures."""
    os.sched_setaffinity(0, [cpu])
    return Meter(test.tool, cpu, test.seconds, folder, before)


@contextmanager
def _signals() -> Iterator[threading.Event]:
    stopped = threading.Event()
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGQUIT]
    numbers += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)  # nohup
    before = {number: signal.signal(number, lambda *_: stopped.set()) for number in numbers}
    try:
        yield stopped
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
