import json
import subprocess
import sys

import pytest

from tests.sysfs_tree import CPUS, SysfsTree


def isolcpuset(*args, stdin=""):
    command = [sys.executable, "-m", "isolcpuset", *args]
    return subprocess.run(command, input=stdin, capture_output=True, text=True)


@pytest.fixture
def root(tmp_path):
    tree = SysfsTree(tmp_path).cpus("0-1", "2-3")
    tree.write(CPUS, isolated="2-3")
    tree.write("proc", cpuinfo="model name\t: [/bold] :smile: \x1b[2J")
    switch = "0000:00:01.0/0000:01:00.0/0000:02:00.0"
    tree.pci(f"{switch}/0000:03:00.0", "030200", "10de", numa_node=1)
    tree.netdev("eth0", tree.pci("0000:00:04.0", numa_node=-1), speed=2500)
    tree.routes(default=["eth0"])
    return tmp_path


def test_the_tree_shows_the_machine_and_its_names_as_text(root):
    assert [
        line.rstrip() for line in isolcpuset("topology", "--root", root).stdout.splitlines()
    ] == [
        "[/bold] :smile: ?[2J  4 cores  4 CPUs",
        "├── Isolated CPUs (*)  2-3",
        "├── NUMA node 0",
        "│   └── Cores  2 cores  2 CPUs",
        "│       └── [0] [1]",
        "├── NUMA node 1",
        "│   ├── Cores  2 cores  2 CPUs  2 isolated",
        "│   │   └── [2*] [3*]",
        "│   └── PCIe switch  0000:01:00.0",
        "│       └── GPU 0  0000:03:00.0",
        "└── NUMA node unknown",
        "    └── NIC eth0  2.5 Gb/s  0000:00:04.0",
        "        └── not offered: the node's primary interface",
    ]


def test_a_saved_topology_gives_the_labels_of_its_machine(root):
    saved = isolcpuset("topology", "--root", root, "--json").stdout
    lines = isolcpuset("labels", "--from", "-", stdin=saved).stdout.splitlines()
    labels = json.loads(isolcpuset("labels", "--root", root, "--json").stdout)
    assert dict(line.split("=") for line in lines) == labels
    assert labels["isolcpuset.feature.node.kubernetes.io/isolated-cpus"] == "2"


def test_bad_input_exits_2_with_a_hint(tmp_path):
    for args in (
        ["topology", "--root", tmp_path],
        ["labels", "--from", tmp_path / "absent.json"],
        ["labels", "--from", "-"],
        ["labels", "--from", "-", "--root", tmp_path],
    ):
        result = isolcpuset(*args)
        assert (result.returncode, result.stdout) == (2, "")
        assert [line.split(":")[0] for line in result.stderr.splitlines()] == ["error", "hint"]
