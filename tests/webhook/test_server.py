"""The real process, over TLS, with its files laid out as the kubelet lays out a volume."""

import http.client
import json
import ssl
import subprocess
from base64 import b64decode
from contextlib import closing

from rig.process import run, wait_for
from tests.webhook.running import command, webhook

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
