import tempfile
from pathlib import Path

import pytest

from tests.agent.stand_in import Daemon
from tests.kube.sandbox import sandbox_in


@pytest.fixture
def sandbox(control_plane, tmp_path):
    with sandbox_in(control_plane, tmp_path) as sandbox:
        yield sandbox


@pytest.fixture
def daemon():
    with tempfile.TemporaryDirectory() as folder:  # tmp_path may be too long for a socket
        daemon = Daemon(Path(folder) / "admin.sock")
        yield daemon
        daemon.stop()
