"""The extender over HTTP, with no cluster."""

import asyncio
import json
import os
import random
import subprocess
import sys
from io import BytesIO

import pytest
from aiohttp.test_utils import TestClient, TestServer

from isolcpuset.errors import InputError
from isolcpuset.extender.amounts import NodeView
from isolcpuset.extender.scoring import Scorer
from isolcpuset.extender.server import MAX_BODY, PRIORITY_PATH, application
from isolcpuset.extender.settings import Settings, load_settings
from isolcpuset.extender.usage import Load, Offer, Usage
from isolcpuset.kube.watch import Changed, Deleted, Identity, Listed
from isolcpuset.placement.plugins.objectives import Objective
from tests.input import fuzz

A, C = {"cpu": "2", "memory": "24Gi"}, {"cpu": "16", "memory": "96Gi"}


def node(name, cpu=0, gib=0, offers=None, **annotations):
    used = {"requested-cpu": str(cpu * 1000), "requested-memory": str(gib << 30)} if cpu else {}
    allocatable = {"cpu": "32", "memory": "256Gi", "pods": "110"} | (offers or {})
    metadata = {"name": name, "annotations": used | annotations}
    return {"metadata": metadata, "status": {"allocatable": allocatable}}


NODES = [node("n1"), node("n2", 8, 32), node("n3", 16, 96), node("n4", 32, 128)]


def ask(uid="u", requests=A, nodes=NODES):
    spec = {"containers": [{"resources": {"requests": requests}}]}
    return {"Pod": {"metadata": {"uid": uid}, "spec": spec}, "Nodes": {"items": nodes}}


def post(bodies, objective=None, path=PRIORITY_PATH, usage=None):
    """One server's answers: the JSON, or the status of a refusal."""
    scorer = Scorer(objective or Objective("LOAD_BALANCE"), usage)

    async def call(client, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        async with client.post(path, data=BytesIO(data)) as response:
            return await response.json() if response.ok else response.status

    async def run():
        app = application(scorer, lambda: usage is None or usage.synced)
        async with TestClient(TestServer(app, host="127.0.0.1")) as client:
            return [await call(client, body) for body in bodies]

    return asyncio.run(run())


def scores(answer):
    return [each["Score"] for each in answer]


@pytest.mark.parametrize("case", [str, str.lower])
@pytest.mark.parametrize(
    ("name", "seen", "expected"),
    [
        ("A_BINPACK", [A, A, A], [10, 6, 1, 0]),
        ("A_BINPACK", [A, C, A], [1, 5, 10, 0]),
        ("LOAD_BALANCE", [A], [10, 5, 1, 0]),
        ("CONSOLIDATE", [A], [1, 6, 10, 0]),
    ],
)
def test_worked_examples(name, seen, expected, case):
    bodies = [{case(k): v for k, v in ask(f"u{n}", pod).items()} for n, pod in enumerate(seen)]
    answer = post(bodies, Objective(name))[-1]
    assert answer == [{"Host": f"n{n}", "Score": score} for n, score in enumerate(expected, 1)]


def test_a_retry_counts_only_once_its_uid_is_forgotten(monkeypatch):
    bodies = [ask("a"), ask("c", C), *[ask("a2"), ask("a")] * 300]
    assert scores(post(bodies, Objective("A_BINPACK"))[-1]) == [1, 5, 10, 0]
    monkeypatch.setattr("isolcpuset.placement.cache.demand.MAX_UIDS", 1)
    assert scores(post(bodies, Objective("A_BINPACK"))[-1]) == [10, 6, 1, 0]


@pytest.mark.parametrize(
    ("resource", "asked", "offered", "key", "used"),
    [
        ("nvidia.com/gpu", "2", "4", "requested-gpu", 3),
        ("ephemeral-storage", "2Gi", "4Gi", "requested-ephemeral-storage", 3 << 30),
    ],
)
def test_gpus_and_storage_count_if_weighed(resource, asked, offered, key, used):
    offers = {resource: offered}
    nodes = [node("free", offers=offers), node("full", offers=offers, **{key: str(used)})]
    body = ask(requests={resource: asked}, nodes=[*nodes, node("none")])
    assert scores(post([body], Objective("A_BINPACK", resources=5))[0]) == [10, 0, 0]
    assert scores(post([body], Objective("A_BINPACK"))[0]) == [10, 10, 10]


def test_bad_bodies_are_refused_and_the_server_goes_on():
    bad = [b"", b"{", b"[]", b"null", b'{"\xff": 1}', b'{"Pod":' + b"[" * 100_000, {}]
    bad += [{"Pod": {}}, ask() | {"Pod": 3}, ask(requests={"cpu": "lots"})]
    bad += [{"Pod": {}, "NodeNames": ["n1"]}]
    heavy = [node(f"n{n}", filler="x" * 14_000) for n in range(500)]
    odd = [*NODES, node("odd", **{"requested-cpu": "-1"})]
    good = [ask(nodes=[]), ask(nodes=heavy), ask(nodes=odd), ask(requests={"cpu": "9e99"})]
    *refused, empty, large, partly, huge = post([*bad, b" " * (MAX_BODY + 1), *good])
    assert refused == [400] * len(bad) + [413]
    assert (empty, scores(large), scores(huge)) == ([], [10] * 500, [0] * 4)
    assert scores(partly) == [10, 5, 1, 0, 0]


BAD_NODES = [
    lambda name: node(name, offers={"cpu": "lots"}),
    lambda name: node(name, **{"requested-memory": "1e3"}),
    lambda name: node(name, **{"requested-cpu": 7}),
    lambda name: node(name) | {"status": []},
    lambda name: node(name) | {"status": {"conditions": [1]}},
]


@pytest.mark.parametrize("seed", range(3))
def test_bad_nodes_and_pods_cost_the_good_ones_nothing(seed):
    rng, bodies, wanted = random.Random(seed), [], []
    mutants = fuzz.mutants(json.dumps(ask()), rng)
    for _ in range(30):
        bad = [rng.choice(BAD_NODES)(f"bad{n}") for n in range(rng.randrange(4))]
        nameless = rng.choices(fuzz.VALUES[:6] + fuzz.VALUES[-10:], k=rng.randrange(3))
        nodes = [*NODES, *bad, *nameless]
        rng.shuffle(nodes)
        bodies += next(mutants).encode(errors="surrogatepass"), ask(nodes=nodes)
        zeros = {each["metadata"]["name"]: 0 for each in bad}
        wanted.append({"n1": 10, "n2": 5, "n3": 1, "n4": 0} | zeros)
    answers = post(bodies)
    assert all(answer == 400 or isinstance(answer, list) for answer in answers[::2])
    assert [{each["Host"]: each["Score"] for each in answer} for answer in answers[1::2]] == wanted


def test_an_unexpected_failure_costs_one_node_or_one_call(monkeypatch):
    real = NodeView.capacity
    monkeypatch.setattr(
        NodeView, "capacity", lambda view: 1 / 0 if view.metadata.name == "n4" else real(view)
    )
    objective = Objective("LOAD_BALANCE")
    objective.history.observe = lambda uid, demand: uid + 1  # fails for a pod without a UID
    failed, answer = post([ask(uid=""), ask()], objective)
    assert (failed, scores(answer)) == (500, [10, 5, 1, 0])


def test_a_node_with_unreadable_victims_is_no_candidate():
    good = {"n1": {"Pods": [{"UID": "v"}], "NumPDBViolations": 0}}
    body = {"NodeNameToMetaVictims": {"bad": {"Pods": [7]}} | good}
    assert post([body], path="/scheduler/preemption") == [{"NodeNameToMetaVictims": good}]


def test_the_other_verbs_change_nothing():
    names = {"pod": {}, "nodes": None, "nodenames": ["n1"]}
    whole, brief = post([ask(), names], path="/scheduler/predicates/always_true")
    assert (whole["Nodes"], whole["NodeNames"]) == ({"items": NODES}, None)
    assert (brief["Nodes"], brief["NodeNames"]) == (None, ["n1"])
    victims = {"NodeNameToMetaVictims": {"n1": {"Pods": [{"UID": "v"}], "NumPDBViolations": 1}}}
    old = {"nodeNameToVictims": {"n1": {"pods": [ask("v")["Pod"]], "numPDBViolations": 1}}}
    assert post([victims, old, {}], path="/scheduler/preemption") == [victims, victims, 400]
    assert "does not bind" in post([{"PodName": "p"}], path="/scheduler/bind")[0]["Error"]


def test_names_are_scored_once_the_cluster_is_read():
    usage, body = Usage(), {"Pod": ask()["Pod"], "NodeNames": ["unknown", "n1"]}
    assert post([body], usage=usage) == [503]
    usage.apply_node(Listed([Offer("n1", (32_000, 256 << 30, 110, 0, 0), True, {})], []))
    usage.apply_pod(Listed([], []))
    assert scores(post([body], usage=usage)[0]) == [0, 10]


def test_usage_is_the_sum_over_pods_in_any_order_of_events():
    rng, usage, nodes, pods = random.Random(1), Usage(), {}, {}
    names = [f"n{n}" for n in range(9)]
    for _ in range(600):
        name, uid = rng.choice(names), str(rng.randrange(20))
        amounts = tuple(rng.choices(range(1, 9), k=5))
        apply, held, key, item = rng.choice(
            [
                (usage.apply_node, nodes, name, Offer(name, amounts, True, {})),
                (usage.apply_pod, pods, uid, Load(uid, name, amounts)),
            ]
        )
        held[key], update = item, Changed(item)
        if rng.random() < 0.4:
            del held[key]
            update = Deleted(Identity(uid=uid, name=name))
        apply(Listed(list(held.values()), []) if rng.random() < 0.2 else update)
        for name, row in zip(names, usage.rows(names).tolist(), strict=True):
            used = [sum(p.requests[r] for p in pods.values() if p.node == name) for r in range(5)]
            expected = [*used, *nodes[name].capacity] if name in nodes else [float("nan")] * 10
            assert row == pytest.approx(expected, nan_ok=True)


def test_the_environment_overrides_the_file(tmp_path):
    path = tmp_path / "pigeon.cfg"
    path.write_bytes(b"# ours\r\npolicyObjective = CONSOLIDATE\r\npolicyResourceIndex=1 # RAM\r\n")
    assert load_settings(path, {"HTTP_PORT": ""}) == Settings(objective="CONSOLIDATE", prime=1)
    environ = {"POLICY_OBJECTIVE": "LOAD_BALANCE", "NUM_RESOURCES": "4", "HTTP_PORT": "8888"}
    expected = Settings(objective="LOAD_BALANCE", prime=1, resources=4, port=8888)
    assert load_settings(path, environ) == expected
    for variable in (*environ, "LOG_LEVEL", "ANNOTATE_FREQ", "CLUSTER_CONF"):
        with pytest.raises(InputError, match=f"{variable}: '-1'"):
            load_settings(None, {variable: "-1"})


@pytest.mark.parametrize(
    ("line", "cause"),
    [("policyObjective = PACK", "'PACK'"), ("policy = 1", "unknown key"), ("pack", "no `=`")],
)
def test_a_bad_file_stops_the_start(tmp_path, line, cause):
    (tmp_path / "cfg").write_text(f"# ours\n{line}\n")
    argv = sys.executable, "-m", "isolcpuset", "extender", "--config", tmp_path / "cfg"
    environ = os.environ | {"HTTP_PORT": "0"}
    done = subprocess.run(argv, capture_output=True, text=True, timeout=60, env=environ)
    assert done.returncode == 2
    assert "line 2" in done.stderr
    assert cause in done.stderr
