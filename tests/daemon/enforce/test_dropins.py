"""The drop-ins, written to a temporary folder. No systemd hears of them."""

from unittest.mock import Mock

import pytest

from isolcpuset.daemon.enforce import dropins
from isolcpuset.daemon.enforce.cpusets.units import Units
from isolcpuset.daemon.state import pools
from isolcpuset.daemon.state.config import Config
from isolcpuset.host import units
from isolcpuset.host.cpus import CPUS
from isolcpuset.topology.cpuset import CpuSet
from tests.sysfs_tree import SysfsTree


@pytest.fixture
def tree(tmp_path):
    tree = SysfsTree(tmp_path).cpus("0-1", "2-3", "")
    tree.write(CPUS, present="0-3")
    return tree


@pytest.fixture
def divided(tree):
    return pools.resolve(Config(isolated=CpuSet([3])), tree.root)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "system"
    folder.mkdir()
    for name in ("_IRQBALANCE_DROP_IN", "_IRQBALANCE_BAN"):
        moved = folder / getattr(dropins, name).relative_to(units.RUNTIME_UNITS)
        monkeypatch.setattr(dropins, name, moved)
    monkeypatch.setattr(units, "RUNTIME_UNITS", folder)
    monkeypatch.setattr(dropins, "_PENDING", tmp_path / "pending")
    return folder


def apply(steps):
    for step in steps:
        step.apply(Mock(units.Systemd))


@pytest.mark.parametrize("upgraded", [False, True])
def test_irqbalances_drop_in_does_not_hide_the_jails(folder, divided, upgraded):
    own, common = folder / "irqbalance.service.d", folder / "service.d"
    if upgraded:
        own.mkdir()
        (own / dropins.NAME).write_text("[Service]\n")
    apply(dropins.plan(divided, dict(Units.jailed_units)))
    assert not list(dropins.plan(divided, dict(Units.jailed_units)))

    by_name = {file.name: file.read_text() for d in (common, own) for file in d.glob("*.conf")}
    in_force = "".join(by_name.values())
    assert "AllowedCPUs=0-2\n" in in_force
    assert "EnvironmentFile=" in in_force

    apply(dropins.plan_removal())
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("setting", "nohz_full", "kept"),
    [
        ("#IRQBALANCE_BANNED_CPUS=", "1", "1-2"),
        ("IRQBALANCE_BANNED_CPULIST=0", "1", "0"),
        ("IRQBALANCE_BANNED_CPUS=00000000", "1", ""),
        ("", "0-1", ""),
    ],
    ids=["the-kernels", "the-operators", "lifted", "no-cpu-would-be-left"],
)
def test_our_ban_keeps_the_one_that_it_replaces(tree, divided, setting, nohz_full, kept):
    tree.write(CPUS, isolated="2", nohz_full=nohz_full)
    tree.write("etc/default", irqbalance=setting)
    assert str(dropins.irqbalance_own_ban(divided, tree.root)) == kept
