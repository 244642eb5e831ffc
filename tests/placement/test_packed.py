import pytest

from isolcpuset.placement.packed import Layout, packed
from isolcpuset.topology.cpuset import CpuSet


def units(cores):
    return tuple(CpuSet(c for c in range(32) if c % 16 // cores == i) for i in range(16 // cores))


@pytest.mark.parametrize(
    ("free", "count", "expected"),
    [
        ("0-31", 11, "0-5,16-20"),
        ("1-31", 3, "1,16-17"),
        ("1-15,17-31", 18, "1,8-15,17,24-31"),
        ("1-15,17-31", 4, "1-2,17-18"),
    ],
)
def test_the_kubelets_choice(free, count, expected):
    layout = Layout(numa=units(4), sockets=units(8), cores=units(1))
    assert str(packed(layout, CpuSet.parse(free), count)) == expected
