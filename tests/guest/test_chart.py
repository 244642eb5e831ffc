"""The built image and the chart, under a real kubelet, scheduler and controller manager."""

import json
from collections import Counter

import pytest

from isolcpuset.manifests.nodes import ENABLED_LABEL as ENABLED
from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.topology.labels import PREFIX, is_labelled
from rig import tracing
from rig.chart import CHART, RELEASE
from rig.cluster import pod_manifest
from rig.container import IMAGE, TAG, image_archive
from rig.releases import FIRST, first_image, source_of
from tests.guest.picture import PICTURE

VALUES = f"image.tag={TAG},binder.replicas=1,binder.config.binder.lease.seconds=120"
# It wakes now and then, so a trace that missed it would have missed others too.
TICKER = """
import os, time
print("joined", os.environ["ISOLCPUSET_CPUS"], flush=True)
while True: time.sleep(1)
"""


def start_holder(cluster, name, tag=TAG):
    """A pod of the product's image. Returns its CPUs and its pid on the node."""
    command = ["isolcpuset", "run", "--", "python3", "-c", TICKER, name]
    pod = pod_manifest(name, command, request="groups: [{cpus: 2, smt: true}]")
    main = pod["spec"]["containers"][0]
    main["image"] = f"{IMAGE}:{tag}"
    main["volumeMounts"] = [m for m in main["volumeMounts"] if m["name"] == "isolcpuset"]
    cluster.create(pod)
    cpus = CpuSet.parse(cluster.wait_for_allocation(name)["groups"][0]["cpus"])
    assert f"joined {cpus}\n" in cluster.wait_for_log(name, "joined ")
    pid = int(cluster.guest.run(f"pgrep -f '^python3 .* {name}$'").stdout)
    assert allowed(cluster, pid) == cpus
    return cpus, pid


def allowed(cluster, pid):
    return CpuSet.parse(cluster.guest.run(f"taskset -pc {pid}").stdout.split()[-1])


def inside(cluster, pod, name, command):
    (status,) = [c for c in pod["status"]["containerStatuses"] if c["name"] == name]
    result = cluster.exec_in(status, command, check=False)
    print(result.stderr, end="")
    return result.stdout


def owner(cluster):
    """The pid and cgroup of whoever holds the daemon's lock."""
    lock = "$(stat -c %i /run/isolcpuset-private/lock)"
    pid = cluster.guest.run(f"grep 'FLOCK.*WRITE.*:'{lock}' ' /proc/locks").stdout.split()[4]
    return int(pid), cluster.guest.run(f"cat /proc/{pid}/cgroup").stdout


def install(cluster):
    cluster.helm("install", RELEASE, CHART, "--create-namespace", f"--set={VALUES}")
    binder = cluster.wait_for_ready("binder")
    assert cluster.own_pods("node") == []
    cluster.label(ENABLED, "true")
    node_pod = cluster.wait_for_ready("node")
    cluster.wait(lambda: is_labelled(cluster.node()["metadata"]["labels"]), "the labels")

    def findings(report):
        return [(c["name"], c["result"]) for c in json.loads(report)["checks"]]

    doctor = "isolcpuset doctor --json"
    on_the_node = cluster.guest.run(doctor, check=False).stdout
    assert findings(inside(cluster, node_pod, "daemon", doctor)) == findings(on_the_node)
    (row,) = json.loads(inside(cluster, binder, "binder", "isolcpuset fleet --json"))["nodes"]
    assert row["cores"]["free"] == 2
    return node_pod


def accept(cluster):
    """The chart's Job, with a limit that no emulated CPU meets."""
    values = "--set=jitter.nodes={node1},jitter.seconds=5,jitter.max=1us,jitter.load=false"
    cluster.helm("upgrade", RELEASE, CHART, "--reuse-values", values)
    [pod] = cluster.wait(
        lambda: [p for p in cluster.own_pods("jitter") if p["status"]["phase"] == "Failed"],
        "the Job's verdict",
    )
    log = cluster.guest.run(f"cat /var/log/pods/*_{pod['metadata']['uid']}/jitter/*.log").stdout
    print(log)
    assert "FAIL: CPUs 2-3,6-7 stalled" in log
    assert "timer tick (local_timer)" in log
    assert "no causes" not in log
    cluster.helm("upgrade", RELEASE, CHART, "--reuse-values", "--set-json=jitter.nodes=[]")
    offered = f"{PREFIX}isolated-cpus"
    cluster.wait(lambda: cluster.node()["metadata"]["labels"][offered] == "4", "the CPUs' return")


def upgrade_under_load(cluster, node_pod, cpus, pid, change):
    guest, first = cluster.guest, owner(cluster)
    # x86 moves an interrupt when it next fires, so one that has been silent may come once.
    findings = json.loads(guest.run("isolcpuset audit --json").stdout)["findings"]
    pending = Counter(str(f["id"]) for f in findings if f["verdict"] == "pending")
    asks = f"while :; do taskset -c {cpus} true 2>/dev/null; sleep 0.5; done"
    guest.run(f"systemd-run -q --unit=asks sh -c '{asks}'; {tracing.start(cpus)}")
    cluster.helm("upgrade", RELEASE, CHART, "--reset-then-reuse-values", change)
    cluster.wait_for_ready("node", other_than=node_pod)
    guest.run(f"{tracing.STOP}; systemctl is-active asks; systemctl stop asks")

    seen = tracing.seen(guest)
    print("on the pod's CPUs during the upgrade:", seen, "pending before:", list(pending))
    assert set(seen["user"]) == {f"python3[{pid}]"}
    assert not seen["movable thread"] + (seen["movable IRQ"] - pending)
    assert owner(cluster)[0] != first[0]
    assert allowed(cluster, pid) == cpus
    assert CpuSet.parse(cluster.status()["free"]) == guest.isolated - cpus
    guest.run("isolcpuset audit")


def hand_over_to_the_unit_and_back(cluster, cpus, pid):
    guest = cluster.guest
    assert ENABLED in guest.run("isolcpuset install", check=False).stderr
    cluster.label(ENABLED, "false")
    cluster.wait(lambda: not cluster.own_pods("node"), "the node's pod to go")
    guest.run("isolcpuset install")
    cluster.label(ENABLED, "true")
    cluster.wait_for_ready("node")
    assert "isolcpuset.service" in owner(cluster)[1]
    assert allowed(cluster, pid) == cpus
    assert not start_holder(cluster, "second")[0] & cpus

    cluster.delete("first", "second")
    cluster.wait(lambda: cluster.status()["free"] == str(guest.isolated), "the CPUs to return")
    guest.run("isolcpuset uninstall")
    cluster.wait(lambda: not guest.run("isolcpuset status", check=False).status, "a daemon")
    assert "kubepods" in owner(cluster)[1]
    start_holder(cluster, "third")
    cluster.delete("third")


def leave(cluster):
    (pod,) = cluster.own_pods("node")
    assert [c["restartCount"] for c in pod["status"]["containerStatuses"]] == [0, 0, 0]
    cluster.label(ENABLED, "false")
    cluster.helm("upgrade", RELEASE, CHART, "--reuse-values", "--set=reset=true")
    cluster.wait_for_ready("reset")
    cluster.helm("uninstall", RELEASE)
    cluster.wait(
        lambda: not any(map(cluster.own_pods, ("node", "reset", "binder"))), "our pods to go"
    )


@pytest.mark.full
@pytest.mark.guest(
    "v2", daemon=False, images=(image_archive,), kernel_args=tracing.STALL_KERNEL_ARGS
)
def test_install_upgrade_and_uninstall(stock_cluster):
    cluster, guest = stock_cluster, stock_cluster.guest
    before = guest.run(f"{tracing.STOP}; {PICTURE}").stdout

    node_pod = install(cluster)
    assert "kubepods" in owner(cluster)[1]
    assert guest.run(PICTURE).stdout != before
    accept(cluster)
    cpus, pid = start_holder(cluster, "first")
    assert "default/first" in inside(cluster, node_pod, "daemon", "isolcpuset status")
    assert "No grants" in inside(cluster, node_pod, "agent", "isolcpuset status")
    upgrade_under_load(cluster, node_pod, cpus, pid, "--set=daemon.config.reconcileSeconds=3")
    hand_over_to_the_unit_and_back(cluster, cpus, pid)
    leave(cluster)

    assert guest.run(PICTURE).stdout == before
    guest.run(f"taskset -c {guest.isolated} true")
    node = cluster.node()
    assert not is_labelled(node["metadata"]["labels"])
    assert "IsolationBroken" not in [c["type"] for c in node["status"]["conditions"]]


@pytest.mark.full
@pytest.mark.guest(
    "v2", daemon=False, images=(first_image, image_archive), kernel_args=tracing.STALL_KERNEL_ARGS
)
def test_a_pod_of_the_first_release_keeps_its_cpus_through_helm_upgrade(stock_cluster):
    def version(pod):
        return inside(cluster, pod, "daemon", "isolcpuset --version").split()[-1]

    cluster, chart = stock_cluster, source_of(FIRST) / "deploy/helm/isolcpuset"
    cluster.guest.run(tracing.STOP)
    cluster.helm(
        "install", RELEASE, chart, "--create-namespace", f"--set={VALUES},image.tag={FIRST}"
    )
    binder = cluster.wait_for_ready("binder")
    cluster.label(ENABLED, "true")
    node_pod = cluster.wait_for_ready("node")
    assert version(node_pod) == "0.1.0"
    cpus, pid = start_holder(cluster, "old", FIRST)

    upgrade_under_load(cluster, node_pod, cpus, pid, f"--set-string=image.tag={TAG}")
    assert version(cluster.wait_for_ready("node")) != "0.1.0"
    cluster.wait_for_ready("binder", other_than=binder)
    cluster.wait(lambda: len(cluster.own_pods("binder")) == 1, "the old binder to go")
    assert not start_holder(cluster, "new")[0] & cpus
    assert allowed(cluster, pid) == cpus
