import json

import pytest

from isolcpuset.api.request import parse_request
from isolcpuset.placement.allocator.matcher import solve
from isolcpuset.placement.cache.cache import Placement
from tests.placement.machines import cache_of, gpu, hold, machine, nic, place


def groups(fleet, request):
    return place(fleet, request).allocation.to_document()["groups"]


def test_cores_gpus_and_bandwidth_meet_on_one_numa_node():
    server = machine([8, 8], gpus=[gpu(0)] * 4 + [gpu(1)] * 4, nics=[nic(0), nic(1)])
    fleet = cache_of(s1=server, s2=server)
    hold(fleet, "s1", cpus="0-1", gpus=[{"index": 4}, {"index": 5}])
    hold(fleet, "s2", cpus="8-9", nics=[{"name": "eth0", "vf": "0000:09:00.1", "tx": 40}])
    placement = place(fleet, "groups: [{name: a, cpus: 7, gpus: 3, nics: [{rx: 15, tx: 50}]}]")
    assert placement.node == "s2"
    assert placement.allocation.to_document()["groups"] == [
        {
            "name": "a",
            "numa": [0],
            "cpus": "0-6",
            "idle": "16-22",
            "gpus": [{"index": i, "uuid": f"GPU-{i}"} for i in range(3)],
            "nics": [{"name": "eth0", "vf": "0000:09:00.2", "rx": 15, "tx": 50}],
        }
    ]


def test_idle_threads_of_half_used_cores_are_not_free():
    server = machine([6, 6], gpus=[gpu(0)] * 2 + [gpu(1)] * 2)  # siblings are i and i + 12
    fleet = cache_of(s1=server, s2=server)
    hold(fleet, "s1", cpus="0-3,12-15")
    hold(fleet, "s1", cpus="6-11,18")  # leaves 5 idle threads on NUMA 1
    hold(fleet, "s2", cpus="0,3", gpus=[{"index": 2}])
    placement = place(fleet, "groups: [{cpus: 5, smt: true, gpus: 2}]")
    [grant] = placement.allocation.groups
    assert (placement.node, grant.numa) == ("s2", (0,))
    assert (str(grant.cpus), str(grant.idle)) == ("1-2,4,13-14", "16")


def test_pods_share_nics_and_only_the_smallest_uses_the_slow_one():
    fleet = cache_of(n=machine(nics=[nic(gbps=100), nic(gbps=100), nic(gbps=10)]))
    requests = [[5], [25, 30], [40]]
    granted = [
        group["nics"][0]["name"]
        for rates in requests
        for group in groups(fleet, json.dumps({"groups": [{"nics": [{"rx": r}]} for r in rates]}))
    ]
    assert granted == ["eth2", "eth0", "eth0", "eth1"]


def test_bandwidth_is_booked_each_way_to_nine_tenths():
    fleet = cache_of(n=machine(nics=[nic(gbps=1, vfs=7)]))
    for traffic in ["{rx: 0.3}"] * 3 + ["{tx: 900M}"]:
        assert isinstance(place(fleet, f"groups: [{{nics: [{traffic}]}}]"), Placement)
    assert "1 Insufficient NIC bandwidth" in place(fleet, "groups: [{nics: [{rx: 1k}]}]").message


def test_a_nic_without_vfs_goes_whole():
    fleet = cache_of(n=machine(nics=[nic(vfs=0)]))
    [group] = groups(fleet, "groups: [{nics: [{rx: 1}]}]")
    assert group["nics"] == [{"name": "eth0", "address": "0000:01:00.0", "rx": 1}]
    assert "1 Insufficient NICs or VFs" in place(fleet, "groups: [{nics: [{rx: 1}]}]").message


def test_empty_cpu_lists_are_left_out():
    fleet = cache_of(n=machine(gpus=[gpu()]))
    placement = place(fleet, "{groups: [{name: a, gpus: 1}], helpers: {cpus: 2, smt: true}}")
    assert placement.allocation.to_document() == {
        "version": 1,
        "groups": [{"name": "a", "numa": [0], "gpus": [{"index": 0, "uuid": "GPU-0"}]}],
        "helpers": {"cpus": "0,4"},
    }


def test_groups_are_solved_together():
    fleet = cache_of(n=machine([4, 2]))
    small, large = groups(fleet, "groups: [{cpus: 2}, {cpus: 4}]")
    assert (small["numa"], large["numa"]) == ([1], [0])


def test_groups_crowd_onto_one_numa_node_if_they_can():
    fleet = cache_of(n=machine([2, 4]))
    assert [g["numa"] for g in groups(fleet, "groups: [{cpus: 2}, {cpus: 1}]")] == [[1], [1]]


@pytest.mark.parametrize("align", ["pcie", "numa", "none"])
def test_the_nearest_switch_wins(align):
    fleet = cache_of(n=machine(gpus=[gpu(0, 1), gpu(0, 0, 0), gpu(0, 0, 1)], nics=[nic(0, 0, 1)]))
    [group] = groups(fleet, f"groups: [{{gpus: 1, nics: [{{}}], align: {align}}}]")
    assert group["gpus"][0]["index"] == 2


def test_a_model_matches_as_its_label_spells_it():
    fleet = cache_of(n=machine(gpus=[gpu(), gpu(model="TITAN X (Pascal)")]))
    [group] = groups(fleet, "{groups: [{gpus: 1}], gpuModel: titan-x-pascal}")
    assert group["gpus"][0]["index"] == 1


@pytest.mark.parametrize(
    ("wanted", "model", "fits"),
    [
        ("V100", "Tesla V100-SXM2-32GB", True),
        ("v100 sxm2", "Tesla V100-SXM2-32GB", True),
        ("TITAN X (Pascal)", "TITAN X (Pascal)", True),
        ("1080Ti", "GeForce GTX 1080 Ti", True),
        ("Intel-Arc-A770", "Intel(R) Arc(TM) A770", True),
        ("A10", "NVIDIA A100-PCIE-40GB", False),
        ("A100", "NVIDIA A10", False),
        ("100", "NVIDIA A100", False),
        ("V100", "Tesla V100S-PCIE-32GB", False),
        ("TITAN X", "TITAN Xp", False),
        ("V100", None, False),
        ("-", "V100", False),
        ("-", None, False),
    ],
)
def test_a_model_is_named_by_whole_words(wanted, model, fits):
    fleet = cache_of(n=machine(gpus=[gpu(model=model)]))
    outcome = place(fleet, json.dumps({"groups": [{"gpus": 1}], "gpuModel": wanted}))
    assert isinstance(outcome, Placement) == fits


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("groups: [{cpus: 7}]", "Insufficient isolated CPUs"),
        ("{groups: [{gpus: 1}], gpuModel: A100}", "Insufficient A100 GPUs"),
        ("groups: [{hugepages: {2Mi: 2Mi}}]", "Insufficient 2Mi hugepages"),
        (
            "groups: [{name: a, hugepages: {1Gi: 4Gi}, nics: [{}]}]",
            "node(s) had no NUMA node for group a"
            " (NUMA 0 lacks 1Gi hugepages; NUMA 1 lacks NICs or VFs)",
        ),
        (
            "groups: [{name: a, gpus: 1, nics: [{}], align: pcie}]",
            "node(s) had no PCIe switch with all the devices of group a",
        ),
        (
            "groups: [{cpus: 2}, {cpus: 2}, {cpus: 2}]",
            "node(s) had room for each group but not for all together",
        ),
    ],
)
def test_a_refusal_names_its_cause(text, cause):
    fleet = cache_of(n=machine([3, 3], gpus=[gpu(0, 0)], nics=[nic(0, 1)], pages=[2, 30]))
    assert place(fleet, text).message == f"0/1 nodes are available: 1 {cause}."


def test_a_search_cut_short_does_not_claim_a_misfit():
    request = parse_request("groups: [{cpus: 2}, {cpus: 4}]")
    available = cache_of(n=machine([4, 2])).available("n")
    assert not solve(request, available, 25, None).complete
    assert solve(request, available, 100, None).allocation


def test_eight_groups_fill_a_server_with_two_tiers_of_switches():
    spots = [(numa, top, leaf) for numa in (0, 1) for top in (0, 1) for leaf in (0, 1)] * 2
    server = machine([16, 16], gpus=[gpu(*s) for s in spots], nics=[nic(*s) for s in spots])
    wanted = [{"cpus": 4, "gpus": 2, "nics": [{"rx": 50 + n}], "align": "pcie"} for n in range(8)]
    for group in groups(cache_of(n=server), json.dumps({"groups": wanted})):
        devices = [g["index"] for g in group["gpus"]] + [int(group["nics"][0]["name"][3:])]
        assert len({spots[device] for device in devices}) == 1


def test_the_most_groups_allowed_are_placed_within_the_budget():
    server = machine([16] * 4, nics=[nic(numa, vfs=7) for numa in range(4)] * 3)
    wanted = [{"cpus": 1, "nics": [{"rx": 1 + n / 10}]} for n in range(64)]
    granted = groups(cache_of(n=server), json.dumps({"groups": wanted}))
    assert len({group["cpus"] for group in granted}) == 64


def test_a_hybrid_cpus_wide_core_is_kept_for_the_group_that_needs_it():
    fleet = cache_of(n=machine([2], threads=[2, 1]))
    single, pair = groups(fleet, "groups: [{cpus: 1}, {cpus: 2, smt: true}]")
    assert (single["cpus"], pair["cpus"]) == ("1", "0,2")
