import pytest

from tests.kube.sandbox import sandbox_in


@pytest.fixture
def sandbox(control_plane, tmp_path):
    with sandbox_in(control_plane, tmp_path) as sandbox:
        yield sandbox
