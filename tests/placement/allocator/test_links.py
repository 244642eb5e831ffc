import pytest

from isolcpuset.placement.cache.cache import Placement
from isolcpuset.placement.model.settings import Settings
from tests.placement.machines import cache_of, fleet_with, gpu, machine, nic, node, place

TO_HOST = "groups: [{nics: [{rx: 90}]}]"
TO_A_GPU = "groups: [{gpus: 1, nics: [{rx: 90}], align: pcie}]"


def switch(**port):
    """Two GPUs and two 100G NICs behind one 126 Gb/s uplink."""
    devices = {"gpus": [gpu(0, 0, **port)] * 2, "nics": [nic(0, 0)] * 2}
    return cache_of(n=machine(**devices, uplinks={(0, 0): {"gbps": 126}}))


def fits(fleet, *requests):
    return [isinstance(place(fleet, request), Placement) for request in requests]


def test_two_nics_cannot_both_run_full_rate_through_one_uplink():
    fleet = switch()
    assert fits(fleet, TO_HOST) == [True]
    assert "PCIe" in place(fleet, TO_HOST).message
    assert [(link.up, link.down) for link in fleet.available("n").links] == [(36e9, 126e9)]
    rest = [f"groups: [{{nics: [{flow}]}}]" for flow in ("{rx: 37}", "{rx: 36, tx: 90}")]
    assert fits(fleet, *rest) == [False, True]


def test_the_groups_of_one_pod_share_the_uplink_too():
    assert fits(switch(), "groups: [{nics: [{tx: 90}]}, {nics: [{tx: 90}]}]") == [False]


def test_peer_traffic_turns_in_the_switch():
    assert fits(switch(), TO_A_GPU, TO_A_GPU) == [True, True]


def test_traffic_of_a_numa_aligned_group_goes_to_the_host():
    assert fits(switch(), *[TO_A_GPU.replace("pcie", "numa")] * 2) == [True, False]


def test_acs_sends_peer_traffic_through_the_uplink():
    assert fits(switch(acs=True), TO_A_GPU, TO_A_GPU) == [True, False]


def test_two_ports_of_a_card_share_its_link():
    fleet = cache_of(n=machine(nics=[nic(pcie=126), nic(second_port=True)]))
    assert fits(fleet, TO_HOST, TO_HOST) == [True, False]


@pytest.mark.parametrize(("floor", "name"), [(0, "eth0"), (10, "eth0"), (11, "eth1"), (26, None)])
def test_nics_under_the_speed_floor_are_not_offered(floor, name):
    server = node("n", machine(nics=[nic(gbps=10), nic(gbps=25)]))
    outcome = place(fleet_with(Settings(min_nic_gbps=floor), server), "groups: [{nics: [{}]}]")
    if name:
        assert outcome.allocation.groups[0].nics[0].name == name
    else:
        assert "Insufficient NICs" in outcome.message
