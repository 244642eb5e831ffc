"""The client, the watch and the bind, against a server that fails on cue."""

import asyncio
import json
from contextlib import aclosing, asynccontextmanager
from types import SimpleNamespace

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from isolcpuset.errors import InputError
from isolcpuset.kube import binding
from isolcpuset.kube.client import Client
from isolcpuset.kube.credentials import load_credentials
from isolcpuset.kube.errors import ApiError, KubeError, UnreachableError
from isolcpuset.kube.watch import Changed, Deleted, Identity, Listed, Unreadable, Watch

HANG_UP = object()


class Thing(msgspec.Struct):
    size: int


def write_kubeconfig(path, server, token):
    config = {
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "c", "user": {"token": token}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
    }
    path.write_text(json.dumps(config))


@pytest.fixture
def play(tmp_path):
    """Runs `action(client)` against scripted answers; returns its result and the requests."""

    @asynccontextmanager
    async def serve(answers, requests):
        async def answer(request):
            body = await request.read()
            seen = {key: getattr(request, key) for key in ("method", "query", "headers")}
            requests.append(SimpleNamespace(body=body, **seen))
            response = answers.pop(0) if answers else failure(418)
            if response is HANG_UP:
                request.transport.close()
                return web.Response()
            return response

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", answer)
        async with Server(app, host="127.0.0.1") as server:
            write_kubeconfig(tmp_path / "kubeconfig", str(server.make_url("")), "first")
            async with Client(tmp_path / "kubeconfig") as client:
                yield client

    async def run(action, answers):
        requests = []
        async with serve(list(answers), requests) as client:
            return await asyncio.wait_for(action(client), 60), requests

    return lambda action, *answers: asyncio.run(run(action, answers))


def failure(status):
    return web.json_response({"message": "no"}, status=status, headers={"Retry-After": "0"})


def thing(version, size=1, **extra):
    return {
        "metadata": {"uid": "u", "name": "t", "resourceVersion": str(version)},
        "size": size,
    } | extra


def page(version, *items, token=""):
    metadata = {"resourceVersion": str(version), "continue": token}
    return web.json_response({"metadata": metadata, "items": items})


def stream(*events, tail=""):
    lines = [json.dumps({"type": kind, "object": item}) + "\n" for kind, item in events]
    return web.Response(text="".join(lines) + tail)


def take(count):
    async def action(client):
        async with aclosing(Watch(client, "/things", Thing).updates()) as updates:
            return [await anext(updates) for _ in range(count)]

    return action


def test_pages_make_one_list_and_an_expired_token_starts_it_again(play):
    updates, requests = play(
        take(1),
        page(5, thing(1, 9), token="stale"),
        failure(410),
        page(6, thing(1, 1), token="next"),
        page(6, thing(2, 2)),
    )
    assert updates == [Listed([Thing(1), Thing(2)], [])]
    assert [r.query.get("continue") for r in requests] == [None, "stale", None, "next"]


def test_a_watch_resumes_from_its_last_complete_event_or_bookmark(play):
    updates, requests = play(
        take(3),
        page(5),
        stream(("ADDED", thing(6)), ("BOOKMARK", thing(9)), tail='{"type": "ADD'),
        failure(503),
        failure(403),
        stream(("DELETED", thing(10))),
    )
    assert updates[1:] == [Changed(Thing(1)), Deleted(Identity("u", "t", "", "10"))]
    assert [r.query["resourceVersion"] for r in requests[1:]] == ["5", "9", "9", "9"]


@pytest.mark.parametrize(
    "end",
    [
        lambda: failure(410),
        lambda: stream(("ERROR", {"code": 410})),
        lambda: stream(("ERROR", {"code": 504, "message": "Too large resource version"})),
        lambda: stream(tail="garbage\n"),
    ],
    ids=["gone", "gone-in-stream", "too-new", "garbage"],
)
def test_a_watch_that_lost_its_place_lists_again(play, end):
    updates, _ = play(take(2), page(5), end(), page(8, thing(7, 3)))
    assert updates == [Listed([], []), Listed([Thing(3)], [])]


def test_an_unreadable_or_huge_object_does_not_stop_the_watch(play):
    (listed, bad, huge), _ = play(
        take(3),
        page(5, thing(1, "big"), thing(2)),
        stream(("MODIFIED", thing(6, None)), ("ADDED", thing(7, 4, padding="x" * 1_500_000))),
    )
    assert listed.items == [Thing(1)]
    assert ["$.size" in item.reason for item in listed.unreadable] == [True]
    assert isinstance(bad, Unreadable)
    assert huge == Changed(Thing(4))


def test_a_missing_right_fails_the_first_list(play):
    with pytest.raises(ApiError, match="ClusterRole"):
        play(take(1), failure(403))


def test_throttled_calls_are_repeated(play):
    answer, _ = play(
        lambda c: c.post("/x", {}), failure(429), failure(429), web.Response(text="ok")
    )
    assert answer == b"ok"


def test_a_write_without_an_answer_is_not_repeated(play):
    with pytest.raises(UnreachableError):
        play(lambda client: client.post("/x", {}), HANG_UP, web.Response())


def test_another_kind_of_server_is_named_as_such(play):
    with pytest.raises(KubeError, match="Kubernetes API server"):
        play(lambda client: client.get("/x", Thing), web.Response(text="<html>"))


def test_a_rotated_token_is_picked_up(play, tmp_path):
    async def action(client):
        write_kubeconfig(tmp_path / "kubeconfig", client.server, "second")
        await client.post("/x", {})

    _, requests = play(action, failure(401), web.Response())
    assert [r.headers["Authorization"] for r in requests] == ["Bearer first", "Bearer second"]


@pytest.mark.parametrize("text", [None, "", "[1, 2]", "{", "clusters: []", "\x00"])
def test_a_bad_kubeconfig_is_named(tmp_path, text):
    path = tmp_path / "broken"
    if text is not None:
        path.write_text(text)
    with pytest.raises(InputError, match=r"kubeconfig .*broken"):
        load_credentials(path)


def bind(wanted=lambda: True):
    pod = Identity("u", "p", "default", "7")
    return lambda client: binding.bind(client, pod, "n1", {"k": "v"}, wanted=wanted, on_doubt=print)


def pod(node="", uid="u", version="7"):
    metadata = {"uid": uid, "resourceVersion": version}
    return web.json_response({"metadata": metadata, "spec": {"nodeName": node}})


def test_a_bind_names_the_pods_version_and_is_not_sent_for_another(play):
    refusal, requests = play(bind(), failure(409), pod(version="8"))
    assert isinstance(refusal, binding.Outdated)
    sent = [json.loads(r.body)["metadata"] for r in requests if r.method == "POST"]
    assert [(each["uid"], each["resourceVersion"]) for each in sent] == [("u", "7")]


def test_a_write_to_the_pod_ends_the_doubt_and_an_unwanted_bind_is_not_sent_again(play):
    answers = iter([True, False])
    refusal, requests = play(bind(lambda: next(answers)), HANG_UP, pod(version="8"))
    assert isinstance(refusal, binding.Outdated)
    assert [r.method for r in requests] == ["POST", "GET"]


@pytest.mark.parametrize("lost", [lambda: HANG_UP, lambda: failure(504)], ids=["hang-up", "504"])
def test_a_bind_in_doubt_is_not_given_up_because_the_pod_reads_as_unbound(play, lost):
    refusal, requests = play(bind(), lost(), pod(), failure(403), pod(), failure(409), pod("n1"))
    assert refusal is None
    assert [r.method for r in requests] == ["POST", "GET"] * 3


def test_a_bind_in_doubt_is_given_up_once_it_can_no_longer_land(play, monkeypatch):
    monkeypatch.setattr(binding, "CALL_TIMEOUT", 0)
    refusal, _ = play(bind(), failure(504), pod())
    assert refusal.status == 504


def test_a_bind_no_longer_wanted_is_only_read_back(play):
    answers = iter([True, False])
    refusal, requests = play(bind(lambda: next(answers)), HANG_UP, pod(), pod("n1"))
    assert refusal is None
    assert [r.method for r in requests] == ["POST", "GET", "GET"]


def test_a_refused_bind_is_reported(play):
    refusal, _ = play(bind(), failure(403), pod())
    assert refusal.status == 403


def test_a_bind_of_a_recreated_pod_is_over(play):
    refusal, _ = play(bind(), failure(409), pod(uid="other"))
    assert refusal is None
