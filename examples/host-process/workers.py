"""Takes two exclusive CPUs, and runs one pinned thread on each."""

import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from isolcpuset.rpc.client import Client, DaemonError


def work(daemon: Client, cpu: int) -> str:
    # The kernel balances no load among isolated CPUs: unpinned threads would share one.
    daemon.pin(cpu)
    hashlib.sha256(bytes(1 << 20))  # stands for your own loop
    return f"a worker ran on {sorted(os.sched_getaffinity(0))}"


def main() -> None:
    # In a pod, leave out `cpus`: its annotation has asked for them.
    with Client() as daemon, daemon.joined(cpus=2, wait=5) as grant:
        print(f"joined {list(grant.cpus)}")
        with ThreadPoolExecutor(len(grant.cpus)) as pool:
            print(*pool.map(partial(work, daemon), grant.cpus), sep="\n")
    print(f"back on {sorted(os.sched_getaffinity(0))}")


if __name__ == "__main__":
    try:
        main()
    except DaemonError as error:
        sys.exit(f"error: {error.message}\nhint: {error.hint}")
