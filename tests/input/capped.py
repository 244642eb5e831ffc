"""Run Python in a child that the kernel stops at a cap on memory or CPU time."""

import os
import subprocess
import sys
from pathlib import Path

_CHILD = """
import resource, runpy, sys
_, mebibytes, seconds, *sys.argv = sys.argv
resource.setrlimit(resource.RLIMIT_AS, (int(mebibytes) << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(seconds),) * 2)
runpy.run_module(sys.argv[0], run_name="__main__")
"""


def capped(module, *argv, mebibytes, seconds):
    return subprocess.run(
        [sys.executable, "-c", _CHILD, str(mebibytes), str(seconds), module, *map(str, argv)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # it reserves memory for each core
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=10 * seconds,
    )
