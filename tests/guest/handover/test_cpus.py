"""An unchanged image starts on its CPUs, under a real kubelet and containerd."""

import json
import signal
import time
from contextlib import suppress

import pytest

from isolcpuset.host.device_plugins import FOLDER
from isolcpuset.topology.cpuset import CpuSet
from rig.cluster import AGENT_UNIT, pod_manifest
from rig.control_plane import ApiError
from rig.guest import CURRENT
from rig.workloads import busybox, unchanged
from tests.guest.handover.hardware import (
    ISOLATED,
    JAIL,
    MASK,
    STAY,
    daemon_killed,
    printed,
    refusal,
    request,
    wait_for_runtime,
)
from tests.webhook.running import registered, webhook

pytestmark = pytest.mark.guest(CURRENT)
REPORT = f"{MASK}; env; {STAY}"
FOUR = request(cpus=4, smt=True, align="none")


@pytest.fixture
def restricted(cluster):
    def enforce(level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        cluster.plane.request(
            "PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": labels}}
        )

    def refuses_host_paths():
        try:
            cluster.plane.request(
                "POST", "/api/v1/namespaces/default/pods?dryRun=All", pod_manifest("x")
            )
        except ApiError as error:
            return "restricted" in error.message

    enforce("restricted")
    cluster.wait(refuses_host_paths, "the level to be enforced")
    yield
    enforce(None)


def ready(cluster, name, container="main"):
    def log():
        return text if "ready" in (text := cluster.logs(name, container)) else None

    return printed(cluster.wait(log, f"{name}/{container} to be ready", every=1))


@pytest.mark.parametrize("runtime", ["runc", pytest.param("crun", marks=pytest.mark.full)])
def test_a_restricted_pod_starts_on_its_cpus(cluster, restricted, runtime):
    with suppress(ApiError):
        kind = {"metadata": {"name": runtime}, "handler": runtime}
        cluster.plane.request("POST", "/apis/node.k8s.io/v1/runtimeclasses", kind)
    pod = unchanged("plain", request(cpus=2, smt=True), proxy=REPORT, main=REPORT)
    pod["spec"]["runtimeClassName"] = runtime
    pod["spec"]["containers"][1]["resources"] = {"limits": {"memory": "64Mi"}}
    pod["spec"]["containers"][1]["env"] = [{"name": "ISOLCPUSET_NUMA", "value": "mine"}]
    cluster.create(pod)
    cpus = cluster.wait_for_allocation("plain")["groups"][0]["cpus"]

    main, proxy = ready(cluster, "plain"), ready(cluster, "plain", "proxy")
    assert main["cpus"] == main["ISOLCPUSET_CPUS"] == cpus
    assert main["ISOLCPUSET_NUMA"] == "mine"
    assert proxy["cpus"] == JAIL
    assert "ISOLCPUSET_CPUS" not in proxy
    cluster.wait_for_phase("plain", "Running")  # kubectl goes by the pod's status
    assert "cpus=" + cpus in cluster.plane.kubectl("logs", "plain", "-c", "main")
    [grant] = cluster.status()["grants"]
    assert grant["containers"] == [{"name": "main", "groups": ["g"]}]
    cluster.guest.run("isolcpuset audit")

    script = f"{MASK}; taskset -c {cpus} true || echo refused=yes;"
    script += "echo limit=$(cat /sys/fs/cgroup/memory.max)"
    command = "exec", "plain", "-c", "main", "--", "/busybox", "sh", "-c", script
    probe = printed(cluster.plane.kubectl(*command))
    assert (probe["cpus"], probe["refused"], probe["limit"]) == (JAIL, "yes", str(64 << 20))


@pytest.mark.full
def test_init_containers_sidecars_and_restarts(cluster):
    groups = [{"name": name, "cpus": 1, "container": name} for name in ("init", "sidecar")]
    pod = unchanged("many", {"groups": groups}, main=REPORT)
    pod["spec"]["initContainers"] = [
        busybox("init", f"{MASK}; echo ready"),
        busybox("sidecar", f"{MASK}; echo ready; sleep 2") | {"restartPolicy": "Always"},
    ]
    cluster.create(pod)
    init, sidecar = (group["cpus"] for group in cluster.wait_for_allocation("many")["groups"])
    assert ready(cluster, "many", "init")["cpus"] == init
    assert ready(cluster, "many")["cpus"] == JAIL
    cluster.wait(lambda: cluster.logs("many", "sidecar").count("ready") > 1, "a restart", every=1)
    assert set(cluster.logs("many", "sidecar").split()) == {f"cpus={sidecar}", "ready"}


@pytest.mark.full
def test_twenty_starts_of_twenty(cluster, restricted):
    starts = []
    for number in range(10):
        name = f"start{number}"
        cluster.create(unchanged(name, request(cpus=1), restart="Always", main=f"{MASK}; sleep 3"))
        cpus = cluster.wait_for_allocation(name)["groups"][0]["cpus"]
        cluster.wait(lambda n=name: len(cluster.logs(n).split()) > 1, "a restart", every=1)
        starts += [line == f"cpus={cpus}" for line in cluster.logs(name).split()[:2]]
        cluster.delete(name)
    assert starts == [True] * 20


def loops(cluster):
    """The CPU and the affinity of each busy loop."""
    script = """
        for pid in $(pgrep -f '^/busybox sh -c while'); do
            echo $(cut -d' ' -f39 /proc/$pid/stat) $(taskset -cp $pid | cut -d: -f2)
        done"""
    rows = (line.split() for line in cluster.guest.run(script).stdout.splitlines())
    return sorted((int(cpu), str(CpuSet.parse(mask))) for cpu, mask in rows)


# The pattern above must not match the shell that starts them, nor the one that looks for them.
LOOP = '/busybox sh -c "whil$(echo e) :; do :; done" &'


@pytest.mark.parametrize("by", ["handover", pytest.param("run", marks=pytest.mark.full)])
def test_unpinned_loops_use_every_cpu(cluster, by):
    script = f"{LOOP * 4} echo ready; wait"
    if by == "handover":
        cluster.create(unchanged("busy", FOUR, main=script))
    else:
        group = FOUR["groups"][0] | {"container": None}
        command = ["isolcpuset", "run", "--", "sh", "-c", script]
        cluster.create(pod_manifest("busy", command, request={"groups": [group]}))
    ready(cluster, "busy")
    spread = [(cpu, ISOLATED) for cpu in CpuSet.parse(ISOLATED)]
    cluster.wait(lambda: loops(cluster) == spread, "the loops to be spread", timeout=60)


@pytest.mark.full
def test_pinned_loops_are_left_alone(cluster):
    script = f"taskset -c 6 {LOOP} taskset -c 6 {LOOP} {LOOP * 3} echo ready; wait"
    cluster.create(unchanged("busy", FOUR, main=script))
    ready(cluster, "busy")
    expected = [(2, ISOLATED), (3, ISOLATED), (6, "6"), (6, "6"), (7, ISOLATED)]
    cluster.wait(lambda: loops(cluster) == expected, "the others to be spread", timeout=60)


@pytest.mark.full
def test_join_auto_is_handed_to_the_default_container(cluster):
    pod = unchanged("mesh", {"groups": [{"cpus": 1}]}, proxy=REPORT, main=REPORT)
    pod["metadata"]["annotations"] |= {
        "isolcpuset.io/join": "auto",
        "kubectl.kubernetes.io/default-container": "main",
    }
    cluster.create(pod)
    cpus = cluster.wait_for_allocation("mesh")["groups"][0]["cpus"]
    assert (ready(cluster, "mesh")["cpus"], ready(cluster, "mesh", "proxy")["cpus"]) == (cpus, JAIL)


@pytest.mark.full
def test_a_container_waits_for_its_grant_and_others_do_not(cluster):
    cluster.guest.run(f"systemctl kill -s STOP {AGENT_UNIT}")
    try:
        cluster.create(unchanged("early", request(cpus=1), main=REPORT))
        assert "grant has not reached the daemon" in refusal(cluster, "early")
        cluster.create(unchanged("bystander", None, main=REPORT))
        assert ready(cluster, "bystander")["cpus"] == JAIL
    finally:
        cluster.guest.run(f"systemctl kill -s CONT {AGENT_UNIT}")
    cpus = cluster.wait_for_allocation("early")["groups"][0]["cpus"]
    assert ready(cluster, "early")["cpus"] == cpus


@pytest.mark.full
def test_a_start_while_the_daemon_is_away_is_caught(cluster):
    cluster.create(unchanged("before", request(cpus=1), main=REPORT))
    ready(cluster, "before")
    with daemon_killed(cluster.guest):
        cluster.create(unchanged("during", request(cpus=1), main=REPORT))
        assert ready(cluster, "during")["cpus"] == JAIL
    message = cluster.wait_for_event("during", "HandoverMissed")
    assert "container main started while the daemon was away" in message

    cluster.guest.run(
        "systemctl kill -s KILL --kill-whom=main containerd; systemctl restart containerd kubelet"
    )
    wait_for_runtime(cluster)
    status = cluster.status()
    assert [grant["joined"] for grant in status["grants"]] == [g["cpus"] for g in status["grants"]]
    assert (len(status["grants"]), status["handovers"]) == (2, {"missed": 1})
    [problem] = status["health"]["podProblems"]
    assert problem["detail"].startswith("default/during")


@pytest.mark.full
def test_a_grant_that_nobody_joins_is_reported(cluster):
    cluster.create(unchanged("joined", request(cpus=1), main=STAY))
    ready(cluster, "joined")
    cluster.create(unchanged("idle", {"groups": [{"name": "rx", "cpus": 1}]}, main=STAY))
    assert "of group rx" in cluster.wait_for_event("idle", "GrantUnused")
    time.sleep(6)
    events = json.loads(cluster.plane.kubectl("get", "events", "-o", "json"))["items"]
    assert {e["involvedObject"]["name"] for e in events if e["reason"] == "GrantUnused"} == {"idle"}


def test_a_container_that_the_pod_lacks(cluster):
    cluster.create(unchanged("typo", request("mian", cpus=1), main=STAY))
    message = cluster.wait_for_event("typo", "FailedScheduling")
    assert "the pod has no container 'mian'; choose from main" in message


def asking(name, **spec):
    pod = unchanged(name, None, main=REPORT)
    pod["spec"]["containers"][0]["resources"] = {"limits": {"isolcpuset.io/cpu": 2}}
    pod["spec"] |= spec
    return pod


def test_a_limit_alone_gets_isolated_cpus_and_outlasts_a_kubelet_restart(cluster, tmp_path):
    plane = cluster.plane
    cluster.wait(
        lambda: "isolcpuset.io/cpu" in cluster.node()["status"]["allocatable"], "the agent"
    )
    with webhook(plane.folder, tmp_path / "webhook.log") as server, registered(plane, server.url):
        assert (
            cluster.create(asking("plain", nodeName=None))["spec"]["schedulerName"] == "isolcpuset"
        )
    cpus = CpuSet.parse(ready(cluster, "plain")["cpus"])
    assert (len(cpus), cpus <= CpuSet.parse(ISOLATED)) == (2, True)
    cluster.wait_for_phase("plain", "Running")

    # With no agent to put them back, and no socket left of the last kubelet.
    cluster.guest.run(f"systemctl kill -s STOP {AGENT_UNIT}")
    try:
        cluster.guest.run(f"systemctl stop kubelet; rm -f {FOLDER}/*.sock; systemctl start kubelet")
        cluster.create(unchanged("later", None, main=STAY))
        cluster.wait_for_phase("later", "Running")
        assert cluster.node()["status"]["allocatable"]["isolcpuset.io/cpu"] == "4"
    finally:
        cluster.guest.run(f"systemctl kill -s CONT {AGENT_UNIT}")
    status = cluster.pod("plain")["status"]
    assert (status["phase"], status["containerStatuses"][0]["restartCount"]) == ("Running", 0)


@pytest.mark.full
def test_a_pod_that_bypasses_the_binder_gets_its_cpus_or_an_event(cluster):
    cluster.binder.process.send_signal(signal.SIGSTOP)
    try:
        cluster.create(asking("pinned"))
        assert "grant has not reached the daemon" in refusal(cluster, "pinned")
    finally:
        cluster.binder.process.send_signal(signal.SIGCONT)
    cpus = cluster.wait_for_allocation("pinned")["groups"][0]["cpus"]
    assert ready(cluster, "pinned")["cpus"] == cpus

    # Now neither the agent nor an allocation on the sandbox can warn the daemon.
    cluster.guest.run(f"systemctl kill -s STOP {AGENT_UNIT}")
    cluster.binder.process.send_signal(signal.SIGSTOP)
    try:
        cluster.create(asking("unseen"))
        assert ready(cluster, "unseen")["cpus"] == JAIL
    finally:
        cluster.binder.process.send_signal(signal.SIGCONT)
        cluster.guest.run(f"systemctl kill -s CONT {AGENT_UNIT}")
    cluster.wait(
        lambda: "before its grant was known" in cluster.wait_for_event("unseen", "HandoverMissed"),
        "the pod to be told",
    )
