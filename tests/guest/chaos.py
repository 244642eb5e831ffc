"""Runs in the guest: kills the daemon at random moments while workers join and exit.

Daemons and workers are forked from here, which spares each the start of an emulated Python.
"""

import fcntl
import json
import os
import random
import signal
import sys
import time
import traceback
from pathlib import Path

from isolcpuset.daemon.server import server
from isolcpuset.daemon.state import config, pools
from isolcpuset.host import cgroups
from isolcpuset.rpc.client import Client, DaemonError

SEED, KILLS = map(int, sys.argv[1:])
FOLDER = Path("/run/chaos")
SETTINGS = config.Config(reconcile_seconds=0.5)


def note(event):
    with open(FOLDER / "events", "a") as file:
        file.write(f"{event}\n")


def fork(job, *args):
    if pid := os.fork():
        return pid
    try:
        job(*args)
    except BaseException:
        note(f"failure: {traceback.format_exc()!r}")
    os._exit(0)


def work(seed):
    dice = random.Random(seed)
    # Some workers share a cgroup, and so a partition.
    name = dice.choice(["shared", "shared", "a", "b"])
    (cgroups.MOUNT / "chaos" / name).mkdir(parents=True, exist_ok=True)
    (cgroups.MOUNT / "chaos" / name / "cgroup.procs").write_text("0")
    daemon, count = Client(), dice.choice([1, 2])
    try:
        cpus = daemon.join(cpus=count, smt=True, wait=120).cpus
    except DaemonError as error:
        if error.code != "RESOURCE_EXHAUSTED":
            raise
        time.sleep(dice.random())
        return
    note("joined")
    assert os.sched_getaffinity(os.getppid()).isdisjoint(cpus)
    with open(FOLDER / f"core-{cpus[0] // 2}", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises if the core was given twice
        time.sleep(dice.random())
        assert os.sched_getaffinity(0) == set(cpus)
        assert daemon.join(cpus=count, smt=True, wait=120).cpus == cpus
    if dice.random() < 0.3:
        try:
            daemon.leave()
        except DaemonError as error:
            if error.code != "UNAVAILABLE":
                raise


def keep_working(seed):
    dice = random.Random(seed)
    while not (FOLDER / "stop").exists():
        os.waitpid(fork(work, dice.getrandbits(48)), 0)


def serve():
    server.run(SETTINGS, pools.resolve(SETTINGS))


FOLDER.mkdir()
dice = random.Random(SEED)
workers = [fork(keep_working, dice.getrandbits(48)) for _ in range(3)]
for _ in range(KILLS):
    daemon = fork(serve)
    if dice.random() < 0.8:  # the rest are killed while they start
        seen = Path("/run/isolcpuset/daemon.sock").stat().st_ino
        while Path("/run/isolcpuset/daemon.sock").stat().st_ino == seen:
            assert os.waitpid(daemon, os.WNOHANG) == (0, 0), (FOLDER / "events").read_text()
            time.sleep(0.05)
        time.sleep(dice.uniform(0, 2))
    time.sleep(dice.uniform(0, 0.5))
    os.kill(daemon, signal.SIGKILL)
    os.waitpid(daemon, 0)
    note("killed")
(FOLDER / "stop").touch()
daemon = fork(serve)
for worker in workers:
    os.waitpid(worker, 0)
os.kill(daemon, signal.SIGKILL)
os.waitpid(daemon, 0)
print(json.dumps((FOLDER / "events").read_text().splitlines()))
