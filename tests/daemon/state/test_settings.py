import pytest

from isolcpuset.daemon.state import config, pools
from isolcpuset.errors import InputError
from isolcpuset.topology.cpuset import CpuSet


@pytest.fixture
def machine(tmp_path):
    """Four CPUs, of which CPU 0 is offline."""
    folder = tmp_path / "sys/devices/system/cpu"
    folder.mkdir(parents=True)
    for name, cpus in {"online": "1-3", "present": "0-3", "possible": "0-7"}.items():
        (folder / name).write_text(cpus)
    return tmp_path


def test_settings_are_read_as_people_write_them():
    text = "# cores\nisolated: 2 - 3, 6\nhostReserve: 6\nliftQuota: yes\nreconcileSeconds: '1'\n"
    assert config.parse(text) == config.Config(
        isolated=CpuSet([2, 3, 6]), host_reserve=CpuSet([6]), lift_quota=True, reconcile_seconds=1
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("isolate: 2", "did you mean isolated"),
        ("isolated: two", "isolated: 'two' is not a CPU"),
        ("isolated: 3-2", "runs backwards"),
        ("reconcileSeconds: 0", "reconcileSeconds"),
        ("version: 2", "version"),
        ("- 2", "key: value"),
    ],
)
def test_bad_settings_name_their_cause(text, message):
    with pytest.raises(InputError, match=message):
        config.parse(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no CPUs are isolated"),
        ("isolated: 0-3", "leaves none"),
        ("isolated: 1-3", "leaves none"),
        ("isolated: 3-5", "cannot isolate CPUs 4-5"),
        ("isolated: 3\nhostReserve: 2", "hostReserve names CPUs 2"),
    ],
)
def test_pools_that_cannot_work_are_refused(machine, text, message):
    with pytest.raises(InputError, match=message):
        pools.resolve(config.parse(text), machine)


def test_isolcpus_may_name_cpus_that_are_not_fitted(machine):
    (machine / "sys/devices/system/cpu/isolated").write_text("2-7")
    found = pools.resolve(config.Config(), machine)
    assert (str(found.isolated), str(found.jailed)) == ("2-3", "0-1")
