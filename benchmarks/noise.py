"""What runs on one CPU of the guest under hostile load, with and without isolcpuset.

Usage: python -m benchmarks.noise [KIND]
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator

from benchmarks.report import print_table
from isolcpuset.host.tasks import PF_KTHREAD, PF_NO_SETAFFINITY
from rig.guest import Guest

CPU = 6
JAIL = "0-1,4-5"
SECONDS = 15
# From boot, since switching a tracepoint on at run time often crashes the emulator.
TRACE = ["trace_event=sched:sched_switch,irq:irq_handler_entry"]
VICTIM = "sh -c 'touch /run/victim; exec sleep infinity'"
PINNED = f"taskset -c {CPU} {VICTIM}"
GRANTED = f"isolcpuset run --cpus 1 --numa 1 -- {VICTIM}"
COLUMNS = ("user", "movable thread", "fixed thread", "movable IRQ", "fixed IRQ")

LOAD = {
    "forks": "while :; do /bin/true; done",
    "disk": "while :; do dd if=/dev/zero of=/var/load bs=64k count=32 conv=fsync status=none; done",
    # QEMU itself answers these, inside the guest's private network.
    "network": "while :; do ls /sys/class/net | xargs -n1 busybox arping -qfw1 10.0.2.2 -I; done",
    "asks": f"while :; do taskset -c {CPU} /bin/true 2>/dev/null; done",
}


def trace(guest: Guest, victim: str) -> list[object]:
    """Start the victim, then the load in an old slice and a new one, and count what ran."""
    starts = [f"systemd-run -qG --unit=load-{name} sh -c '{loop}'" for name, loop in LOAD.items()]
    starts.append(f"systemd-run -qG --unit=load-new --slice=new.slice sh -c '{LOAD['asks']}'")
    guest.run(f"""
        for n in /sys/class/net/en*; do ip link set ${{n##*/}} up; done
        rm -f /run/victim; systemd-run -qG --unit=victim --slice=victim.slice {victim}
        until test -e /run/victim; do sleep 0.5; done; sleep 1
        test $(taskset -pc $(systemctl show -P MainPID victim) | cut -d: -f2) = {CPU}
        cd /sys/kernel/tracing; echo 0 >tracing_on; echo >trace; echo 16384 >buffer_size_kb
        echo {1 << CPU:x} >tracing_cpumask
        {"; ".join(starts)}
        echo 1 >tracing_on; sleep {SECONDS}; echo 0 >tracing_on
        systemctl -q is-active {" ".join(f"load-{name}" for name in LOAD)}
        systemctl stop 'load-*' victim
    """)
    events = guest.run(
        "grep -oE 'next_comm=.* next_pid=[0-9]+|irq=[0-9]+' /sys/kernel/tracing/trace || true"
    ).stdout
    flags = {
        int(pid): int(word)
        for pid, word in re.findall(
            r"^(\d+) \(.*\)(?: \S+){6} (\d+)",
            guest.run("cat /proc/[0-9]*/stat", check=False).stdout,
            re.MULTILINE,
        )
    }
    seen: dict[str, Counter[str]] = {column: Counter() for column in COLUMNS}
    for name, pid in re.findall(r"next_comm=(.*) next_pid=([1-9]\d*)", events):
        seen[_kind_of_task(name, flags.get(int(pid), 0))][f"{name}[{pid}]"] += 1
    for irq, count in Counter(re.findall(r"irq=(\d+)", events)).items():
        file = f"/proc/irq/{irq}/smp_affinity"
        refused = guest.run(f"echo $(<{file}) >{file}", check=False).status
        seen["fixed IRQ" if refused else "movable IRQ"][irq] = count
    for column in COLUMNS[1:]:
        print(f"{column}: {dict(seen[column])}", file=sys.stderr)
    return [f"{len(counts)} ({counts.total()})" for counts in seen.values()]


def _kind_of_task(name: str, flags: int) -> str:
    if name.startswith("kworker/"):  # it may have exited; an unbound one follows a mask
        return "movable thread" if name.startswith("kworker/u") else "fixed thread"
    if not flags & PF_KTHREAD:
        return "user"
    return "fixed thread" if flags & PF_NO_SETAFFINITY else "movable thread"


def set_ups(kind: str) -> Iterator[list[object]]:
    with Guest(kind, isolcpus="", daemon=False, kernel_args=TRACE) as guest:
        yield ["nothing", *trace(guest, PINNED)]
        for unit in ("init.scope", "system.slice", "user.slice"):
            guest.run(f"systemctl set-property --runtime {unit} AllowedCPUs={JAIL}")
        yield ["`AllowedCPUs=` alone", *trace(guest, PINNED)]
        guest.put("/etc/isolcpuset/config.yaml", "isolated: 2-3,6-7")
        guest.run("systemctl start isolcpuset")
        yield ["isolcpuset without `isolcpus=`", *trace(guest, GRANTED)]
    with Guest(kind, daemon=False, kernel_args=TRACE) as guest:
        yield ["`isolcpus=` alone", *trace(guest, PINNED)]
    with Guest(kind, kernel_args=TRACE) as guest:
        yield ["isolcpuset", *trace(guest, GRANTED)]


if __name__ == "__main__":
    header = ("Foreign user tasks", "Movable kernel threads", "Per-CPU threads", "Movable IRQs")
    print_table(["Set-up", *header, "Managed IRQs"], set_ups(*sys.argv[1:] or ["v2"]))
