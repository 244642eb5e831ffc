"""Stalls on a jailed CPU and on a granted one, measured at the same time by rt-tests."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from isolcpuset.errors import Error
from isolcpuset.host import sysfs
from isolcpuset.rpc.client import Client
from isolcpuset.topology.cpuset import CpuSet

TOOLS = ("oslat", "cyclictest")
LIMIT_US = 1024  # the last bin takes everything from here up: oslat has no more buckets


@dataclass(frozen=True)
class Measurement:
    cpu: int
    histogram: dict[int, int]  # samples, by a bin's lowest microsecond, which is a power of two
    max_us: int
    interrupts: int
    context_switches: int  # times that the tool was preempted


def compare(tool: str, seconds: int, groups: Sequence[str]) -> dict[str, Measurement]:
    if not shutil.which(tool):
        raise Error(f"{tool} is not installed", hint="install the package rt-tests")

    with Client() as daemon, ThreadPoolExecutor(1) as thread:
        status = daemon.status()
        jail = CpuSet.parse(status.jailed) & CpuSet(os.sched_getaffinity(0))
        if not jail:
            raise Error("this process is not in the jail", hint="start it without `isolcpuset run`")
        on_host = status.HasField("sweep")
        for grant in () if on_host else status.grants:
            asked = (CpuSet.parse(g.cpus) for g in grant.groups if not groups or g.name in groups)
            if busy := CpuSet.union(asked) & CpuSet.parse(grant.joined):
                raise Error(
                    f"a workload runs on CPUs {busy}, and {tool} would stall it",
                    hint="name an unused --group, or measure before the workload starts",
                )
        # Only that thread joins, and the tool that it starts is born on its CPUs.
        tid = thread.submit(threading.get_native_id).result()
        with daemon.joined(groups=groups, cpus=int(on_host), threads=[tid]) as joined:
            granted = thread.submit(measure, tool, joined.cpus[0], seconds)
            return {"jailed": measure(tool, max(jail), seconds), "granted": granted.result()}


def measure(tool: str, cpu: int, seconds: int) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        report, log = Path(folder, "report.json"), Path(folder, "log")
        argv = [tool, "--quiet", f"--duration={seconds}", f"--json={report}"]
        if tool == "oslat":
            argv += [f"--cpu-list={cpu}", f"--cpu-main-thread={cpu}", f"--bucket-size={LIMIT_US}"]
        else:  # without --default-system it would keep every CPU of the node out of deep sleep
            argv += [f"--affinity={cpu}", "--threads=1", "--priority=80", "--default-system"]
            argv += ["--mlockall", f"--histogram={LIMIT_US}"]
        before = interrupts(sysfs.read("/proc/interrupts") or "", cpu)
        with log.open("w") as output:
            child = subprocess.Popen(argv, stdout=output, stderr=output)
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
        fired = interrupts(sysfs.read("/proc/interrupts") or "", cpu) - before
        try:
            found = json.loads(report.read_bytes())["thread"]["0"]
        except (OSError, ValueError, KeyError):
            said = " ".join(log.read_text(errors="replace").split())[-200:]
            raise Error(
                f"{tool} failed on CPU {cpu}: {said}",
                hint="it needs rt-tests 2.0 or later, and root for real-time priority",
            ) from None
    bins: Counter[int] = Counter()
    for microseconds, count in found["histogram"].items():
        bins[1 << min(max(int(microseconds), 1), LIMIT_US).bit_length() - 1] += count
    if overflows := found.get("cycles", bins.total()) - bins.total():  # cyclictest leaves them out
        bins[LIMIT_US] += overflows
    return Measurement(cpu, dict(sorted(bins.items())), found["max"], fired, usage.ru_nivcsw)


def interrupts(table: str, cpu: int) -> int:
    """The sum of one CPU's column of /proc/interrupts, which has none for offline CPUs."""
    header, *rows = table.splitlines()
    columns = re.findall(r"CPU(\d+)", header)
    counts = (row.partition(":")[2].split()[: len(columns)] for row in rows)
    index = columns.index(str(cpu))
    return sum(int(row[index]) for row in counts if len(row) == len(columns) and row[-1].isdigit())
