"""Where a gang goes: network levels, ranks, rails, and members that differ."""

import pytest
from msgspec.structs import replace

from benchmarks import hard
from isolcpuset.placement.allocator.matcher import solve
from isolcpuset.placement.cache.cache import Cache
from isolcpuset.placement.gangs import backtrack, packing
from isolcpuset.placement.gangs.decide import CUT_SHORT
from isolcpuset.placement.gangs.network import levels_of
from isolcpuset.placement.gangs.search import GANG_STEPS
from isolcpuset.placement.model.settings import DEFAULTS
from tests.placement.cycle.test_budget import hard_cache
from tests.placement.gangs.fleets import (
    HOST,
    LEVELS,
    ONE,
    RAILED,
    SERVER,
    anti_affinity,
    members,
    nodes_of,
    place,
    racks,
    rails,
    server,
)
from tests.placement.machines import container, gpus_of, hold, hold_gpus, machine, node

FLEET = {"a/r1": 3, "a/r2": 3, "a/r3": 2, "a/r4": 1, "b/r1": 5, "b/r2": 1}


def rack_counts(placements):
    names = [name.partition("-")[0] for name in nodes_of(placements)]
    assert names == sorted(names), "consecutive ranks sit together"
    return {name: names.count(name) for name in names}


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (2, {"ar3": 2}),
        (4, {"br1": 4}),
        (6, {"br1": 5, "br2": 1}),
        (7, {"ar1": 3, "ar2": 3, "ar4": 1}),
        (11, {"ar1": 3, "ar2": 3, "br1": 5}),
    ],
)
def test_the_narrowest_then_the_fullest_domain_and_as_few_as_will_do(size, expected):
    assert rack_counts(place(racks(FLEET), members(size))) == expected


def test_within_is_a_hard_limit_and_the_reason_names_the_best_domain():
    reason = place(racks({"a/r11": 1, "a/r12": 2}), members(10, RAILED, gang={"within": "rack"}))
    assert reason.startswith(
        "Gang default/train: 8 of 10 members fit in the best rack, r12;"
        " 2 more GPUs beside a NIC are needed. For the next member, 0/3 nodes are available:"
    )


def test_within_may_be_a_clique_that_cuts_across_racks():
    cache, clique = Cache(LEVELS), "nvidia.com/gpu.clique"
    for number, (path, value) in enumerate(
        [("a/r1", "x"), ("a/r1", ""), ("a/r1", "y"), ("b/r9", "y")]
    ):
        cache.set_node(server(path, number, **{clique: value}))
    assert nodes_of(place(cache, members(2, gang={"within": clique}))) == ["ar1-2", "br9-3"]


def test_nodes_without_a_label_are_not_taken_to_be_close():
    cache = racks({"": 2, "a/r1": 3})
    assert rack_counts(place(cache, members(2))) == {"ar1": 2}
    assert len(set(nodes_of(place(cache, members(3, name="rest"))))) == 3


@pytest.mark.parametrize(
    "keys",
    [
        [
            "fabric.topograph.run/tier-10",
            "fabric.topograph.run/tier-2",
            "accelerator.topograph.run/domain",
        ],
        [f"network.topology.nvidia.com/{name}" for name in ("core", "spine", "leaf")],
        [f"network.topology.nvidia.com/{name}" for name in ("datacenter", "spine", "block")],
        [f"topology.k8s.aws/network-node-layer-{number}" for number in "123"],
        [
            "cloud.google.com/gce-topology-block",
            "nvidia.com/gpu.clique",
            "cloud.google.com/gce-topology-host",
        ],
    ],
)
def test_the_well_known_levels_are_found_and_followed(keys):
    cache = racks({"": 1}, DEFAULTS)
    assert levels_of(cache.table(), None) == ()
    for number in range(8):
        values = {key: f"v{number >> shift}" for key, shift in zip(keys, (2, 1, 0), strict=True)}
        cache.set_node(server("", number, **values))
    assert levels_of(cache.table(), None) == tuple(keys)


def test_members_share_a_node_and_take_the_fullest_that_holds_them():
    cache = racks({"a/r": 3})
    hold_gpus(cache, "ar-1", 0)
    assert nodes_of(place(cache, members(3, ONE))) == ["ar-1"] * 3


def scattered():
    """Only the last position has its GPU free on every node."""
    cache = racks({"a/r": 3})
    for number in range(3):
        hold_gpus(cache, f"ar-{number}", number)
    return cache


@pytest.mark.parametrize("required", [False, True])
@pytest.mark.parametrize("align", ["pcie", "none"])
def test_members_have_the_same_positions_each_beside_its_gpu(required, align):
    cache, request = scattered(), RAILED.replace("pcie", align)
    placements = place(
        cache, members(3, request, gang={"rails": required}, affinity=anti_affinity())
    )
    assert rails(cache, placements) == [(3,)] * 3
    assert [gpus_of(each) for each in placements] == [[3]] * 3


def test_for_rails_members_spread_over_busy_nodes_but_break_into_no_idle_one():
    cache = scattered()
    assert rails(cache, place(cache, members(3, RAILED))) == [(3,)] * 3
    assert nodes_of(place(racks({"a/r": 3}), members(3, RAILED))) == ["ar-0"] * 3


def test_without_common_rails_only_a_gang_that_requires_them_waits():
    cache = scattered()
    hold_gpus(cache, "ar-0", 3)
    reason = place(cache, members(3, RAILED, gang={"rails": True}))
    assert "3 members fit, but not with NICs at the same positions" in reason
    assert len(nodes_of(place(cache, members(3, RAILED, affinity=anti_affinity())))) == 3


def test_a_nic_that_is_down_keeps_its_position():
    cache = racks({"a/r": 1})
    first, *others = SERVER.nics
    cache.set_node(server("a/r", 1, replace(SERVER, nics=(replace(first, link="down"), *others))))
    placements = place(cache, members(2, RAILED, gang={"rails": True}))
    assert len({each.allocation.groups[0].nics[0].name for each in placements}) == 1


def test_a_replacement_joins_the_survivors_rails():
    cache = scattered()
    pods = members(3, RAILED, gang={"rails": True})
    lost = place(cache, pods)[0]
    cache.release(pods[0].uid)
    assert rails(cache, place(cache, pods[:1])) == rails(cache, [lost])
    cache.release(pods[0].uid)
    hold(cache, lost.node, gpus=[{"index": 3}])
    assert "not with NICs at the same positions" in place(cache, pods[:1])


def test_a_launcher_that_must_run_elsewhere_does_not_scatter_the_workers():
    cache = racks(FLEET)
    cache.set_node(server("c/cpu", 0, machine()))
    launcher = members(1, "groups: [{cpus: 1}]", gang={"size": 4}, nodeSelector={"rack": "cpu"})
    placements = place(cache, launcher + members(3, first=1, gang={"size": 4}))
    assert nodes_of(placements) == ["ccpu-0", "ar1-0", "ar1-1", "ar1-2"]


def test_unequal_members_are_moved_until_all_fit():
    cache, said = racks({"a/r": 2}), {"size": 3}
    choosy = members(1, ONE, gang=said, nodeSelector={HOST: "ar-0"})
    others = members(2, "groups: [{gpus: 2}]", first=1, gang=said)
    assert nodes_of(place(cache, choosy + others))[0] == "ar-0"


def test_workers_follow_a_launcher_that_they_are_drawn_to():
    cache, said = racks({"a/r1": 1, "a/r2": 2}), {"size": 3}
    launcher = members(1, None, gang=said, labels={"role": "launcher"})
    workers = members(
        2, first=1, gang=said, affinity=anti_affinity("rack", "podAffinity", role="launcher")
    )
    assert rack_counts(sorted(place(cache, launcher + workers), key=lambda p: p.node)) == {"ar2": 3}


def test_a_search_that_is_cut_short_says_so(monkeypatch):
    cache, said = racks({"a/r": 6}), {"size": 7}
    pods = members(6, "groups: [{gpus: 3, align: none}]", gang=said)
    pods += members(1, "groups: [{gpus: 2}]", first=6, gang=said)
    assert CUT_SHORT not in place(cache, pods)
    monkeypatch.setattr(backtrack, "DOMAIN_STEPS", 100)
    assert place(cache, pods).endswith(CUT_SHORT)


@pytest.mark.parametrize(("taken", "align"), [((), "pcie"), ((0, 1, 2, 3), "numa")])
def test_resources_get_the_tightest_alignment_that_all_members_can_have(taken, align):
    cache = racks({"a/r": 1})
    pods = members(2, None, containers=[container(gpu=1, nic=1)])
    if taken:  # each free GPU's own NIC
        hold_gpus(cache, "ar-0", 1, 3)
        hold(cache, "ar-0", nics=[{"name": "eth0"}])
        hold(cache, "ar-0", nics=[{"name": "eth3"}])
    cache.set_node(replace(cache.node("ar-0"), handover="true"))
    assert {each.allocation.groups[0].align for each in place(cache, pods)} == {align}


def test_preferred_nodes_come_before_the_network():
    wish = {
        "weight": 1,
        "preference": {"matchExpressions": [{"key": "block", "operator": "In", "values": ["b"]}]},
    }
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}
    assert rack_counts(place(racks(FLEET), members(2, affinity=affinity))) == {"br1": 2}
    assert len(place(racks(FLEET), members(8, affinity=affinity))) == 8


@pytest.mark.parametrize("empty", [0, 2])
def test_hard_nodes_share_one_budget_and_hide_no_empty_one(empty, monkeypatch):
    cache, searches = hard_cache(60), []
    for number in range(empty):
        cache.set_node(node(f"idle-{number}", hard.EIGHT_NUMA))

    def counted(request, available, steps, partitions):
        searches.append(found := solve(request, available, steps, partitions))
        return found

    monkeypatch.setattr(packing, "solve", counted)
    packing._next.cache_clear()
    outcome = place(cache, members(2, hard.HARD_REQUEST))
    assert 0 < sum(each.spent for each in searches) < 2 * GANG_STEPS
    if empty:
        assert nodes_of(outcome) == ["idle-0", "idle-1"]
    else:
        assert CUT_SHORT in outcome
