import pytest
from msgspec.structs import replace

from isolcpuset.placement.cycle.schedule import schedule
from isolcpuset.placement.model.settings import Ranking, Settings
from tests.placement.machines import (
    cache_of,
    fleet_with,
    gpu,
    hold,
    hold_gpus,
    machine,
    node,
    partitioned,
    place,
    pod,
)

A, C = (2, 24), (16, 96)
SERVER = machine([8, 8], gpus=[gpu(0)] * 4 + [gpu(1)] * 4)


def sized(name, size, **spec):
    requests = {"cpu": str(size[0]), "memory": f"{size[1]}Gi"}
    return pod(name, containers=[{"resources": {"requests": requests}}], **spec)


def four_nodes(ranking, used=((0, 0), (8, 32), (16, 96), (32, 128)), **settings):
    room = node().allocatable
    allocatable = room | {"cpu": room["cpu"] * 8, "memory": 256 << 30}
    nodes = [replace(node(name), allocatable=allocatable) for name in "1234"]
    fleet = fleet_with(Settings(ranking=Ranking(ranking), **settings), *nodes)
    for name, size in zip("1234", used, strict=True):
        fleet.confirm(sized(f"on{name}", size, nodeName=name))
    return fleet


@pytest.mark.parametrize(
    ("ranking", "seen", "best"),
    [
        ("A_BINPACK", [A, A, A], "1"),
        ("A_BINPACK", [A, C, A], "3"),
        ("LOAD_BALANCE", [A], "1"),
        ("CONSOLIDATE", [A], "3"),
        ("first-fit", [A], "1"),
        ("least-allocated", [A], "1"),
        ("most-allocated", [A], "3"),
    ],
)
def test_the_published_vectors_choose_the_top_priority(ranking, seen, best):
    fleet = four_nodes(ranking)
    chosen = [schedule(fleet, sized(f"p{n}", size)).node for n, size in enumerate(seen)]
    assert chosen[-1] == best


def test_a_retried_pod_counts_once_in_the_demand():
    fleet = four_nodes("A_BINPACK")
    schedule(fleet, sized("first", A))
    for _ in range(300):
        schedule(fleet, sized("retried", C))
    assert schedule(fleet, sized("last", A)).node == "3"


@pytest.mark.parametrize(("prime", "best"), [(0, "2"), (1, "3")])
def test_the_prime_resource_is_the_one_balanced(prime, best):
    used = (8, 64), (2, 128), (16, 8), (32, 128)
    assert (
        schedule(four_nodes("LOAD_BALANCE", used, prime_resource=prime), sized("p", A)).node == best
    )


@pytest.mark.parametrize("used", "abc")
def test_by_default_a_small_pod_fills_the_smallest_hole(used):
    fleet = cache_of(a=SERVER, b=SERVER, c=SERVER)
    hold_gpus(fleet, used, 4, 5, 6)
    placement = place(fleet, "groups: [{gpus: 1}]")
    assert (placement.node, placement.allocation.groups[0].gpus[0].index) == (used, 7)


def test_by_default_a_whole_numa_node_is_not_broken_for_being_on_the_fuller_server():
    fleet = cache_of(a=SERVER, b=SERVER)
    hold_gpus(fleet, "a", 0, 1, 2, 3)
    hold_gpus(fleet, "b", 0, 1)
    assert place(fleet, "groups: [{gpus: 2}]").node == "b"


def test_by_default_a_whole_partition_is_kept():
    fleet = cache_of(*(partitioned(name) for name in "ab"))
    hold_gpus(fleet, "a", 0, 1, 2, 3)
    hold_gpus(fleet, "b", 0)
    assert place(fleet, "groups: [{gpus: 1}]").node == "b"


def test_by_default_cores_fill_the_smallest_hole_but_not_beside_gpus():
    fleet = cache_of(a=SERVER, b=machine([8, 8]), c=machine([8, 8]))
    hold(fleet, "a", cpus="0-5")
    hold(fleet, "c", cpus="0-4")
    assert place(fleet, "groups: [{cpus: 2}]").node == "c"
