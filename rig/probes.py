"""Observations of the daemon that do not rest on its own word."""

from rig.shell import Shell


def daemon_writes(guest: Shell, seconds: int, *, provocation: str = "true") -> int:
    """How often it opens a file for writing, or changes a cgroup or an affinity, by ftrace."""
    script = f"""
        cd /sys/kernel/tracing; echo >trace
        ls /proc/$(systemctl show -P MainPID isolcpuset)/task | xargs >set_event_pid
        echo 'flags & 3' >events/syscalls/sys_enter_openat/filter  # O_ACCMODE
        printf 'sys_enter_%s\\n' openat sched_setaffinity mkdir rmdir >set_event
        {provocation}; sleep {seconds}
        echo >set_event; echo >set_event_pid; grep -c sys_ trace || true
    """
    return int(guest.run(script).stdout)
