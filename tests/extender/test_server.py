"""The real process, against callers that stall or send too much."""

import gzip
import http.client
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from isolcpuset.extender.server import PRIORITY_PATH
from rig.process import Child, wait_for
from tests.extender.test_extender import ask, scores
from tests.serving.callers import head, is_closed, peak_mebibytes


@pytest.fixture
def server(tmp_path):
    def listening():
        child.check()
        return re.search(r"listening on [\d.]+:(\d+)", child.log.read_text())

    argv = sys.executable, "-m", "isolcpuset", "extender", "--listen", "127.0.0.1:0"
    child = Child(*argv, log=tmp_path / "log")
    try:
        child.port = int(wait_for(listening, "the extender to listen", timeout=60)[1])
        yield child
    finally:
        child.kill()
    assert "Traceback" not in child.log.read_text()


def post(server, body):
    data = gzip.compress(json.dumps(body).encode(), 1)
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as link:
        link.request("POST", PRIORITY_PATH, data, {"Content-Encoding": "gzip"})
        response = link.getresponse()
        return response.status, response.read().decode()


def test_a_million_gzipped_nodes_are_refused(server):
    status, text = post(server, ask(nodes=[{"metadata": {"name": ""}}] * 1_000_000))
    assert (status, text) == (400, "the body has 1000000 nodes; the limit is 50000\n")
    status, text = post(server, ask(nodes=[0] * 6_000_000))
    assert (status, "5000000 JSON values" in text) == (413, True)
    assert peak_mebibytes(server) < 384
    assert scores(json.loads(post(server, ask())[1])) == [10, 6, 1, 0]


def test_stalled_connections_are_closed(server):
    partial = b"", b"POST /sched", head(PRIORITY_PATH, 9)[:-4], head(PRIORITY_PATH, 9) + b"{"
    with ThreadPoolExecutor(len(partial)) as pool:
        stalls = pool.map(lambda data: is_closed(server.port, data), partial)
        assert post(server, ask())[0] == 200
        assert all(stalls)
