"""One annotation is enough: the real webhook completes a pod, which then runs isolated."""

import json

from isolcpuset.topology.cpuset import CpuSet
from rig.workloads import allowed_cpus, joiner
from tests.webhook.running import registered, webhook

JAILED = CpuSet.parse("0-1,4-5")
REQUEST = {"groups": [{"name": "main", "cpus": 1, "hugepages": {"2Mi": "4Mi"}}]}


def bare_joiner(name):
    """The rig's image is empty, so the mount of the node's programs stays."""
    pod = joiner(name, REQUEST)
    del pod["spec"]["schedulerName"]
    for holder, key in ((pod["spec"], "volumes"), (pod["spec"]["containers"][0], "volumeMounts")):
        holder[key] = [each for each in holder[key] if each["name"] == "programs"]
    return pod


def test_a_pod_with_only_the_request_runs_isolated(cluster, tmp_path):
    plane = cluster.plane
    with webhook(plane.folder, tmp_path / "webhook.log") as server, registered(plane, server.url):
        cluster.create(bare_joiner("bare"))
    allocation = cluster.wait_for_allocation("bare")
    cpu = CpuSet.parse(allocation["groups"][0]["cpus"])

    log = cluster.wait_for_log("bare", "joined ")
    assert allowed_cpus(log, "before") == JAILED
    assert allowed_cpus(log, "after") == cpu
    assert "Invalid argument" in cluster.guest.run(f"taskset -c {cpu} true", check=False).stderr

    script = 'printf "%s\\n" "$NVIDIA_VISIBLE_DEVICES" "$ISOLCPUSET_ALLOCATION"'
    gpus, seen = cluster.exec("bare", script).stdout.splitlines()
    assert (gpus, json.loads(seen)) == ("void", allocation)
    assert "Read-only" in cluster.exec("bare", "touch /run/isolcpuset/x", check=False).output
    limits = cluster.pod("bare")["spec"]["containers"][0]["resources"]["limits"]
    assert limits == {"hugepages-2Mi": "4Mi"}
