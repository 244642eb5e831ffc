import pytest

from tests.daemon.stand_in import Node


@pytest.fixture
def node(tmp_path, monkeypatch):
    return Node(tmp_path, monkeypatch)
