from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rig.control_plane import ControlPlane

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Third-party captures, which their licences keep out of this repository."""
    path = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("the third-party captures (../shared/data) are absent")
    return path


@pytest.fixture(scope="session")
def control_plane():
    """One etcd and kube-apiserver for the whole run. Tests remove what they create."""
    with ControlPlane() as plane:
        yield plane
