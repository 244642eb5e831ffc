"""The real process, over TLS, with its files laid out as the kubelet lays out a volume."""

import http.client
import json
import random
import ssl
import subprocess
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import pytest

from isolcpuset.webhook.server import PATH
from rig.process import run, wait_for
from tests.input import fuzz, samples
from tests.serving.callers import head, is_closed, peak_mebibytes
from tests.webhook.running import REQUEST, command, webhook

GOOD = "resourceGroups: [{{object: {{key: namespace, value: [a]}}, schedulerName: {}}}]"
BAD = "resourceGroups:\n- resourceGroup: a\n  affinity: '{'\n"


def review(pod):
    request = {"uid": "u", "operation": "CREATE", "namespace": "a", "object": pod}
    return json.dumps({"apiVersion": "admission.k8s.io/v1", "request": request}).encode()


def publish(volume, version, config, *, key=None):
    (folder := volume / version).mkdir()
    (folder / "conf").write_text(config)
    run(
        *("openssl", "req", "-x509", "-nodes", "-subj", f"/CN={version}", "-newkey", "ed25519"),
        *("-addext", "subjectAltName=IP:127.0.0.1"),
        *("-keyout", folder / "tls.key", "-out", folder / "tls.crt"),
    )
    if key:
        (folder / "tls.key").write_bytes(key.read_bytes())
    (volume / "..new").symlink_to(version)
    (volume / "..new").replace(volume / "..data")
    for name in ("conf", "tls.crt", "tls.key"):
        if not (volume / name).is_symlink():
            (volume / name).symlink_to(f"..data/{name}")
    return folder


def post(server, version, body):
    """Trusts only that version's certificate."""
    tls = ssl.create_default_context(cafile=version / "tls.crt")
    with closing(http.client.HTTPSConnection("127.0.0.1", server.port, context=tls)) as link:
        link.request("POST", "/pods/mutate", body)
        response = link.getresponse()
        return response.status, response.read()


def scheduler(server, version):
    _, body = post(server, version, review({"spec": {}}))
    return json.loads(b64decode(json.loads(body)["response"]["patch"]))[0]["value"]


def logged(server, text, times):
    wait_for(lambda: server.log.read_text().count(text) >= times, text, timeout=60)


def test_files_are_reloaded_and_the_last_good_ones_stay(tmp_path):
    first = publish(tmp_path, "first", GOOD.format("one"))
    with webhook(tmp_path, tmp_path / "log", tmp_path / "conf") as server:
        assert scheduler(server, first) == "one"
        second = publish(tmp_path, "second", GOOD.format("two"))
        logged(server, "INFO reloaded", 2)
        assert scheduler(server, second) == "two"
        publish(tmp_path, "third", BAD, key=first / "tls.key")
        logged(server, "keeping the last good", 2)
        assert scheduler(server, second) == "two"
        (tmp_path / "conf").write_text(GOOD.format("in-place"))
        logged(server, "INFO reloaded", 3)
        assert scheduler(server, second) == "in-place"
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_bad_bodies_get_a_4xx_and_the_server_goes_on(tmp_path):
    keys = publish(tmp_path, "only", GOOD.format("one"))
    deep = review({"spec": {"x": "deep"}}).replace(b'"deep"', b"[" * 100_000 + b"]" * 100_000)
    bodies = b"", b"{", b"[]", b"\xff", deep, review(None), review({"spec": {"containers": [1]}})
    with webhook(tmp_path, tmp_path / "log", tmp_path / "conf") as server:
        assert {post(server, keys, body)[0] for body in bodies} == {400}
        assert post(server, keys, b" " * (9 << 20))[0] == 413
        assert scheduler(server, keys) == "one"


def asking(request="groups: [{cpus: 1}]", count=1):
    spec = {
        "containers": [{"name": f"c{n}"} for n in range(count)],
        "volumes": [{"name": f"v{n}", "hostPath": {"path": f"/{n}"}} for n in range(count)],
    }
    return review({"metadata": {"annotations": {REQUEST: request}}, "spec": spec})


@pytest.fixture
def served(tmp_path):
    keys = publish(tmp_path, "only", GOOD.format("one"))
    with webhook(tmp_path, tmp_path / "log", tmp_path / "conf") as server:
        yield server, keys


def test_a_pod_of_too_many_containers_or_values_is_refused(served):
    most, more = (json.loads(post(*served, asking(count=n))[1])["response"] for n in (1000, 3000))
    assert (most["allowed"], more["allowed"]) == (True, False)
    assert "3000 containers; the limit is 1000" in more["status"]["message"]
    status, text = post(*served, review({"spec": {"containers": [{}] * 300_000}}))
    assert (status, b"500000 JSON values" in text) == (413, True)


def test_bad_reviews_cost_the_good_ones_nothing(served):
    rng, good = random.Random(1), post(*served, asking())
    reviews, requests = (fuzz.mutants(text, rng) for text in (asking().decode(), samples.REQUEST))
    bad = [next(reviews).encode(errors="surrogatepass") for _ in range(60)]
    bad += map(asking, [samples.HUGE_SET, samples.PAIRS_OF_ALIASES, *islice(requests, 40)])
    bodies = rng.sample([*bad, *[asking()] * 30], len(bad) + 30)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda body: post(*served, body), bodies))
    for body, (status, text) in zip(bodies, answers, strict=True):
        assert (status, text) == good or body != asking()
        assert status in (200, 400)
        assert b"failed on" not in text


def test_stalled_connections_are_closed_and_their_bodies_are_not_all_held(served):
    server, keys = served
    tls = ssl.create_default_context(cafile=keys / "tls.crt")
    almost = head(PATH, 8 << 20) + bytes((8 << 20) - 1)
    secure = [b"", b"POST /pods", head(PATH, 9) + b"{", *[almost] * 64]
    with ThreadPoolExecutor(len(secure) + 2) as pool:
        stalls = [pool.submit(is_closed, server.port, data, tls) for data in secure]
        stalls += [pool.submit(is_closed, server.port, data) for data in (b"", b"\x16\x03\x01")]
        assert scheduler(server, keys) == "one"
        assert all(stall.result() for stall in stalls)
    assert peak_mebibytes(server) < 256
    assert post(*served, asking() + b" " * (7 << 20))[0] == 200


def test_bad_files_are_refused_at_start(tmp_path):
    publish(tmp_path, "only", BAD)
    (tmp_path / "tls.key").write_text("not a key")
    for config, said in (
        (tmp_path / "conf", "conf: line 3: resourceGroups[0].affinity: "),
        (None, "cannot use the certificate"),
    ):
        ended = subprocess.run(command(tmp_path, config), capture_output=True, timeout=60)
        assert ended.returncode == 2
        assert said in ended.stderr.decode()
