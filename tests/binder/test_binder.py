"""The real binder process, with its least rights, against the real API server."""

import json
import re
import signal
from collections import Counter

import pytest

from isolcpuset.topology import labels
from isolcpuset.topology.cpuset import CpuSet
from rig.control_plane import ApiError
from tests.kube.sandbox import ALL_GPUS, ALLOCATION, MACHINE, REQUEST, gpus

pytestmark = pytest.mark.apiserver

ADMISSION = "/apis/admissionregistration.k8s.io/v1"


def test_three_pods_at_once_share_two_numa_nodes(sandbox):
    sandbox.add_node()
    for name in "abc":
        sandbox.add_pod(name, "gpus: 3")
    sandbox.start_binder()
    sandbox.wait_event("c", "FailedScheduling", "GPU")
    halves = [{index // 4 for index in gpus(sandbox.wait_bound(name)[1])} for name in "ab"]
    assert sorted(halves, key=min) == [{0}, {1}]
    assert "c" not in sandbox.bound()


def test_with_the_binder_killed_in_the_middle(sandbox):
    sandbox.add_node()
    binder = sandbox.start_binder()
    sandbox.add_pod("z", "gpus: 3")  # listed after the pods that wait
    _, first = sandbox.wait_bound("z")
    sandbox.stop(binder, signal.SIGKILL)
    sandbox.add_pod("b", "gpus: 3")
    sandbox.add_pod("c", "gpus: 3")

    binder = sandbox.start_binder()
    _, second = sandbox.wait_bound("b")
    assert {n // 4 for n in gpus(first)}.isdisjoint(n // 4 for n in gpus(second))
    sandbox.wait_event("c", "FailedScheduling", "GPU")
    sandbox.stop(binder, signal.SIGKILL)

    sandbox.start_binder()
    sandbox.settle()
    assert "c" not in sandbox.bound()
    assert len(sandbox.events("c")) == 1
    sandbox.remove_pod("z")
    assert set(gpus(sandbox.wait_bound("c")[1])).isdisjoint(gpus(second))


def test_a_kill_during_a_burst_gives_no_cpu_twice_and_loses_none(sandbox):
    nodes = [sandbox.add_node(n) for n in range(15)]
    room = len(nodes) * len(MACHINE.isolated)
    for n in range(room + 5):
        sandbox.add_pod(f"p{n}", "cpus: 1")
    binder = sandbox.start_binder()
    sandbox.wait(lambda: "Scheduled" in binder.log.read_text(), "the first Binding")
    sandbox.stop(binder, signal.SIGKILL)
    sandbox.start_binder()
    sandbox.settle()
    sandbox.wait(lambda: len(sandbox.bound()) >= room, "the nodes to fill")
    held = Counter(
        (node, cpu)
        for node, allocation in sandbox.bound().values()
        for group in allocation["groups"]
        for cpu in CpuSet.parse(group["cpus"])
    )
    assert held == {(node, cpu): 1 for node in nodes for cpu in MACHINE.isolated}


def test_a_terminating_pod_holds_and_a_finished_one_does_not(sandbox):
    sandbox.add_node()
    sandbox.start_binder()
    sandbox.add_pod("holder", ALL_GPUS)
    sandbox.wait_bound("holder")
    sandbox.terminate_pod("holder")
    sandbox.add_pod("next", ALL_GPUS)
    sandbox.wait_event("next", "FailedScheduling", "GPU")
    assert "next" not in sandbox.bound()
    sandbox.finish_pod("holder")
    sandbox.wait_bound("next")


def test_a_new_binder_reads_the_same_from_its_first_list(sandbox):
    sandbox.add_node()
    binder = sandbox.start_binder()
    for name in ("terminating", "succeeded"):
        sandbox.add_pod(name, "gpus: 4")
    _, freed = sandbox.wait_bound("succeeded")
    sandbox.wait_bound("terminating")
    sandbox.stop(binder, signal.SIGTERM)
    sandbox.terminate_pod("terminating")
    sandbox.finish_pod("succeeded")
    sandbox.add_pod("a", "gpus: 4")
    sandbox.add_pod("b", "gpus: 4")
    sandbox.start_binder()
    assert gpus(sandbox.wait_bound("a")[1]) == gpus(freed)
    sandbox.wait_event("b", "FailedScheduling", "GPU")
    sandbox.remove_pod("terminating")
    assert set(gpus(sandbox.wait_bound("b")[1])).isdisjoint(gpus(freed))


def test_a_pod_is_bound_once_each_obstacle_goes(sandbox):
    taints = [{"key": "drain", "effect": "NoSchedule"}]
    node = sandbox.add_node(unschedulable=True, taints=taints)
    sandbox.add_pod("p", "cpus: 1", nodeSelector={"disk": "ssd"})
    sandbox.start_binder()
    for reason, remedy in [
        ("unschedulable", {"spec": {"unschedulable": False}}),
        ("untolerated taint {drain", {"spec": {"taints": None}}),
        ("affinity/selector", {"metadata": {"labels": {"disk": "ssd"}}}),
    ]:
        sandbox.wait_event("p", "FailedScheduling", reason)
        assert not sandbox.bound()
        sandbox.patch_node(node, remedy)
    assert sandbox.wait_bound("p")[0] == node


def test_required_node_affinity_is_an_obstacle_too(sandbox):
    node = sandbox.add_node(extra_labels={"zone": "west"})
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["east"]}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    sandbox.add_pod("p", "cpus: 1", affinity={"nodeAffinity": required})
    sandbox.start_binder()
    sandbox.wait_event("p", "FailedScheduling", "affinity")
    assert not sandbox.bound()
    sandbox.patch_node(node, {"metadata": {"labels": {"zone": "east"}}})
    assert sandbox.wait_bound("p")[0] == node


def test_priority_goes_first_and_gated_or_foreign_pods_wait(sandbox):
    urgent = sandbox.add_priority(10)
    sandbox.add_node()
    sandbox.add_pod("a-low", ALL_GPUS)
    sandbox.add_pod("foreign", schedulerName="other")
    sandbox.add_pod("gated", schedulingGates=[{"name": "quota"}])
    sandbox.add_pod("high", ALL_GPUS, priorityClassName=urgent)
    sandbox.start_binder()
    sandbox.settle()
    sandbox.wait_bound("high")
    assert sandbox.bound().keys() == {"high"}
    assert sandbox.events("gated") == sandbox.events("foreign") == []
    sandbox.patch_pod("gated", {"spec": {"schedulingGates": None}})
    sandbox.wait_bound("gated")


def test_a_malformed_request_names_its_field_and_can_be_corrected(sandbox):
    node = sandbox.add_node()
    sandbox.add_pod("bad", "cpus: many")
    uid = sandbox.add_pod("good", "cpus: 2")
    sandbox.start_binder()
    assert sandbox.wait_event("bad", "FailedScheduling", "groups[0].cpus")["type"] == "Warning"
    event = sandbox.wait_event("good", "Scheduled", f"{sandbox.name}/good to {node}")
    assert (event["type"], event["involvedObject"]["uid"]) == ("Normal", uid)
    assert sandbox.bound().keys() == {"good"}
    sandbox.patch_pod(
        "bad", {"metadata": {"annotations": {REQUEST: "groups: [{name: a, cpus: 1}]"}}}
    )
    sandbox.wait_bound("bad")


def test_a_forged_allocation_is_neither_believed_nor_kept(sandbox):
    forged = {ALLOCATION: json.dumps({"version": 1, "groups": [{"cpus": "0-15"}]})}
    sandbox.add_node()
    sandbox.add_pod("a-waits", "cpus: 100", forged)
    sandbox.add_pod("b-asks-nothing", None, forged)
    sandbox.add_pod("c-honest", "cpus: 12, align: none")
    sandbox.start_binder()
    assert sandbox.wait_bound("b-asks-nothing")[1] == {"version": 1, "groups": []}
    assert sandbox.wait_bound("c-honest")[1]["groups"][0]["cpus"] == "2-7,10-15"


def test_a_node_with_partial_labels_is_skipped_until_they_are_whole(sandbox):
    node = sandbox.add_node()
    whole = labels.encode(MACHINE)
    record = next(key for key in whole if "shape" in key)
    sandbox.patch_node(node, {"metadata": {"labels": {record: None}}})
    sandbox.add_pod("p", "cpus: 1")
    binder = sandbox.start_binder()
    sandbox.wait_event("p", "FailedScheduling", "unusable isolcpuset labels")
    assert f"skipping node {node}: " in binder.log.read_text()
    sandbox.patch_node(node, {"metadata": {"labels": whole}})
    sandbox.wait_bound("p")


def test_a_rejected_binding_frees_its_hardware_and_is_tried_again(sandbox):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/binding"]}]},
        "validations": [{"expression": "request.name != 'barred'", "message": "not today"}],
    }
    metadata = {"name": sandbox.name}
    bindings = f"{ADMISSION}/validatingadmissionpolicybindings"
    enforce = {"policyName": sandbox.name, "validationActions": ["Deny"]}
    sandbox.create(
        f"{ADMISSION}/validatingadmissionpolicies", {"metadata": metadata, "spec": policy}
    )
    sandbox.create(bindings, {"metadata": metadata, "spec": enforce})
    node = sandbox.add_node()
    sandbox.add_pod("barred", ALL_GPUS)
    sandbox.add_pod("other", ALL_GPUS)

    def in_force():
        binding = {"metadata": {"name": "barred"}, "target": {"name": node}}
        try:
            sandbox.plane.request("POST", f"{sandbox.pods}/barred/binding?dryRun=All", binding)
        except ApiError as error:
            return "not today" in error.message
        return False

    sandbox.wait(in_force, "the policy")
    sandbox.start_binder()
    sandbox.wait_event("barred", "FailedScheduling", "not today")
    sandbox.wait_bound("other")
    sandbox.remove(f"{bindings}/{sandbox.name}")
    sandbox.remove_pod("other")
    sandbox.wait_bound("barred")


def test_a_pod_recreated_while_the_watch_is_down(sandbox):
    sandbox.add_node()
    binder = sandbox.start_binder()
    sandbox.add_pod("web-0", ALL_GPUS)
    sandbox.wait_event("web-0", "Scheduled")
    binder.process.send_signal(signal.SIGSTOP)
    sandbox.plane.restart_apiserver()
    sandbox.remove_pod("web-0")
    sandbox.add_pod("web-0", ALL_GPUS)
    sandbox.plane.restart_apiserver()  # its watch cache now starts after both changes
    binder.process.send_signal(signal.SIGCONT)
    assert len(gpus(sandbox.wait_bound("web-0")[1])) == 8
    assert len(re.findall(r"listed \d+ pods", binder.log.read_text())) >= 2


def test_a_late_delete_of_the_old_uid_changes_nothing(sandbox):
    sandbox.add_node()
    proxy = sandbox.start_proxy()
    sandbox.start_binder(proxy.kubeconfig)
    sandbox.add_pod("web-0", ALL_GPUS)
    sandbox.wait_bound("web-0")
    old = sandbox.pod("web-0")
    sandbox.remove_pod("web-0")
    sandbox.add_pod("web-0", ALL_GPUS)
    sandbox.wait_bound("web-0")
    sandbox.settle()
    # No real server sends events out of order, so the proxy slips this one in.
    proxy.late_pod_events.append({"type": "DELETED", "object": old})
    sandbox.add_pod("rival", ALL_GPUS)
    sandbox.wait_event("rival", "FailedScheduling", "GPU")
    assert not proxy.late_pod_events
    assert sandbox.bound().keys() == {"web-0"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda n: n.name)
def test_a_signal_stops_it_cleanly(sandbox, number):
    sandbox.add_node()
    binder = sandbox.start_binder()
    sandbox.settle()
    assert sandbox.stop(binder, number) == 0
    assert binder.log.read_text().endswith("stopping\n")


def test_missing_rights_are_listed(sandbox):
    kubeconfig = sandbox.kubeconfig_with(
        [r for r in sandbox.binder_rights() if "/" not in r.resource]
    )
    binder = sandbox.start_binder(kubeconfig)
    assert sandbox.stop(binder) == 1
    error, hint = binder.log.read_text().splitlines()
    missing = set(error.partition("this user ")[2].split(", "))
    assert missing == {"create pods/binding", "create pods/eviction", "patch pods/status"}
    assert "ClusterRole" in hint


@pytest.mark.parametrize(
    ("section", "change", "status", "said"),
    [
        ("user", {"token": "wrong"}, 1, "Unauthorized"),
        ("cluster", {"certificate-authority-data": None}, 1, "no trusted connection"),
        ("cluster", {"certificate-authority-data": "bm90IGEgY2VydA=="}, 2, "cannot use kubeconfig"),
    ],
    ids=["token", "no-authority", "bad-authority"],
)
def test_a_bad_kubeconfig_is_explained(sandbox, tmp_path, section, change, status, said):
    config = json.loads(sandbox.binder_kubeconfig().read_text())
    entry = config[f"{section}s"][0]
    entry[section] = {key: value for key, value in (entry[section] | change).items() if value}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    binder = sandbox.start_binder(tmp_path / "kubeconfig")
    assert sandbox.stop(binder) == status
    error, hint = binder.log.read_text().splitlines()
    assert said in error
    assert hint.startswith("hint: ")
