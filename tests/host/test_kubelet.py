"""Flags and drop-ins, read as the kubelet reads them."""

import pytest

from isolcpuset.host.kubelet import Kubelet, settings


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        (["--system-reserved=cpu=2", "--system-reserved", "memory=1Gi"], Kubelet("none", 2)),
        (["--system-reserved=cpu=2", "--system-reserved=cpu=3"], Kubelet("none", 3)),
        (["--kube-reserved=memory=1Gi, cpu = 2"], Kubelet("none", 2)),
        (["--cpu_manager_policy=static", "--reserved_cpus", "0-3"], Kubelet("static", 4)),
        (["--config=", "--config-dir="], Kubelet("none", 0)),
    ],
)
def test_flags(argv, expected):
    assert settings(["kubelet", *argv]) == expected


def test_drop_ins_are_merge_patches_also_in_subfolders_of_a_relative_path(tmp_path):
    (tmp_path / "d/10").mkdir(parents=True)
    (tmp_path / "main").write_text("systemReserved: {cpu: '2'}\nkubeReserved: {cpu: '1'}")
    (tmp_path / "d/10/z.conf").write_text("cpuManagerPolicy: static\nkubeReserved: {cpu: '5'}")
    (tmp_path / "d/10-a.conf").write_text("kubeReserved: {cpu: null}")
    (tmp_path / "d/20.conf.old").write_text("cpuManagerPolicy: none")
    assert settings(["--config=main", "--config-dir=d"], cwd=tmp_path) == Kubelet("static", 2)
