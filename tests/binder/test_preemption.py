"""Preemption by the real binder. No kubelet runs, so a victim stays Terminating until removed."""

import signal

import pytest

from tests.kube.sandbox import ALL_GPUS, ALLOCATION, gpus


def hold(sandbox, node, name, indexes, priority=None):
    """A running, ready pod that holds these GPUs already."""
    held = ", ".join(f'{{"index": {n}}}' for n in indexes)
    allocation = {ALLOCATION: f'{{"version": 1, "groups": [{{"name": "main", "gpus": [{held}]}}]}}'}
    request = f"gpus: {len(indexes)}, align: none"
    sandbox.add_pod(name, request, allocation, nodeName=node, priorityClassName=priority)
    sandbox.patch_pod(name, {"metadata": {"labels": {"app": name}}})
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    sandbox.patch_pod(f"{name}/status", {"status": ready})


def add_budget(sandbox, app):
    """Allows no disruption. Returns a function that does the controller's job of changing that."""
    path = f"/apis/policy/v1/namespaces/{sandbox.name}/poddisruptionbudgets"
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}}
    sandbox.create(path, {"metadata": {"name": app}, "spec": spec})

    def allow(count):
        status = {"observedGeneration": 1, "disruptionsAllowed": count, "desiredHealthy": 1}
        status |= {"currentHealthy": 1 + count, "expectedPods": 1 + count}
        sandbox.plane.request("PATCH", f"{path}/{app}/status", {"status": status})

    allow(0)
    return allow


def evicted(sandbox):
    """Only the Eviction API leaves this reason on a pod."""
    going = {n: p for n, p in sandbox.all_pods().items() if "deletionTimestamp" in p["metadata"]}
    for pod in going.values():
        assert "EvictionByEvictionAPI" in [c.get("reason") for c in pod["status"]["conditions"]]
    return set(going)


def expect_victims(sandbox, node, *victims):
    for name in victims:
        sandbox.wait_event(name, "Preempted")
    nominated = sandbox.wait(
        lambda: sandbox.pod("urgent")["status"].get("nominatedNodeName"), "the nomination"
    )
    sandbox.settle()
    assert (nominated, evicted(sandbox)) == (node, set(victims))
    assert "urgent" not in sandbox.bound()


def add_urgent(sandbox, request, **fields):
    sandbox.add_pod("urgent", request, priorityClassName=sandbox.add_priority(100, **fields))


@pytest.fixture
def half_freed(sandbox):
    """The binder, once one of the two victims of a pod that wants all GPUs has gone."""
    node = sandbox.add_node()
    hold(sandbox, node, "first", range(4))
    hold(sandbox, node, "second", range(4, 8))
    add_urgent(sandbox, ALL_GPUS)
    binder = sandbox.start_binder()
    expect_victims(sandbox, node, "first", "second")
    sandbox.remove_pod("first")
    sandbox.add_pod("newcomer", "gpus: 1")
    sandbox.wait_event("newcomer", "FailedScheduling")
    return binder


def test_the_lowest_priority_and_then_the_fewest_pods_go(sandbox):
    a, b = sandbox.add_node("a"), sandbox.add_node("b")
    middling = sandbox.add_priority(50)
    hold(sandbox, a, "important", range(4), middling)
    for n in range(4, 8):
        hold(sandbox, a, f"single-{n}", [n])
    hold(sandbox, b, "also-important", range(4), middling)
    hold(sandbox, b, "pair-1", [4, 5])
    hold(sandbox, b, "pair-2", [6, 7])
    add_urgent(sandbox, "gpus: 4")
    sandbox.start_binder()
    expect_victims(sandbox, b, "pair-1", "pair-2")
    sandbox.remove_pod("pair-1")
    sandbox.remove_pod("pair-2")
    node, allocation = sandbox.wait_bound("urgent")
    assert (node, gpus(allocation), evicted(sandbox)) == (b, [4, 5, 6, 7], set())


@pytest.mark.parametrize("why", ["equal-priority", "policy-never", "switched-off", "no-use"])
def test_nobody_is_evicted(sandbox, why):
    priority = sandbox.add_priority(100) if why == "equal-priority" else None
    hold(sandbox, sandbox.add_node(), "holder", range(8), priority)
    policy = "Never" if why == "policy-never" else "PreemptLowerPriority"
    add_urgent(sandbox, "gpus: 5" if why == "no-use" else "gpus: 1", preemptionPolicy=policy)
    proxy = sandbox.start_proxy()
    sandbox.start_binder(proxy.kubeconfig, preemption=why != "switched-off")
    sandbox.wait_event("urgent", "FailedScheduling", "GPU")
    sandbox.settle()
    assert proxy.writes("/eviction") == []
    assert "nominatedNodeName" not in sandbox.pod("urgent")["status"]


def test_a_budget_diverts_it_to_a_dearer_set(sandbox):
    node = sandbox.add_node()
    hold(sandbox, node, "guarded", range(4))
    hold(sandbox, node, "pair-1", [4, 5])
    hold(sandbox, node, "pair-2", [6, 7])
    add_budget(sandbox, "guarded")
    add_urgent(sandbox, "gpus: 4")
    sandbox.start_binder()
    expect_victims(sandbox, node, "pair-1", "pair-2")


def test_a_budget_blocks_the_whole_set_until_it_allows(sandbox):
    node = sandbox.add_node()
    hold(sandbox, node, "bare", range(4))
    hold(sandbox, node, "guarded", range(4, 8))
    allow = add_budget(sandbox, "guarded")
    add_urgent(sandbox, ALL_GPUS)
    sandbox.start_binder()
    sandbox.wait_event("urgent", "FailedScheduling")
    sandbox.settle()
    assert not evicted(sandbox)
    allow(1)
    expect_victims(sandbox, node, "bare", "guarded")


def test_freed_hardware_is_held_while_a_victim_terminates(sandbox, half_freed):
    sandbox.remove_pod("second")
    sandbox.wait_bound("urgent")
    sandbox.settle()
    assert sandbox.bound().keys() == {"urgent"}


def test_a_restarted_binder_keeps_the_hold_and_evicts_nobody_more(sandbox, half_freed):
    sandbox.stop(half_freed, signal.SIGKILL)
    hold(sandbox, sandbox.add_node("0"), "bystander", range(8))
    sandbox.start_binder()
    sandbox.settle()
    assert evicted(sandbox) == {"second"}
    sandbox.remove_pod("second")
    sandbox.wait_bound("urgent")
    assert (sandbox.bound().keys(), evicted(sandbox)) == ({"urgent", "bystander"}, set())


def test_deleting_the_preemptor_frees_its_hold(sandbox, half_freed):
    sandbox.remove_pod("urgent")
    assert set(gpus(sandbox.wait_bound("newcomer")[1])) < {0, 1, 2, 3}


def test_one_eviction_frees_a_partition(sandbox):
    node = sandbox.add_node(extra_labels={"isolcpuset.io/gpu-partitions": "two-quads"})
    for name, indexes in {"zero": [0], "two-three": [2, 3], "four": [4]}.items():
        hold(sandbox, node, name, indexes)
    sandbox.add_pod("equal", "gpus: 4, align: none")
    sandbox.start_binder()
    sandbox.wait_event("equal", "FailedScheduling", "Insufficient Partitioned GPU Devices")
    add_urgent(sandbox, "gpus: 4, align: none")
    expect_victims(sandbox, node, "four")
    sandbox.remove_pod("four")
    assert gpus(sandbox.wait_bound("urgent")[1]) == [4, 5, 6, 7]
    assert "equal" not in sandbox.bound()
