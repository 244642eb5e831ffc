import pytest
from msgspec.structs import replace

from isolcpuset.placement.cache.cache import Placement
from isolcpuset.placement.cycle.schedule import schedule
from isolcpuset.placement.model.settings import Settings
from tests.placement.machines import (
    cache_of,
    fleet_with,
    gpu,
    hold,
    machine,
    nic,
    node,
    place,
    pod,
)

ONE_CORE, ONE_GPU = "groups: [{cpus: 1}]", "groups: [{gpus: 1}]"


def fits(fleet, request):
    return isinstance(schedule(fleet, pod("probe", request)), Placement)


@pytest.mark.parametrize(
    ("on_node", "on_pod", "allowed"),
    [
        (None, None, True),
        ("a.b", "b,c", True),
        ("a.b", "c, a", True),
        ("a.default", None, True),
        (None, "a,default", True),
        ("a.b", "c", False),
        ("ab", "a", False),
        ("a", None, False),
        (None, "a", False),
    ],
)
def test_node_groups_must_intersect(on_node, on_pod, allowed):
    fleet = cache_of(node(extra_labels={"NHD_GROUP": on_node} if on_node else {}))
    annotations = {"sigproc.viasat.io/nhd_groups": on_pod} if on_pod else {}
    outcome = schedule(fleet, pod(meta={"annotations": annotations}))
    assert isinstance(outcome, Placement) if allowed else "group" in outcome.message


def test_maintenance_applies_live():
    fleet = cache_of(node())
    for value, closed in [("draining", True), ("not_scheduled", False), ("", True)] * 2:
        for spelling in (value, value.upper()):
            fleet.set_node(node(extra_labels={"sigproc.viasat.io/maintenance": spelling}))
            outcome = schedule(fleet, pod("p", ONE_CORE))
            assert "maintenance" in outcome.message if closed else isinstance(outcome, Placement)


def test_a_node_takes_no_gpu_pod_for_a_while_after_a_placement_or_release():
    now = [1000.0]
    server = node("n", machine(gpus=[gpu()] * 4))
    fleet = fleet_with(Settings(gpu_quiet_seconds=30), server, clock=lambda: now[0])
    assert fits(fleet, ONE_GPU)
    for change in (lambda: place(fleet, ONE_CORE), lambda: fleet.release("pod0")):
        change()
        now[0] += 29
        assert (fits(fleet, ONE_GPU), fits(fleet, ONE_CORE)) == (False, True)
        now[0] += 1.5
        assert fits(fleet, ONE_GPU)


def test_a_quiet_node_sends_the_pod_to_the_next():
    servers = [node(name, machine(gpus=[gpu()] * 4)) for name in "ab"]
    fleet = fleet_with(Settings(gpu_quiet_seconds=30), *servers, clock=lambda: 5.0)
    assert [place(fleet, ONE_GPU).node for _ in "ab"] == ["a", "b"]
    assert place(fleet, ONE_GPU).message.startswith("0/2 nodes are available: 2 ")


def test_hardware_that_is_gone_is_reported_and_the_rest_stays_held():
    whole = machine([4], gpus=[gpu()] * 3, nics=[nic()])
    fleet = cache_of(n=whole)
    place(fleet, "groups: [{cpus: 3, gpus: 2, nics: [{rx: 1}]}]")
    assert fleet.strays("n") == {}
    cpus = tuple(cpu for cpu in whole.cpus if cpu.core != 2)
    less = replace(whole, cpus=cpus, gpus=whole.gpus[1:], nics=())
    fleet.set_node(node("n", replace(less, isolated=less.online())))
    [(holder, strays)] = fleet.strays("n").items()
    assert holder == "default/pod0"
    assert all(word in " ".join(strays) for word in ("CPU", "GPU", "VF"))
    [grant] = place(fleet, "groups: [{cpus: 1, gpus: 1}]").allocation.groups
    assert (str(grant.cpus), grant.gpus[0].uuid) == ("3", "GPU-2")
    assert (fits(fleet, ONE_CORE), fits(fleet, ONE_GPU)) == (False, False)
    fleet.set_node(node("n", whole))
    assert fleet.strays("n") == {}


def test_odd_leftovers_are_distributed():
    fleet = cache_of(n=machine([4] * 4, isolated="0-13,17-19,21-23,25-29"))
    hold(fleet, "n", cpus="8")  # NUMA nodes have 7, 7, 6 and 4 free threads
    request = "groups: [{cpus: 22, smt: true, align: none, cpuPolicy: distributed}]"
    [grant] = place(fleet, request).allocation.groups
    assert [sum(cpu % 16 // 4 == numa for cpu in grant.cpus) for numa in range(4)] == [6, 6, 6, 4]


def test_numa_nodes_without_cpus_take_no_group_and_no_search():
    fleet = cache_of(n=machine([5, 5] + [0] * 32, pages=[4, 4] + [8] * 32))
    assert (
        "not for all together" in place(fleet, "groups: [{cpus: 3}, {cpus: 3}, {cpus: 3}]").message
    )
    assert not fits(fleet, "groups: [{hugepages: {1Gi: 5Gi}}]")
    wanted = ", ".join(["{hugepages: {1Gi: 1Gi}}"] * 8)
    grants = place(fleet, f"groups: [{wanted}]").allocation.groups
    assert {grant.numa for grant in grants} == {(0,), (1,)}


def test_hugepages_on_the_other_numa_node_do_not_count():
    fleet = cache_of(n=machine([4, 4], nics=[nic(0)], pages=[2, 30]))
    message = place(fleet, "groups: [{hugepages: {1Gi: 4Gi}, nics: [{}]}]").message
    assert "NUMA 0 lacks 1Gi hugepages" in message


def test_gpus_are_named_by_uuid_whatever_their_minors():
    minors = [2, 3, 1, 4, 5, 6, 0, 7]
    gpus = [gpu(i // 4, i // 2 % 2, minor=minor) for i, minor in enumerate(minors)]
    fleet = cache_of(n=machine([4, 4], gpus=gpus, nics=[nic(1, 1)]))
    request = "groups: [{gpus: 1, nics: [{}], align: pcie}]"
    grants = [place(fleet, request).allocation.groups[0] for _ in range(2)]
    assert [(grant.gpus[0].index, grant.gpus[0].uuid, grant.numa) for grant in grants] == [
        (6, "GPU-6", (1,)),
        (7, "GPU-7", (1,)),
    ]
