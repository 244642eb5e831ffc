"""The guest is the machine that the other tests take it for."""

import pytest

from isolcpuset.errors import Error


def test_the_machine_has_two_numa_nodes_with_an_isolated_core_each(guest):
    files = "cpu/isolated node/node[01]/cpulist cpu/cpu2/topology/thread_siblings_list"
    result = guest.run(f"cd /sys/devices/system; cat {files}")
    assert result.stdout.split() == ["2-3,6-7", "0-3", "4-7", "2-3"]


def test_scripts_report_their_status_and_are_timed_out(guest):
    guest.put("/run/rig-test/data", bytes(range(256)) * 1024)
    result = guest.run("wc -c </run/rig-test/data; echo no >&2; exit 3", check=False)
    assert (result.status, result.stdout, result.stderr) == (3, "262144\n", "no\n")
    assert guest.run("sleep 100", timeout=0.5, check=False).status == 124
    with pytest.raises(Error, match="status 1"):
        guest.run("false; true")
