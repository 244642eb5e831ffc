import pytest

from tests.sysfs_tree import SysfsTree


@pytest.fixture
def tree(tmp_path):
    return SysfsTree(tmp_path / "root").cpus("0-3")


@pytest.fixture
def features(tmp_path):
    (tmp_path / "features.d").mkdir()
    return tmp_path / "features.d" / "isolcpuset"
