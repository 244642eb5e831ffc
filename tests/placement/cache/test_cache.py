import pytest
from msgspec.structs import replace

from isolcpuset.placement.cache.cache import Placement
from isolcpuset.placement.cycle.schedule import Unschedulable, schedule
from isolcpuset.topology.labels import PREFIX
from tests.placement.machines import (
    cache_of,
    gpu,
    machine,
    node,
    node_document,
    place,
    pod,
    read_node,
)

ALL_CORES = "groups: [{cpus: 4}]"
ONE_CORE = "groups: [{cpus: 1}]"
HOLDS_CORE_0 = '{"version": 1, "groups": [{"cpus": "0"}]}'
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TAINT = {"key": "team", "value": "radio", "effect": "NoSchedule"}
UNSELECTED = "node(s) didn't match Pod's node affinity/selector"


def is_empty(fleet):
    return isinstance(schedule(fleet, pod("probe", ALL_CORES)), Placement)


def holder(**kwargs):
    return pod("holder", **{"allocation": HOLDS_CORE_0, "nodeName": "n", **kwargs})


def affinity(*terms):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}


def rule(operator, *values, key="rack", on="matchExpressions"):
    return {on: [{"key": key, "operator": operator, "values": values}]}


def test_three_pods_arrive_before_any_event():
    fleet = cache_of(n=machine([4, 4], gpus=[gpu(0)] * 4 + [gpu(1)] * 4))
    first, second, third = (place(fleet, "groups: [{name: g, gpus: 3}]") for _ in range(3))
    assert [p.allocation.groups[0].numa for p in (first, second)] == [(0,), (1,)]
    assert third == Unschedulable("0/1 nodes are available: 1 Insufficient GPUs.")


def test_forget_undoes_an_assumption_but_not_a_confirmation():
    fleet = cache_of(node())
    place(fleet, ONE_CORE)
    assert not is_empty(fleet)
    assert fleet.forget("pod0")
    assert is_empty(fleet)
    allocation = place(fleet, ONE_CORE).allocation.to_json()
    assert not fleet.confirm(pod("pod0", allocation=allocation, nodeName="n"))
    assert not fleet.forget("pod0")
    assert not is_empty(fleet)


def test_a_pod_may_precede_its_node_and_outlive_it():
    fleet = cache_of()
    fleet.confirm(holder())
    assert schedule(fleet, pod()) == Unschedulable("no nodes available to schedule pods")
    for _ in range(2):
        assert fleet.set_node(node())
        assert not fleet.set_node(node())
        assert not is_empty(fleet)
        fleet.remove_node("n")
    fleet.set_node(node("n", machine([5])))
    assert str(place(fleet, ALL_CORES).allocation.groups[0].cpus) == "1-4"


def test_a_terminating_pod_holds_and_a_finished_one_does_not():
    fleet = cache_of(node())
    fleet.confirm(holder(meta={"deletionTimestamp": "2025-01-01T00:00:00Z"}))
    assert not is_empty(fleet)
    assert fleet.confirm(holder(phase="Succeeded"))
    assert is_empty(fleet)


@pytest.mark.parametrize("allocation", [None, "garbled"])
def test_losing_the_annotation_frees_nothing(allocation):
    fleet = cache_of(node())
    fleet.confirm(holder())
    assert not fleet.confirm(holder(allocation=allocation))
    assert not is_empty(fleet)


def garbled(**kwargs):
    return holder(**{"allocation": "garbled", "schedulerName": "isolcpuset", **kwargs})


@pytest.mark.parametrize("remedy", [{"allocation": HOLDS_CORE_0}, {"phase": "Failed"}])
def test_an_unreadable_allocation_closes_its_nodes_hardware(remedy):
    fleet = cache_of(node())
    fleet.confirm(garbled())
    assert not fleet.confirm(garbled(allocation=None))
    for request in (ONE_CORE, "helpers: {cpus: 1}"):
        assert "allocation is unreadable (default/holder)" in place(fleet, request).message
    assert fleet.available("n") is None
    assert isinstance(place(fleet, None), Placement)
    assert fleet.confirm(garbled(**remedy))
    assert isinstance(place(fleet, ONE_CORE), Placement)


def test_an_unreadable_allocation_closes_no_other_node():
    fleet = cache_of(node(), node("other"))
    fleet.confirm(garbled())
    assert place(fleet, ONE_CORE).node == "other"


def test_an_allocation_that_was_once_read_closes_nothing_more():
    fleet = cache_of(node())
    fleet.confirm(garbled(allocation=HOLDS_CORE_0))
    fleet.confirm(garbled())
    assert str(place(fleet, "groups: [{cpus: 3}]").allocation.groups[0].cpus) == "1-3"


def test_junk_on_another_schedulers_pod_closes_nothing():
    fleet = cache_of(node())
    fleet.confirm(garbled(schedulerName="default-scheduler"))
    assert is_empty(fleet)


def test_a_gpu_is_followed_by_uuid_when_indexes_change():
    fleet = cache_of(n=machine(gpus=[gpu(uuid="GPU-a"), gpu(uuid="GPU-b")]))
    place(fleet, "groups: [{gpus: 1}]")
    fleet.set_node(node("n", machine(gpus=[gpu(uuid="GPU-b"), gpu(uuid="GPU-a")])))
    assert place(fleet, "groups: [{gpus: 1}]").allocation.groups[0].gpus[0].uuid == "GPU-b"


def test_nodes_that_share_a_search_keep_their_own_uuids():
    fleet = cache_of(**{name: machine(gpus=[gpu(uuid=f"GPU-{name}")]) for name in "ab"})
    assert fleet.available("a") == fleet.available("b")
    grants = [place(fleet, "groups: [{gpus: 1}]").allocation.groups[0] for _ in "ab"]
    assert [grant.gpus[0].uuid for grant in grants] == ["GPU-a", "GPU-b"]


def test_a_pod_without_gpus_keeps_off_gpu_nodes_while_it_can():
    fleet = cache_of(a=machine(gpus=[gpu()]), b=machine())
    assert [place(fleet, ALL_CORES).node for _ in range(2)] == ["b", "a"]


@pytest.mark.parametrize(
    ("on_node", "on_pod", "cause"),
    [
        ({"ready": "Unknown"}, {}, "node(s) were not ready"),
        ({"unschedulable": True}, {}, "node(s) were unschedulable"),
        ({"unschedulable": True}, {"tolerations": [{"operator": "Exists"}]}, None),
        ({"taints": [TAINT]}, {}, "node(s) had untolerated taint {team: radio}"),
        ({"taints": [TAINT]}, {"tolerations": [TAINT]}, None),
        (
            {"taints": [TAINT | {"effect": "NoExecute"}]},
            {"tolerations": [TAINT]},
            "node(s) had untolerated taint {team: radio}",
        ),
        ({"taints": [TAINT | {"effect": "PreferNoSchedule"}]}, {}, None),
        ({}, {"nodeSelector": {"rack": "7"}}, None),
        ({}, {"nodeSelector": {"rack": "8"}}, UNSELECTED),
        ({}, affinity(rule("In", "8"), rule("Gt", "6")), None),
        ({}, affinity(rule("NotIn", "7"), rule("Lt", "7"), rule("DoesNotExist")), UNSELECTED),
        ({}, affinity(rule("NotIn", "7", key="absent")), None),
        ({}, affinity(rule("In", "n", key="metadata.name", on="matchFields")), None),
        ({}, affinity({}), UNSELECTED),
        ({}, {"containers": [{"resources": {"requests": {"cpu": "4"}}}]}, None),
        ({}, {"containers": [{"resources": {"requests": {"cpu": "4001m"}}}]}, "Insufficient cpu"),
        ({}, {"containers": [{"resources": {"limits": {"a.io/x": 1}}}]}, "Insufficient a.io/x"),
    ],
)
def test_ordinary_constraints(on_node, on_pod, cause):
    outcome = schedule(cache_of(node(extra_labels={"rack": "7"}, **on_node)), pod(**on_pod))
    expected = cause and f"0/1 nodes are available: 1 {cause}."
    assert getattr(outcome, "message", None) == expected


def test_pods_of_other_schedulers_take_room():
    fleet = cache_of(replace(node(), allocatable={"memory": 100, "pods": 1}))
    containers = [{"resources": {"requests": {"memory": "60"}}}]
    fleet.confirm(pod("other", nodeName="n", containers=containers))
    assert schedule(fleet, pod(containers=containers)) == Unschedulable(
        "0/1 nodes are available: 1 Insufficient memory, 1 Too many pods."
    )
    fleet.release("other")
    assert schedule(fleet, pod(containers=containers)).node == "n"


def test_a_running_pods_anti_affinity_closes_its_zone():
    fleet = cache_of(*(node(name, extra_labels={"zone": name[0]}) for name in ("a1", "a2", "b1")))
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "noisy"}}}
    fleet.confirm(pod("quiet", nodeName="a2", affinity={"podAntiAffinity": {REQUIRED: [term]}}))
    noisy = {"labels": {"app": "noisy"}}
    assert schedule(fleet, pod(meta=noisy)).node == "b1"
    assert schedule(fleet, pod(meta=noisy | {"namespace": "elsewhere"})).node == "a1"


def test_nodes_with_partial_labels_or_none_are_skipped_with_a_reason():
    partial, plain = node_document("partial"), node_document("plain")
    del partial["metadata"]["labels"][f"{PREFIX}shape.0"], plain["metadata"]["labels"]
    assert schedule(cache_of(read_node(partial), read_node(plain)), pod()) == Unschedulable(
        "0/2 nodes are available: 1 node(s) had no isolcpuset labels, "
        f"1 node(s) had unusable isolcpuset labels (the label {PREFIX}shape.0 is missing)."
    )


def test_a_pod_that_nhd_bound_closes_its_nodes_hardware():
    fleet = cache_of(node())
    annotations = {"sigproc.viasat.io/nhd_config": "cores = [2];"}
    fleet.confirm(pod("legacy", nodeName="n", meta={"annotations": annotations}))
    assert "(default/legacy)" in place(fleet, ONE_CORE).message
