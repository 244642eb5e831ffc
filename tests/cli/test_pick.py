import json
import subprocess
import sys

import pytest

CPUS = [{"id": c, "core": c % 16, "socket": c % 16 // 8, "numa": c % 16 // 4} for c in range(32)]


def pick(options):
    command = [sys.executable, "-m", "isolcpuset", "pick", "--from", "-", *options.split()]
    topology = json.dumps({"version": 1, "cpus": CPUS})
    return subprocess.run(command, input=topology, capture_output=True, text=True)


def test_it_prints_a_cpu_list():
    done = pick("--available 0-31 --count 10 --policy distributed --group-size 2")
    assert (done.returncode, done.stdout) == (0, "0-2,4-5,16-18,20-21\n")


def test_it_prints_json():
    done = pick("--available 1-N --count 3 --json")
    assert json.loads(done.stdout) == {"cpus": "1,16-17", "policy": "packed"}


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--available 0-3 --count 5", 1, "4 of the 5 requested"),
        ("--available 30-33 --count 1", 2, "has no CPU 32-33"),
        ("--available 3-1 --count 1", 2, "--available: the CPU range"),
        ("--available 0-3 --count -1", 2, "--count"),
        ("--available 0-3 --count 1 --group-size 0", 2, "--group-size"),
        ("--available 0-3 --count 1 --policy dense", 2, "packed-l3"),
    ],
)
def test_a_failure_names_its_cause(options, status, message):
    done = pick(options)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
