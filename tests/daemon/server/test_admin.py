"""Grants from the agent's call to the ledger, its checkpoint and the status."""

import json

import pytest

from isolcpuset.daemon.manager.health import PATIENCE
from isolcpuset.rpc import daemon_pb2 as pb

GPU = {"gpus": [{"index": 0, "uuid": "GPU-a"}]}


def pod(name, cpus, **group):
    """With no other key, as an older agent sends it."""
    whole = {"version": 1, "groups": [{"name": "main", "cpus": cpus, **group}]}
    return pb.PodGrant(
        uid=name,
        namespace="default",
        name=name,
        groups=[pb.Group(name="main", cpus=cpus)],
        allocation=json.dumps(whole) if group else "",
    )


def test_gpus_and_the_hugepage_split_arrive_and_outlast_a_restart(node):
    split = {"0": {"1Gi": "3Gi"}, "1": {"1Gi": "1Gi"}}
    sent = pod("a", "2,6", numa=[0, 1], hugepages={"1Gi": "4Gi"}, hugepagesByNuma=split, **GPU)
    assert node.set_grants(sent) == pb.SetGrantsReply(checks_devices=True)
    node.start()
    [group] = node.manager.ledger.for_container("a", "any").allocation.groups
    assert (group.gpus[0].uuid, group.pages()) == (
        "GPU-a",
        {(0, 1 << 30): 3 << 30, (1, 1 << 30): 1 << 30},
    )
    assert json.loads(node.run(1).grants[0].allocation) == json.loads(sent.allocation)


@pytest.mark.parametrize(
    ("cpus", "group", "reason", "faults"),
    [
        ("3", GPU, "GPU 0 is held by default/old", []),
        ("2", GPU, "GPU 0 is held by default/old", []),
        ("2", {}, "CPUs 2 are held by default/old", ["grant"]),
    ],
)
def test_a_clash_of_devices_does_not_close_the_node(node, cpus, group, reason, faults):
    node.set_grants(pod("old", "2", **GPU))
    node.start()
    assert node.set_grants(pod("new", cpus, **group), pod("old", "2", **GPU)).refused == {
        "new": reason
    }
    assert [fault.kind for fault in node.run(PATIENCE).health.faults] == faults
    assert not node.set_grants(pod("new", cpus, **group)).refused


def test_a_holder_that_an_older_agent_sent_wins_once_its_devices_are_known(node):
    node.set_grants(pod("old", "2"))
    assert list(node.set_grants(pod("new", "3", **GPU), pod("old", "2", **GPU)).refused) == ["new"]


@pytest.mark.parametrize(
    "bad",
    [
        pb.PodGrant(uid="bad", allocation="{"),
        pb.PodGrant(uid="bad", allocation='{"version": 2}'),
        pb.PodGrant(uid="bad", groups=[pb.Group(cpus="7-3")]),
        pb.PodGrant(uid="bad", groups=[pb.Group(numa=[2**32 - 1])]),
    ],
    ids=["json", "version", "cpus", "numa"],
)
def test_an_unreadable_grant_costs_only_its_pod(node, bad):
    assert list(node.set_grants(bad, pod("good", "2")).refused) == ["bad"]
    status = node.run(PATIENCE)
    assert ([grant.pod_uid for grant in status.grants], status.health.faults) == (["good"], [])


def test_huge_numbers_in_an_allocation_do_not_spoil_the_checkpoint(node):
    huge = {"gpus": [{"index": 10**30}], "hugepagesByNuma": {str(10**30): {"2Mi": "2Mi"}}}
    node.set_grants(pod("odd", "3", **huge), pod("good", "2"))
    node.start()
    assert ("good" in node.manager.ledger.grants, node.store.warnings) == (True, [])
