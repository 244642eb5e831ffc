"""Discovery against hwloc on captured machines, and the hook's memory. It only reads the captures.

Usage: python -m benchmarks.discovery FOLDER [COUNT]

Takes the COUNT archives in FOLDER with the most CPUs and PCI devices. Needs `lstopo-no-graphics`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import click

from benchmarks.report import print_table
from isolcpuset.command import execute
from isolcpuset.discovery import capture, pci
from isolcpuset.errors import Error, InputError
from isolcpuset.host import sysfs
from isolcpuset.host.cpus import read_cpus
from rig.process import wait_for

LSTOPO = "lstopo-no-graphics"
RUNS = 11
ROUNDS = 100

# A new interpreter each time, so that no cache of ours is warm.
DISCOVER = """
import sys, time, pathlib
from isolcpuset.discovery.machine import discover
start = time.perf_counter()
discover(pathlib.Path(sys.argv[1]))
print(time.perf_counter() - start)
"""
# Not ru_maxrss, which starts at the size of the process that forked.
HOOK = """
import atexit, pathlib
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text()))
from nfd_hooks.main import main
main()
"""


def size(root: Path) -> tuple[int, int]:
    return len(read_cpus(root)), len(sysfs.entries(root / pci.DEVICES))


def time_discovery(root: Path) -> float:
    argv = [sys.executable, "-c", DISCOVER, str(root)]
    return float(subprocess.run(argv, capture_output=True, check=True).stdout)


def time_lstopo(root: Path) -> float:
    # Without its x86 backend, hwloc does not bind itself to each of this machine's CPUs in turn.
    env = os.environ | {"HWLOC_FSROOT": str(root), "HWLOC_COMPONENTS": "linux,stop"}
    start = time.perf_counter()
    subprocess.run([LSTOPO], env=env, capture_output=True, check=True)
    return time.perf_counter() - start


def hook_peak_mib(root: Path, *, running_on: bool) -> float:
    with tempfile.TemporaryDirectory() as folder:
        argv = [sys.executable, "-c", HOOK, "--root", str(root), "--features-dir", folder]
        argv += ["--interval", "0.02"] if running_on else []
        with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as hook:
            if running_on:
                try:
                    await_rounds(Path(folder, "isolcpuset"))
                finally:
                    hook.terminate()
            status = hook.communicate()[0]
    if hook.returncode:
        raise Error(f"the hook failed on {root}")
    return int(status.partition(b"VmHWM:")[2].split()[0]) / 1024


def await_rounds(file: Path) -> None:
    writes = set()

    def done() -> bool:
        if file.exists():
            writes.add(file.stat().st_mtime_ns)
        return len(writes) >= ROUNDS

    wait_for(done, f"{ROUNDS} rounds of the hook", timeout=300, every=0.01)


def measure(roots: dict[str, Path], count: int) -> Iterator[tuple[object, ...]]:
    for name in sorted(roots, key=lambda name: -sum(size(roots[name])))[:count]:
        root = roots[name]
        runs = [(time_discovery(root), time_lstopo(root)) for _ in range(RUNS)]
        ours, theirs = (median(times) * 1000 for times in zip(*runs, strict=True))
        peaks = (f"{hook_peak_mib(root, running_on=on):.1f} MiB" for on in (False, True))
        yield (
            name,
            *size(root),
            f"{ours:.1f} ms",
            f"{theirs:.1f} ms",
            f"{ours / theirs:.2f}",
            *peaks,
        )


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("count", type=click.IntRange(min=1), default=6)
def command(folder: Path, count: int) -> None:
    if not shutil.which(LSTOPO):
        raise Error(f"{LSTOPO} is not installed", hint="it is in Debian's package hwloc-nox")
    if not (archives := sorted(folder.glob("*.tar*"))):
        raise InputError(f"{folder} holds no capture", hint="name a folder of *.tar.* files")
    with ExitStack() as stack:
        roots = {
            a.name.partition(".tar")[0]: stack.enter_context(capture.opened(a)) for a in archives
        }
        header = "Capture", "CPUs", "PCI devices", "Discovery", "`lstopo`", "Ratio"
        print_table((*header, "Hook, once", "Hook, running on"), measure(roots, count))


if __name__ == "__main__":
    execute(command)
