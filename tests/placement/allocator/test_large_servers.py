"""Requests that are too large for the oracle, with answers that can be worked out by hand."""

import json
from itertools import combinations

import pytest
from msgspec.structs import replace

from benchmarks.fleets import hardware
from isolcpuset.placement.cache.cache import Placement
from isolcpuset.topology.model import NvLink
from tests.placement.machines import cache_of, gpu, machine, place, pod


def ask(topology, groups):
    return place(cache_of(n=topology), json.dumps({"groups": groups}))


@pytest.mark.parametrize(
    "groups",
    [
        [{"cpus": 2, "nics": [{"rx": 11 + n, "tx": 10} for n in range(9)]}],
        [{"nics": [{"rx": 5}] * 32}],
        [{"nics": [{"rx": 2}] * 200, "align": "none"}],
        [{"nics": [{}] * 256, "align": "none"}],
        [{"nics": [{"rx": 40}, {"rx": 22}] * 8, "align": "none"}],
        [{"gpus": 2, "nics": [{"rx": 20 + n}, {"rx": 35 + n}]} for n in range(8)],
    ],
    ids=["9", "32", "200", "256", "496 of 504", "the same in groups"],
)
def test_much_traffic_is_packed_onto_four_uplinks(groups):
    assert isinstance(ask(hardware("gpu16"), groups), Placement)


def test_four_uplinks_that_carry_three_each_refuse_thirteen():
    refusal = ask(hardware("gpu16"), [{"nics": [{"rx": 40}] * 13, "align": "none"}])
    assert "1 Insufficient PCIe bandwidth" in refusal.message


def test_a_whole_island_is_found_among_32_gpus():
    islands = [
        NvLink(pair, 2) for at in range(0, 32, 8) for pair in combinations(range(at, at + 8), 2)
    ]
    server = machine(gpus=[gpu(0, n // 8, n % 8) for n in range(32)])
    fleet = cache_of(n=replace(server, nvlinks=tuple(islands)))
    held = json.dumps({"version": 1, "groups": [{"gpus": [{"index": 0}, {"index": 8}]}]})
    fleet.confirm(pod("holder", allocation=held, nodeName="n"))
    [group] = place(fleet, "groups: [{gpus: 8}]").allocation.groups
    assert [each.index for each in group.gpus] == list(range(16, 24))


def test_hugepages_that_name_no_numa_node_are_still_held():
    fleet = cache_of(n=machine([4, 4], pages=[4, 0]))
    held = json.dumps({"version": 1, "groups": [{"hugepages": {"1Gi": "4Gi"}}]})
    fleet.confirm(pod("holder", allocation=held, nodeName="n"))
    assert "1Gi hugepages" in place(fleet, "groups: [{hugepages: {1Gi: 1Gi}}]").message
