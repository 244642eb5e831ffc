"""Observations of the daemon that do not rest on its own word."""

import shlex

from rig.shell import Shell

# By inotify, since switching a tracepoint on at run time often crashes the emulator.
_WATCHER = """
import ctypes, os, select, struct, subprocess, sys, time
libc, CLOSE_WRITE, CREATE, DELETE = ctypes.CDLL(None), 0x8, 0x100, 0x200
events = libc.inotify_init()
for top in sys.argv[3:]:
    for folder, _, _ in os.walk(top):
        assert libc.inotify_add_watch(events, folder.encode(), CLOSE_WRITE | CREATE | DELETE) > 0
subprocess.run(sys.argv[2], shell=True, check=True)
time.sleep(int(sys.argv[1]))
data = os.read(events, 1 << 20) if select.select([events], [], [], 0)[0] else b""
while data:
    end = 16 + struct.unpack_from("I", data, 12)[0]
    print(data[16:end].rstrip(bytes(1)).decode())
    data = data[end:]
"""
_FOLDERS = (
    "/sys/fs/cgroup /proc/irq /sys/devices/virtual/workqueue /run/isolcpuset* /run/systemd/system*"
)


def writes(guest: Shell, seconds: int, *, provocation: str = "true") -> list[str]:
    """The files written, made or removed meanwhile in the folders that the daemon manages."""
    command = shlex.join(["python3", "-c", _WATCHER, str(seconds), provocation])
    return guest.run(f"{command} {_FOLDERS}").stdout.split()
