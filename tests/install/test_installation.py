"""The files that `install` writes. Installing itself is tested only in the guest."""

import re

from isolcpuset.daemon.state.config import Config, parse
from isolcpuset.install.installation import config_text, is_as_installed, unit_text
from isolcpuset.topology.cpuset import CpuSet


def test_the_settings_are_the_defaults_and_name_every_key():
    text = config_text(None)
    assert parse(text) == Config()
    assert set(re.findall(r"^#?(\w+):", text, re.MULTILINE)) == set(Config.__struct_encode_fields__)
    assert parse(re.sub(r"(?m)^#(?=\w)", "", text)).host_reserve == CpuSet([14, 15])


def test_only_settings_that_nobody_edited_count_as_installed():
    text = config_text(CpuSet([1, 3]))
    assert parse(text) == Config(isolated=CpuSet([1, 3]))
    assert is_as_installed(text)
    assert not is_as_installed(text.replace("#liftQuota", "liftQuota"))


def test_the_interpreters_path_stays_one_word():
    lines = unit_text("/opt/my env/100%/python").splitlines()
    assert 'ExecStart="/opt/my env/100%%/python" -m isolcpuset daemon' in lines


def test_the_jail_stands_before_a_bundled_kubelet_starts():
    later = " ".join(re.findall(r"(?m)^Before=(.*)", unit_text("/usr/bin/python3"))).split()
    for name in ("kubelet", "k3s-agent", "rke2-agent", "rke2-server", "k0sworker"):
        assert f"{name}.service" in later
