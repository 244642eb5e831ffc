"""The questions of docs/tasks/fleet.md, and what-ifs that build on one another."""

import json
import random
import shutil

import pytest
from click.testing import CliRunner

from isolcpuset.cli.main import cli
from isolcpuset.errors import InputError
from isolcpuset.topology import labels
from isolcpuset.topology.servers import EXAMPLES, topology_from
from rig import CHECKOUT
from tests.examples.manual import blocks, commands
from tests.kube.sandbox import MACHINE
from tests.placement import storage
from tests.placement.machines import gpu, machine, nic, node_document, pod_document

SCREEN = 30
WHOLE = "groups: [{gpus: 8, align: none}]"


def run(*args, status=0):
    result = CliRunner().invoke(cli, [*map(str, args)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def facts(*args, **options):
    return json.loads(run(*args, "--json", **options).stdout)


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, *documents):
        (tmp_path / name).write_text(json.dumps(documents))
        return name

    return write


def servers(count):
    return [node_document(f"n{number}", MACHINE) for number in range(count)]


def deployment(name, replicas, request, **spec):
    meta = {"labels": {"app": name}, "annotations": {"isolcpuset.io/request": request}}
    own = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}}
    own["template"] = {"metadata": meta, "spec": {"schedulerName": "isolcpuset", **spec}}
    return {"kind": "Deployment", "metadata": {"name": name}, "spec": own}


@pytest.fixture
def state(write):
    def state(nodes, *objects):
        files = "--nodes", write("nodes", *nodes), "--pods", write("pods", *objects)
        run("simulate", *files, "--output", "state")
        return "--nodes", "state", "--pods", "state"

    return state


def test_each_answer_of_the_manual_is_what_one_command_prints_on_one_screen(write, tmp_path):
    shutil.copytree(CHECKOUT / "examples/fleet", tmp_path / "examples/fleet")
    page, answered = (CHECKOUT / "docs/tasks/fleet.md").read_text(), 0
    for block in blocks(page, "console"):
        printed = ""
        for command in commands(f"```console\n{block}```"):
            text = run(*command.argv[1:]).stdout
            if command.output:
                (tmp_path / command.output).write_text(text)
            else:
                printed += text
                answered += 1
                assert len(text.splitlines()) <= SCREEN
        for line in block.splitlines():
            assert line.startswith("$ ") or line.removesuffix("...") in printed
    assert answered >= 7


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_planned_node_has_its_own_identities(example):
    made = json.loads(run("nodes", "--from", example, "--count", 3, "--name", "a-").stdout)["items"]
    assert [node["metadata"]["name"] for node in made] == ["a-1", "a-2", "a-3"]
    found = [labels.decode(node["metadata"]["labels"]) for node in made]
    own = [id for t in found for id in (*(g.uuid for g in t.gpus), *(n.mac for n in t.nics))]
    assert len(set(own) - {None}) == len(own) > 0
    assert labels.decode_shape(made[0]["metadata"]["labels"]) == topology_from(example)
    assert topology_from(example).cpu_model in run("topology", "--from", example).stdout


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("nodes --from hgx", "name an example: hgx-h100"),
        ("nodes --from hgx-h100 --name GPU", "lower-case"),
        ("nodes --from hgx-h100 --label rack", "write it as example.com/rack=r1"),
        ("nodes --from hgx-h100 --allocatable memory=lots", "memory"),
        ("simulate --nodes nodes --drain n00", "did you mean n0"),
        ("simulate --nodes nodes --pods pods --output pods", "would overwrite"),
        ("simulate --nodes nodes --output missing/state", "cannot write"),
        ("simulate --nodes nodes --fit pods", "2 pods or workloads"),
        ("fleet node/n7 --nodes nodes", "did you mean n"),
        ("defrag --for a --nodes nodes --apply", "not files"),
    ],
)
def test_bad_input(write, args, words):
    write("nodes", *servers(2))
    write("pods", pod_document("a", WHOLE), pod_document("b", WHOLE))
    with pytest.raises(InputError) as caught:
        run(*args.split())
    assert words in str(caught.value)


def test_a_later_node_replaces_an_earlier_and_the_rest_add_up(write):
    later = node_document("n1", MACHINE, unschedulable=True), node_document("n2", MACHINE)
    found = facts("fleet", "--nodes", write("a", *servers(2)), "--nodes", write("b", *later))
    assert found["totals"]["gpus"] == {"free": 16, "used": 0, "unavailable": 8, "total": 24}
    assert found["fragmentation"]["wholeServersFree"]["withGpus"] == 2


@pytest.mark.parametrize("seed", range(6))
def test_the_output_gives_the_same_picture_to_all_three(write, state, seed):
    rng = random.Random(seed)

    def some(names, priority):
        sizes = (f"gpus: {rng.choice([1, 2, 4])}, cpus: {rng.randint(0, 3)}" for _ in names)
        return [
            deployment(name, rng.randint(1, 4), f"groups: [{{{size}}}]", priority=priority)
            for name, size in zip(names, sizes, strict=True)
        ]

    files = *state(servers(3), *some("abcd", 0)), "--pods", write("urgent", *some("xy", 9))
    first = facts("simulate", *files, "--drain", "n0", "--preempt", "--output", "after")
    again = facts("simulate", "--nodes", "after", "--pods", "after", "--preempt")
    pending = {each["pod"] for each in first["placements"] if not each["node"]}
    assert {(p["pod"], p["node"]) for p in again["placements"]} == {(p, None) for p in pending}
    assert (again["summary"]["free"], again["evicted"]) == (first["summary"]["free"], [])
    totals = facts("fleet", "--nodes", "after")["totals"]
    assert {key: each["free"] for key, each in totals.items()} == first["summary"]["free"]
    for each in first["placements"]:
        told = facts("explain", each["pod"], "--nodes", "after")
        assert (told["node"], told.get("allocation")) == (each["node"], each.get("allocation"))


def test_the_output_keeps_a_volume_for_its_claim(write, state):
    node = node_document("n", MACHINE, extra_labels={storage.HOST: "n"})
    disks = storage.storage_class("local"), storage.volume("v", "local", on="n")
    claims = [storage.claim(name, "local") for name in "ab"]
    files = state([node], *disks, *claims, pod_document("a", volumes=storage.using("a")))
    more = write("more", pod_document("b", volumes=storage.using("b")))
    [entry] = facts("simulate", *files, "--pods", more, "--strict", status=1)["placements"]
    assert "available persistent volumes" in entry["reason"]


@pytest.mark.parametrize(
    ("replicas", "gpus", "placed", "used"),
    [(4, 2, 0, 8), (6, 2, 2, 12), (1, 2, 0, 2), (4, 4, 4, 16)],
)
def test_a_later_copy_of_a_workload_is_rolled_out(write, state, replicas, gpus, placed, used):
    files = state(servers(2), deployment("web", 4, "groups: [{gpus: 2}]"))
    later = write("later", deployment("web", replicas, f"groups: [{{gpus: {gpus}}}]"))
    summary = facts("simulate", *files, "--pods", later, "--strict")["summary"]
    assert (summary["placed"], summary["free"]["gpus"]) == (placed, 16 - used)


def test_a_drain_places_again_only_what_a_controller_replaces(state):
    daemon = {"ownerReferences": [{"kind": "DaemonSet", "name": "d", "controller": True}]}
    one = "groups: [{gpus: 1}]"
    pods = pod_document("bare", one), pod_document("daemon", one, meta=daemon)
    files = state(servers(2), *pods, deployment("web", 1, one))
    result = run("simulate", *files, "--drain", "node/n0", "--json")
    [moved] = json.loads(result.stdout)["placements"]
    assert (moved["pod"], moved["from"], moved["node"]) == ("default/web-new-1", "n0", "n1")
    assert result.stderr == "warning: default/bare stays on n0: no controller would replace it\n"


def test_advice_and_evictions_are_the_binders(write, state):
    trainers = [pod_document(f"t{n}", WHOLE, priority=p) for n, p in enumerate([0, 0, 5, 0])]
    trainers[3]["metadata"]["labels"] = {"guarded": "yes"}
    budget = {"kind": "PodDisruptionBudget", "metadata": {"name": "b"}}
    budget["spec"] = {"selector": {"matchLabels": {"guarded": "yes"}}, "minAvailable": "100%"}
    sizes = [WHOLE, "groups: [{gpus: 4}]", "groups: [{gpus: 4}]", WHOLE]
    urgent = [
        pod_document(f"u{n}", size, priority=5, schedulerName="isolcpuset")
        for n, size in enumerate(sizes)
    ]
    files = *state(servers(4), *trainers, budget), "--pods", write("urgent", *urgent)
    advice = [each.get("evict") for each in facts("simulate", *files)["placements"]]
    assert [each and each["pods"] for each in advice] == [["default/t0"], ["default/t1"], [], None]
    assert advice[2]["after"] == ["default/t1"]
    assert facts("explain", "pod/u1", *files)["eviction"]["victims"][0]["pod"] == "default/t1"
    made = facts("simulate", *files, "--preempt")
    assert made["evicted"] == ["default/t0", "default/t1"]
    nodes = [each["node"] for each in made["placements"]]
    assert nodes == [each and each["node"] for each in advice]


def test_how_many_more_pods_or_gangs_fit(write, state):
    files = state(servers(5), pod_document("a", "groups: [{gpus: 1}]"))
    member = pod_document("m", WHOLE)
    member["metadata"]["annotations"]["isolcpuset.io/gang"] = "{name: g, size: 3}"
    for unit, fits in ((deployment("d", 50, "groups: [{gpus: 3}]"), 10), (member, 1)):
        assert facts("simulate", *files, "--fit", write("unit", unit))["fits"] == fits


LINKED = machine(
    (4, 4),
    gpus=[gpu(numa, model="A100") for numa in (0, 0, 1, 1)],
    nics=[nic(0, 0, vfs=1), nic(0, 0, vfs=1)],
    uplinks={(0, 0): {"gbps": 126}},
)


@pytest.mark.parametrize(
    ("groups", "spec", "because", "remedy"),
    [
        ("{gpus: 4}", {}, "NUMA 0 has 2 of 4 GPUs", "`align: none`"),
        ("{gpus: 6}", {}, "2 of 6 GPUs", "`align: none` and `gpus: 4`"),
        ("{cpus: 8}", {}, "4 of 8 cores", "`align: none`"),
        ("{gpus: 1}], gpuModel: H100, x: [", {}, "models are: A100", "`gpuModel: A100`"),
        ("{nics: [{rx: 95G}]}", {}, "90 of 95 Gb/s in", "at most 90G each way on a NIC"),
        ("{nics: [{rx: 80G}], count: 2}", {}, "PCIe link", "at most 63G each way on a NIC"),
        (
            "{nics: [{rx: 80G}], count: 2}",
            {},
            "126 of 160 Gb/s up",
            "at most 63G each way on a NIC",
        ),
        ("{gpus: 3, count: 8}", {}, "2 of 3 GPUs for each of 8 groups.", None),
        ("{gpus: 1}", {"tolerations": []}, "the taint gpu", "a toleration for gpu"),
        ("{gpus: 1}", {"nodeSelector": {"pool": "a10"}}, "the nearest: a100", None),
    ],
)
def test_never_on_this_fleet(write, groups, spec, because, remedy):
    taints = [{"key": "gpu"}, {"key": "node.kubernetes.io/unschedulable"}]
    nodes = [
        node_document("gpu", LINKED, extra_labels={"pool": "a100"}, taints=taints),
        node_document("cpu", machine((2,))),
    ]
    request = f"{{groups: [{groups}]}}".replace(", x: []", "")
    pod = pod_document("p", request, **{"tolerations": [{"key": "gpu"}], **spec})
    told = facts("explain", "p", "--nodes", write("nodes", *nodes), "--pods", write("pods", pod))
    assert told["never"]
    assert because in told["outlook"]
    assert remedy in (None, told["remedy"])
    assert "cpu" not in [miss["node"] for miss in told["nearest"]] or "cpus" in groups


def test_a_closed_or_full_node_is_not_never_and_a_gang_may_be(write):
    def members(name, size):
        pods = [pod_document(f"{name}{n}", WHOLE, schedulerName="isolcpuset") for n in range(size)]
        for pod in pods:
            pod["metadata"]["annotations"]["isolcpuset.io/gang"] = f"{{name: {name}, size: {size}}}"
        return pods

    closed = node_document("n", MACHINE, ready="False", unschedulable=True)
    files = "--nodes", write("nodes", closed), "--pods", write("pods", pod_document("p", WHOLE))
    assert facts("explain", "p", *files)["never"] is False
    files = "--nodes", write("nodes", *servers(2)), "--pods", write("pods", *members("g", 3))
    assert facts("explain", "g0", *files)["remedy"] == "a size of 2"


def test_a_reservation_needs_no_partition_table_and_says_when_it_holds_nothing(write, tmp_path):
    wanted = [
        {"name": "big", "size": 8, "count": 1, "namespaces": ["research"]},
        {"name": "huge", "size": 16, "count": 1, "namespaces": ["research"]},
        {"name": "typo", "size": 1, "count": 1, "namespaces": ["a"], "nodeSelector": {"p": "gpus"}},
    ]
    (tmp_path / "config").write_text(json.dumps({"reservations": wanted}))
    nodes = [node_document(name, MACHINE, extra_labels={"p": "gpu"}) for name in "ab"]
    files = "--nodes", write("nodes", *nodes), "--config", "config"
    pods = write("pods", deployment("small", 16, "groups: [{gpus: 1}]"))
    assert facts("simulate", *files, "--pods", pods)["summary"]["placed"] == 8
    result = run("fleet", *files)
    assert "Reservation big: holds 1 of 1 partition of 8 GPUs, on a." in result.stdout
    assert "huge holds nothing, as none of its nodes has a partition of 16" in result.stderr
    assert "no node has the label p=gpus; did you mean p=gpu?" in result.stderr


def test_who_holds_what_by_a_label(state):
    files = state(servers(1), deployment("a", 3, "groups: [{gpus: 2, cpus: 1}]"))
    assert facts("fleet", *files, "--by", "app")["by"] == {"a": {"cpus": 3, "gpus": 6}}
    assert facts("explain", "deploy/a", *files)["pod"] == "default/a-new-1"
