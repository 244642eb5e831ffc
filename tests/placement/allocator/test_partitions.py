import json
from itertools import combinations

import pytest

from isolcpuset.placement.cache.cache import Placement
from isolcpuset.placement.cycle.schedule import schedule
from isolcpuset.placement.model.settings import Settings
from tests.placement.machines import (
    cache_of,
    fleet_with,
    gpu,
    gpus_of,
    hold_gpus,
    machine,
    node,
    partitioned,
    place,
    pod,
)

FRAGMENTED = "Node(s) Insufficient Partitioned GPU Devices"
QUADS = [tuple(range(first, first + 4)) for first in (0, 4, 8, 12)]
TABLES = {
    "two-quads": [tuple(range(8)), *QUADS[:2], (0, 1), (2, 3), (4, 5), (6, 7)],
    "p16en-16xl": [
        *(tuple(range(16)), tuple(range(8)), tuple(range(8, 16)), *QUADS),
        *((0, 3), (1, 2), (4, 7), (5, 6), (8, 11), (9, 10), (12, 15), (13, 14)),
    ],
}
TWO_SOCKETS = machine([4, 4], gpus=[gpu(0)] * 4 + [gpu(1)] * 4)


def wanting(gpus, **more):
    return json.dumps({"groups": [{"gpus": gpus, **more}]})


@pytest.mark.parametrize("table", TABLES)
def test_a_built_in_table_hands_out_exactly_its_partitions(table):
    count = len(TABLES[table][0])
    listed = TABLES[table] + [(index,) for index in range(count)]
    for size in range(1, count + 1):
        fleet, granted = cache_of(partitioned(table=table)), []
        while isinstance(outcome := place(fleet, wanting(size)), Placement):
            granted.append(tuple(gpus_of(outcome)))
        assert sorted(granted) == [each for each in listed if len(each) == size]


@pytest.mark.parametrize("pair", list(combinations(range(4), 2)), ids=str)
def test_two_free_gpus_are_a_pair_only_if_the_table_says_so(pair):
    fleet = cache_of(partitioned(table="p16en-16xl"))
    hold_gpus(fleet, "n", *set(range(16)) - set(pair))
    assert isinstance(place(fleet, wanting(2)), Placement) == (pair in [(0, 3), (1, 2)])


@pytest.mark.parametrize(
    ("table", "size", "expected"),
    [
        ("two-quads", 1, [1]),
        ("two-quads", 2, [2, 3]),
        ("two-quads", 4, [4, 5, 6, 7]),
        ("p16en-16xl", 1, [3]),
        ("p16en-16xl", 2, [1, 2]),
    ],
)
def test_the_compact_choice_with_gpu_0_taken(table, size, expected):
    fleet = cache_of(partitioned(table=table))
    hold_gpus(fleet, "n", 0)
    assert gpus_of(place(fleet, wanting(size))) == expected


def test_the_groups_of_a_pod_share_one_partition():
    fleet = cache_of(partitioned())
    hold_gpus(fleet, "n", 0)
    assert gpus_of(place(fleet, "groups: [{gpus: 1}, {gpus: 3}]")) == [4, 5, 6, 7]


def test_the_compact_partition_gives_way_to_one_with_cores():
    fleet = cache_of(partitioned(topology=machine([1, 4], gpus=[gpu(0)] * 4 + [gpu(1)] * 4)))
    hold_gpus(fleet, "n", 0)
    assert gpus_of(place(fleet, wanting(2, cpus=2))) == [4, 5]


def test_fragmentation_and_shortage_are_counted_apart():
    fleet = cache_of(*(partitioned(name) for name in "abcde"))
    for name in "abcde":
        hold_gpus(fleet, name, *([0, 4] if name in "ab" else range(5)))
    expected = f"0/5 nodes are available: 2 {FRAGMENTED}, 3 Insufficient GPUs."
    assert place(fleet, wanting(4)).message == expected


def test_a_size_that_the_table_lacks_has_its_own_reason():
    message = place(cache_of(partitioned()), wanting(3)).message
    assert "partition" in message
    assert "3" in message
    assert "Insufficient" not in message


def test_eight_of_eight_must_opt_out_of_alignment_and_then_spreads_its_cpus():
    fleet = cache_of(partitioned(topology=TWO_SOCKETS))
    assert "no NUMA node" in place(fleet, wanting(8, cpus=6)).message
    placement = place(fleet, wanting(8, cpus=6, align="none"))
    [grant] = placement.allocation.groups
    assert (gpus_of(placement), grant.numa, str(grant.cpus)) == ([*range(8)], (0, 1), "0-2,4-6")


def test_an_unknown_table_closes_only_the_gpus():
    fleet = cache_of(partitioned(table="two-quad"))
    assert "two-quad" in place(fleet, wanting(1)).message
    assert isinstance(schedule(fleet, pod()), Placement)


def test_a_custom_table_skips_partitions_that_name_a_missing_gpu():
    settings = Settings(partition_tables={"odd": ((0, 9), (1, 5))})
    fleet = fleet_with(settings, partitioned(table="odd"))
    assert gpus_of(place(fleet, wanting(2))) == [1, 5]
    assert FRAGMENTED in place(fleet, wanting(2)).message


def test_a_table_applies_as_soon_as_its_label_does():
    topology = machine([8], gpus=[gpu()] * 8)
    fleet = cache_of(n=topology)
    hold_gpus(fleet, "n", 0, 4)
    for changed, fits in [(partitioned(), False), (node("n", topology), True)]:
        fleet.set_node(changed)
        assert isinstance(schedule(fleet, pod("p", wanting(4))), Placement) == fits
