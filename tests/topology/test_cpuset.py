import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from isolcpuset.errors import InputError
from isolcpuset.topology.cpuset import CpuSet

sets = st.sets(st.integers(0, 70) | st.integers(0, 8191))


@given(sets, sets)
def test_algebra_is_that_of_python_sets(a, b):
    for operation in (operator.or_, operator.and_, operator.sub):
        assert list(operation(CpuSet(a), CpuSet(b))) == sorted(operation(a, b))
    assert (CpuSet(a) <= CpuSet(b)) == (a <= b)
    assert (CpuSet(a) == CpuSet(b)) == (a == b)
    assert CpuSet.union([CpuSet(a), CpuSet(b)]) == CpuSet(a | b)
    assert (len(CpuSet(a)), bool(CpuSet(a))) == (len(a), bool(a))
    assert {cpu for cpu in b | {-1} if cpu in CpuSet(a)} == a & b


@given(sets)
def test_lists_and_masks_read_back(cpus):
    assert set(CpuSet.parse(str(CpuSet(cpus)))) == cpus
    assert set(CpuSet.parse_mask(CpuSet(cpus).mask())) == cpus


@pytest.mark.parametrize(
    ("text", "spelling"),
    [
        ("\n", ""),
        ("5,3,4,9", "3-5,9"),
        (" 1 - 3, 2-4 ,", "1-4"),
        ("0-15:2/8", "0-1,8-9"),
        ("12-N", "12-15"),
        ("all", "0-15"),
    ],
)
def test_one_spelling(text, spelling):
    assert str(CpuSet.parse(text, last=15)) == spelling


@pytest.mark.parametrize(
    "text", ["3-1", "-1", "1-", "x", "N", "1.5", "8192", "0-999999999", "0-7:3/2", "0-7:1/0", "٣"]
)
def test_bad_lists_are_refused(text):
    with pytest.raises(InputError):
        CpuSet.parse(text)


def test_a_mask_comes_in_words_of_32_bits():
    assert CpuSet([0, 32, 68]).mask() == "10,00000001,00000001"
    with pytest.raises(InputError):
        CpuSet.parse_mask("(null)")
