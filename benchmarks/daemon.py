"""What the daemon costs in the guest: a join, a sweep, and sitting idle.

Usage: python -m benchmarks.daemon [KIND]
"""

import sys
from collections.abc import Iterator
from statistics import median

from benchmarks.report import print_table
from rig.actors import Actor
from rig.guest import Guest
from rig.probes import writes

IDLE_SECONDS = 25

HELPERS = """
import subprocess
from isolcpuset.daemon.enforce import sweep
from isolcpuset.daemon.state import pools

def timed(job):
    start = time.perf_counter()
    job()
    return (time.perf_counter() - start) * 1000

def join_and_set_property(turn):
    join = timed(lambda: daemon.join(cpus=1, numa=0))
    daemon.leave()
    command = ["systemctl", "set-property", "--runtime", "peer", f"AllowedCPUs={turn % 2}"]
    return join, timed(lambda: subprocess.run(command, check=True))

def time_a_sweep():
    division, tally = pools.in_force(None), sweep.Tally()
    for tid in threads:
        os.sched_setaffinity(tid, division.online)
    return timed(lambda: sweep.sweep(division, tally, first=True)), tally.moved

threads = []
threading.stack_size(1 << 16)
"""


def measure(guest: Guest) -> Iterator[tuple[str, str]]:
    actor = Actor(guest, "bench").start("TasksMax=infinity")
    actor(f"exec({HELPERS!r}, globals())")
    guest.run("systemd-run -qG --unit=peer sleep infinity")
    actor("daemon.status()")  # opens the connection
    joins, properties = zip(*actor("list(map(join_and_set_property, range(21)))"), strict=True)
    for name, times in (("Join", joins), ("`systemctl set-property AllowedCPUs=`", properties)):
        yield (
            name,
            f"median {median(times):.0f} ms, first {times[0]:.0f} ms, worst {max(times):.0f} ms",
        )

    actor("daemon.join(cpus=1)")
    yield (
        f"Writes in {IDLE_SECONDS} idle seconds, with one grant",
        str(len(writes(guest, IDLE_SECONDS))),
    )
    resident = guest.run("grep VmRSS /proc/$(systemctl show -P MainPID isolcpuset)/status").stdout
    yield "Resident memory after all that", f"{int(resident.split()[1]) / 1024:.1f} MiB"
    actor("daemon.leave()")

    # With no jail, every thread is the sweep's to move.
    guest.run("systemctl stop isolcpuset; isolcpuset reset")
    for count in (500, 1000, 2000, 5000):
        actor(f"threads.extend(spawn() for _ in range({count} - len(threads)))")
        sweeps = [actor("time_a_sweep()") for _ in range(3)]
        milliseconds, moved = sorted(sweeps)[1]
        each = milliseconds / moved
        yield (
            f"Sweep of {count:,} threads",
            f"{milliseconds:.0f} ms for {moved:,} moved, {each:.2f} ms each",
        )


if __name__ == "__main__":
    with Guest(*sys.argv[1:2]) as booted:
        print_table(("Measure", "Result"), measure(booted))
