import pytest
from msgspec.structs import replace

from isolcpuset.placement.cycle.nearest import nearest_misses
from tests.placement.cycle.test_preempt import QUADS, holder, running
from tests.placement.machines import cache_of, gpu, machine, nic, node, pod

SERVER = machine(
    (4, 7), gpus=[gpu(0, 0), gpu(1, 0), gpu(1, 1)], nics=[nic(1, 0, vfs=2)], pages=(2, 3)
)


def gaps(fleet, groups, **spec):
    return "; ".join(nearest_misses(fleet, pod("p", f"groups: [{groups}]", **spec))[0].gaps)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ("{cpus: 7, gpus: 3}", "NUMA 1 has 7 cores but 2 of 3 GPUs"),
        ("{cpus: 15, smt: true}", "NUMA 1 has 14 of 15 threads"),
        ("{gpus: 4, align: none}", "the node has 3 of 4 GPUs"),
        ("{hugepages: {1Gi: 4Gi}}", "NUMA 1 has 3 of 4 1Gi-hugepages"),
        ("{nics: [{rx: 10, tx: 95}]}", "NUMA 1 has 1 NIC but 90 of 95 Gb/s out on eth0"),
        ("{nics: [{rx: 50}, {rx: 50}]}", "NUMA 1 has 2 NICs but 90 of 100 Gb/s in over all NICs"),
        ("{nics: [{}, {}, {}]}", "NUMA 1 has 2 of 3 NICs"),
        (
            "{gpus: 2, nics: [{}], align: pcie}",
            "PCIe switch 2001:10:00.0 has 1 NIC but 1 of 2 GPUs",
        ),
        ("{cpus: 1}, {name: b, cpus: 8}", "NUMA 1 has 7 of 8 cores for group b"),
        ("{cpus: 6}, {cpus: 6}", "the node has 11 of 12 cores for the whole pod"),
        ("{cpus: 5}, {cpus: 5}", "had room for each group but not for all together"),
    ],
)
def test_hardware_gaps(groups, expected):
    assert gaps(cache_of(n=SERVER), groups) == expected


def test_a_slow_pcie_link():
    slow = replace(SERVER, pci=tuple(replace(device, gbps=63) for device in SERVER.pci))
    expected = "PCIe link 0000:04:00 has 63 of 80 Gb/s in for eth0"
    assert gaps(cache_of(n=slow), "{nics: [{rx: 80}]}") == expected


def test_partitions():
    quads = node("n", QUADS, extra_labels={"isolcpuset.io/gpu-partitions": "two-quads"})
    fleet = running([quads], [holder("a", "n", [0, 1]), holder("b", "n", [4])])
    assert gaps(fleet, "{gpus: 4}") == "partition 4,5,6,7 has 3 of 4 GPUs"
    assert gaps(fleet, "{gpus: 3}") == "has GPU partitions of 1, 2, 4, 8, but none of 3"


def test_ordinary_resources():
    containers = [{"resources": {"requests": {"cpu": "4500m", "memory": "9Gi"}}}]
    found = gaps(cache_of(n=SERVER), "{cpus: 1}", containers=containers)
    assert found == "has 4 of 4500m cpu; has 8Gi of 9Gi memory"


def test_the_nearest_come_first():
    tainted = node("a", machine((9,)), taints=[{"key": "k", "value": "v", "effect": "NoSchedule"}])
    fleet = cache_of(tainted, b=machine((2,)), c=machine((7,)), d=machine((8,)))
    misses = nearest_misses(fleet, pod("p", "groups: [{cpus: 8}]"))
    assert [miss.node for miss in misses] == ["c", "b", "a"]
    assert misses[2].gaps == ("had untolerated taint {k: v}",)
