"""What runs on one CPU of the guest under hostile load, with and without isolcpuset.

Usage: python -m benchmarks.noise [KIND]
"""

import sys
from collections.abc import Iterator

from benchmarks.report import print_table
from isolcpuset.topology.cpuset import CpuSet
from rig import tracing
from rig.guest import Guest

CPU = 6
JAIL = "0-1,4-5"
SECONDS = 15
VICTIM = "sh -c 'touch /run/victim; exec sleep infinity'"
PINNED = f"taskset -c {CPU} {VICTIM}"
GRANTED = f"isolcpuset run --cpus 1 --numa 1 -- {VICTIM}"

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
        {"; ".join(starts)}
        {tracing.start(CpuSet([CPU]))}
        sleep {SECONDS}; {tracing.STOP}
        systemctl -q is-active {" ".join(f"load-{name}" for name in LOAD)}
        systemctl stop 'load-*' victim
    """)
    seen = tracing.seen(guest)
    for kind in tracing.KINDS[1:]:
        print(f"{kind}: {dict(seen[kind])}", file=sys.stderr)
    return [f"{len(counts)} ({counts.total()})" for counts in seen.values()]


def set_ups(kind: str) -> Iterator[list[object]]:
    with Guest(kind, isolcpus="", daemon=False, kernel_args=tracing.KERNEL_ARGS) as guest:
        yield ["nothing", *trace(guest, PINNED)]
        for unit in ("init.scope", "system.slice", "user.slice"):
            guest.run(f"systemctl set-property --runtime {unit} AllowedCPUs={JAIL}")
        yield ["`AllowedCPUs=` alone", *trace(guest, PINNED)]
        guest.put("/etc/isolcpuset/config.yaml", "isolated: 2-3,6-7")
        guest.run("systemctl start isolcpuset")
        yield ["isolcpuset without `isolcpus=`", *trace(guest, GRANTED)]
    with Guest(kind, daemon=False, kernel_args=tracing.KERNEL_ARGS) as guest:
        yield ["`isolcpus=` alone", *trace(guest, PINNED)]
    with Guest(kind, kernel_args=tracing.KERNEL_ARGS) as guest:
        yield ["isolcpuset", *trace(guest, GRANTED)]


if __name__ == "__main__":
    header = ("Foreign user tasks", "Movable kernel threads", "Per-CPU threads", "Movable IRQs")
    print_table(["Set-up", *header, "Managed IRQs"], set_ups(*sys.argv[1:] or ["v2"]))
