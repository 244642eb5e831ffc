"""Taking a node over, and giving it back."""

import json

import pytest

from tests.guest.conftest import CONFIG
from tests.guest.picture import PICTURE

pytestmark = pytest.mark.guest("v2", "v2-6.1", "v1")


def test_only_one_daemon_owns_a_node(node):
    for command in ("daemon", "reset"):
        second = node.run(f"timeout 100 isolcpuset {command}", check=False)
        assert (second.status, "owns this node" in second.stderr) == (1, True)
    assert node.status()["free"] == "2-3,6-7"


def test_a_built_node_has_nothing_left_to_plan(node):
    plan = node.run("isolcpuset daemon --dry-run").stdout.splitlines()
    assert [step for step in plan if "/proc/irq/" not in step] == []  # managed IRQs stay


@pytest.mark.full
@pytest.mark.guest("v2", "v2-6.1", "v1", daemon=False, isolcpus="")
def test_without_isolcpus_from_bad_lists_to_reset(guest):
    before = guest.run(PICTURE).stdout
    for bad, cause in (("0-7", "leaves none"), ("6-9", "8-9"), ("two", "not a CPU")):
        refused = guest.run(f"timeout 100 isolcpuset daemon --isolated {bad}", check=False)
        assert (refused.status, cause in refused.stderr) == (2, True)
    plan = guest.run("isolcpuset daemon --isolated 4-N --dry-run").stdout
    assert "write 'f' to /proc/irq/default_smp_affinity" in plan
    untuned = guest.run("isolcpuset audit --isolated 4-7 --json", check=False)
    movable = {
        f["kind"] for f in json.loads(untuned.stdout)["findings"] if f["verdict"] == "movable"
    }
    assert (untuned.status, movable) == (1, {"task", "kernel thread", "irq", "workqueue"})
    assert guest.run(PICTURE).stdout == before

    guest.put(CONFIG, "isolated: 4-7")
    guest.run("systemctl start isolcpuset; isolcpuset audit")
    assert guest.run("taskset -c 4 true", check=False).status
    guest.run("""
        systemd-run -q --unit=holder isolcpuset run --cpus 2 -- sh -c '>/run/joined; exec sleep 1d'
        until test -e /run/joined; do sleep 0.5; done; systemctl stop isolcpuset
    """)
    holder = "taskset -pc $(systemctl show -P MainPID holder)"
    assert guest.run(holder).stdout.split()[-1] == "4,6"
    assert "are in use" in guest.run("isolcpuset reset", check=False).stderr

    guest.run("isolcpuset reset --force; systemctl daemon-reload")
    assert guest.run(holder).stdout.split()[-1] == "0-7"
    assert guest.run(PICTURE).stdout == before
    guest.run("taskset -c 4 true")
    guest.run(f"systemctl stop holder; rm /run/joined {CONFIG}")


@pytest.mark.guest("v2", bare=True, isolcpus="")
@pytest.mark.full
def test_the_host_install_survives_a_reboot_and_leaves_no_trace(guest):
    files = "find /etc /run -name '*isolcpuset*'"
    refused = guest.run("isolcpuset install --isolated 0-7", check=False)
    assert (refused.status, guest.run(files).stdout) == (2, "")

    guest.run("""
        isolcpuset install --isolated 4-7
        echo KUBELET_FLAGS= >/etc/kubernetes/kubelet.env
        systemctl add-wants multi-user.target containerd.service kubelet.service
    """)
    guest.reboot()
    ready, kubelet = guest.run("""
        systemctl show -P ActiveEnterTimestampMonotonic isolcpuset
        systemctl show -P ExecMainStartTimestampMonotonic kubelet
        systemctl stop kubelet containerd
    """).stdout.split()
    assert 0 < int(ready) <= int(kubelet)
    assert guest.run("taskset -c 4 true", check=False).status

    guest.run("""
        systemd-run -q --unit=holder isolcpuset run --cpus 2 -- sh -c '>/run/joined; exec sleep 1d'
        until test -e /run/joined; do sleep 0.5; done; isolcpuset install
    """)
    assert "uninstall --force" in guest.run("isolcpuset uninstall", check=False).stderr
    holder = "isolcpuset status; taskset -pc $(systemctl show -P MainPID holder)"
    assert guest.run(holder).stdout.split()[-1] == "4,6"
    guest.run("isolcpuset uninstall --force; taskset -c 4 true")
    assert guest.run(files).stdout == ""
