"""The daemon under a real kubelet, on each kind of node."""

import json

import pytest

from isolcpuset.topology.cpuset import CpuSet
from rig.cluster import pod_manifest
from rig.workloads import allowed_cpus, intruder, joiner

ONE_CORE = {"groups": [{"name": "main", "cpus": 2, "smt": True}]}
JAIL = "0-1,4-5"


def masks(cluster, pattern):
    script = f"for pid in $(pgrep -fx '{pattern}'); do taskset -pc $pid; done"
    return [line.split()[-1] for line in cluster.guest.run(script).stdout.splitlines()]


@pytest.mark.guest("v2", "v2-6.1", "v1")
@pytest.mark.full
def test_grants_hold_against_a_root_pod_and_a_kubelet_restart(cluster):
    unchanged = pod_manifest(
        "auto", ["sh", "-c", "sleep 77777 & exec sleep 77777"], request=ONE_CORE
    )
    unchanged["metadata"]["annotations"] |= {
        "isolcpuset.io/join": "auto",
        "isolcpuset.io/wake-latency-us": "15",
    }
    unchanged["spec"]["containers"][0]["volumeMounts"].pop()  # no socket
    cluster.create(unchanged)
    cluster.create(joiner("caller", ONE_CORE))
    auto = CpuSet.parse(cluster.wait_for_allocation("auto")["groups"][0]["cpus"])
    called = allowed_cpus(cluster.wait_for_log("caller", "joined "), "after")
    pair = ",".join(map(str, auto))  # as taskset spells two CPUs
    cluster.wait(lambda: masks(cluster, "sleep 77777") == [pair] * 2, "the container to be moved")
    assert auto | called == cluster.guest.isolated
    limit = f"cat /sys/devices/system/cpu/cpu{min(auto)}/power/pm_qos_resume_latency_us"
    assert cluster.guest.run(limit).stdout == "15\n"

    socket = "/run/isolcpuset/daemon.sock"
    tried = cluster.exec("caller", f"id -u; rm {socket}; ls /run/isolcpuset-private", check=False)
    assert tried.stdout == "0\n"
    assert "Read-only file system" in tried.stderr

    assert json.loads(cluster.guest.run("isolcpuset doctor --json").stdout)["ok"]
    cluster.guest.run("systemctl restart kubelet; systemctl daemon-reload")
    cluster.create(intruder("intruder", cluster.guest.isolated))
    log = cluster.wait_for_log("intruder", "taskset: status")
    assert (str(allowed_cpus(log, "before")), "Invalid argument" in log) == (JAIL, True)
    assert masks(cluster, "sleep 77777") == [pair] * 2
    cluster.guest.run("isolcpuset audit")

    cluster.delete("auto", "caller")
    cluster.wait(lambda: cluster.status()["free"] == "2-3,6-7", "the CPUs", timeout=60)
    assert cluster.status()["warnings"] == []
