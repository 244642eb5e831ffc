import pytest
from msgspec.structs import replace

from isolcpuset.placement.cache.cache import Placement
from isolcpuset.placement.cycle.schedule import schedule
from isolcpuset.placement.model.selectors import LabelSelector
from isolcpuset.placement.model.settings import Reservation, Settings
from tests.placement.machines import fleet_with, gpus_of, hold_gpus, partitioned, place, pod

OWNER = {"labels": {"team": "train"}}
ONE, FOUR = "groups: [{gpus: 1}]", "groups: [{gpus: 4}]"


def reserving(*nodes, size=4, count=1, **more):
    owners = LabelSelector(match_labels=OWNER["labels"])
    reservation = Reservation(name="training", size=size, count=count, owners=owners, **more)
    return fleet_with(Settings(reservations=(reservation,)), *(nodes or [partitioned()]))


def fill(fleet, **spec):
    """The (node, GPU) pairs that one-GPU pods get until one is refused."""
    taken = set()
    while isinstance(outcome := place(fleet, ONE, **spec), Placement):
        taken.add((outcome.node, *gpus_of(outcome)))
    return taken


def test_small_pods_leave_a_reserved_partition_whole_and_are_told_why():
    fleet = reserving()
    assert len(fill(fleet)) == 4
    assert "reserv" in place(fleet, ONE).message.lower()
    assert not isinstance(place(fleet, FOUR), Placement)
    assert gpus_of(place(fleet, FOUR, meta=OWNER)) in ([0, 1, 2, 3], [4, 5, 6, 7])


@pytest.mark.parametrize("names", ["a", "abc"])
def test_an_owner_prefers_its_reservation(names):
    fleet = reserving(*map(partitioned, names))
    place(fleet, FOUR, meta=OWNER)
    assert len(fill(fleet)) == 8 * len(names) - 4


def test_an_owner_may_use_more_than_its_reservation():
    assert len(fill(reserving(), meta=OWNER)) == 8


def test_a_reservation_returns_when_its_owner_leaves():
    fleet = reserving()
    place(fleet, FOUR, meta=OWNER)
    fill(fleet)
    fleet.release("pod0")
    assert not fill(fleet)


def test_the_count_is_over_the_fleet():
    assert len(fill(reserving(*map(partitioned, "abc"), count=3))) == 24 - 12


def test_a_reservation_avoids_a_partition_that_is_in_use():
    fleet = reserving()
    hold_gpus(fleet, "n", 1)
    assert fill(fleet) == {("n", 0), ("n", 2), ("n", 3)}


def test_a_reservation_keeps_to_its_nodes_and_namespaces():
    nodes = partitioned("a"), partitioned("b", pool="big")
    fleet = reserving(*nodes, size=8, node_selector={"pool": "big"}, namespaces=("lab",))
    assert {name for name, _ in fill(fleet, meta=OWNER)} == {"a"}
    assert place(fleet, FOUR, meta=OWNER | {"namespace": "lab"}).node == "b"


def test_a_reservation_moves_when_its_node_goes():
    fleet = reserving(*map(partitioned, "ab"), size=8)
    fleet.remove_node(schedule(fleet, pod("p", FOUR, meta=OWNER)).node)
    assert not fill(fleet)


@pytest.mark.parametrize("fault", [{"cordoned": True}, {"problem": "broken isolation"}])
def test_a_reservation_leaves_a_node_that_takes_no_pods(fault):
    fleet = reserving(*map(partitioned, "ab"), size=8)
    home = fleet.node(schedule(fleet, pod("p", FOUR, meta=OWNER)).node)
    fleet.set_node(replace(home, **fault))
    assert not fill(fleet)


@pytest.mark.parametrize("owner_runs", [False, True])
@pytest.mark.parametrize("order", ["abc", "cba"])
@pytest.mark.parametrize("pods_first", [False, True])
def test_a_reservation_survives_a_restart(owner_runs, order, pods_first):
    fleet = reserving(*map(partitioned, "abc"))
    if owner_runs:
        place(fleet, FOUR, meta=OWNER)
    for _ in range(9):
        place(fleet, ONE)
    restarted = fleet_with(fleet.settings, *([] if pods_first else map(partitioned, order)))
    for each in reversed(fleet.pods()):
        bound = {"allocation": each.allocation.to_json(), "nodeName": each.node}
        restarted.confirm(pod(each.uid, meta={"labels": each.labels}, **bound))
    for name in order:
        restarted.set_node(partitioned(name))
    assert len(fill(restarted)) == 24 - 4 - 9
    assert isinstance(place(restarted, FOUR, meta=OWNER), Placement) != owner_runs
