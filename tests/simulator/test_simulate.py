import json
from html.parser import HTMLParser

import pytest
import yaml
from click.testing import CliRunner

from isolcpuset.cli.cluster.simulate import command
from isolcpuset.errors import InputError
from tests.placement.machines import node_document, pod_document

TWO_CORES = "groups: [{name: a, cpus: 2}]"


def run(*args):
    return CliRunner().invoke(command, args, catch_exceptions=False, env={"COLUMNS": "200"})


@pytest.fixture
def simulate(tmp_path):
    def simulate(pods, *args, nodes=None):
        (tmp_path / "nodes").write_text(json.dumps(node_document()) if nodes is None else nodes)
        (tmp_path / "pods").write_text(pods)
        return run("--nodes", str(tmp_path / "nodes"), "--pods", str(tmp_path / "pods"), *args)

    return simulate


def test_the_built_in_example_places_some_and_explains_the_rest():
    placements = json.loads(run("--json").stdout)["placements"]
    assert [entry["node"] for entry in placements] == ["gpu-1", "gpu-1", "edge-1", None, None, None]
    report = run().stdout
    for words in ("CPUs 2-8 (idle 34-40)", "did you mean cpus?", "3 placed, 3 pending."):
        assert words in report


@pytest.mark.parametrize(
    "dump",
    [
        yaml.safe_dump_all,
        json.dumps,
        lambda items: yaml.safe_dump({"kind": "List", "items": items}),
        lambda items: json.dumps({"kind": "PodList", "items": [i | {"kind": None} for i in items]}),
    ],
    ids=["documents", "array", "List", "PodList"],
)
def test_running_pods_hold_and_the_rest_go_by_priority(simulate, dump):
    held = '{"version": 1, "groups": [{"cpus": "0-1"}]}'
    pods = [
        pod_document("first", TWO_CORES),
        pod_document("urgent", TWO_CORES, priority=10),
        pod_document("done", TWO_CORES, phase="Failed", priority=20),
        pod_document("running", allocation=held, nodeName="n"),
    ]
    result = simulate(dump(pods), "--json")
    group = {"name": "a", "numa": [0], "cpus": "2-3", "idle": "6-7"}
    reason = "0/1 nodes are available: 1 Insufficient isolated CPUs."
    outlook = {
        "never": False,
        "outlook": "Not now: the fleet has the hardware, but not free for it.",
    }
    assert result.exit_code == 0
    assert json.loads(result.stdout)["placements"] == [
        {"pod": "default/urgent", "node": "n", "allocation": {"version": 1, "groups": [group]}},
        {"pod": "default/first", "node": None, "reason": reason, **outlook},
    ]


def test_a_copied_uid_does_not_double_book(simulate):
    pods = [pod_document(name, TWO_CORES, meta={"uid": "same"}) for name in "abc"]
    assert "2 placed, 1 pending." in simulate(json.dumps(pods)).stdout


def test_text_from_files_stays_text(simulate):
    result = simulate(json.dumps(pod_document("[red]x[/blue]:smile:\x1b[2J")))
    assert r"[red]x[/blue]:smile:\x1b[2J" in result.stdout


def test_what_is_not_used_is_reported(simulate):
    objects = [{"kind": "Service"}, pod_document(allocation="{", nodeName="n")]
    result = simulate(json.dumps(objects), "--json")
    assert "skipped 1 of kind Service" in result.stderr
    assert "running pod default/p: invalid isolcpuset.io/allocation" in result.stderr
    assert json.loads(result.stdout)["placements"] == []


def test_a_node_written_without_a_status_is_told_what_it_lacks(simulate):
    result = simulate("", nodes=json.dumps(node_document() | {"status": None}))
    assert "status.allocatable" in result.stderr
    assert "status.conditions" in result.stderr


@pytest.mark.parametrize(
    ("pods", "nodes", "words"),
    [
        ("", "", "holds no Node"),
        (json.dumps(node_document()), None, "holds nodes and no Pod"),
        ("just words", None, "pods: object 1 is not a Kubernetes object"),
        ("kind: Pod", None, "metadata.name is missing"),
        ("{kind: Pod, spec: {priority: high}}", None, "spec.priority"),
        (json.dumps([pod_document()] * 2), None, "'default/p' appears 2 times"),
    ],
    ids=["empty", "swapped", "prose", "nameless", "mistyped", "repeated"],
)
def test_a_bad_file_is_refused(simulate, pods, nodes, words):
    with pytest.raises(InputError, match=words):
        simulate(pods, nodes=nodes)


def test_one_file_alone_is_refused():
    with pytest.raises(InputError, match="go together"):
        run("--pods", "pods.yaml")


def test_lost_hardware_is_reported(simulate):
    held = '{"version": 1, "groups": [{"gpus": [{"index": 7}]}]}'
    result = simulate(json.dumps(pod_document(allocation=held, nodeName="n")))
    assert "default/p holds what n no longer has" in result.stderr


def test_a_later_file_scales_a_workload(simulate, tmp_path):
    def web(replicas):
        spec = {"replicas": replicas}
        return json.dumps({"kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})

    (tmp_path / "more").write_text(web(3))
    assert "3 placed" in simulate(web(1), "--pods", str(tmp_path / "more")).stdout


def test_the_flag_overrides_the_configured_ranking(tmp_path):
    (tmp_path / "config").write_text("ranking: first-fit")
    (tmp_path / "trace").write_text("{version: 1, arrivals: [{at: 0, pod: router}]}")

    def rankings(*args):
        files = [f"--{name}={tmp_path / name}" for name in ("config", "trace")]
        return [r["ranking"] for r in json.loads(run(*files, "--json", *args).stdout)["rankings"]]

    assert rankings() == ["first-fit"]
    assert rankings("--ranking", "a_binpack", "--ranking", "HOLES") == ["A_BINPACK", "holes"]
    assert len(set(rankings("--ranking", "All"))) == 7
    assert "0 (0.0%)" in run("--trace", str(tmp_path / "trace")).stdout


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("--ranking all", "need --trace"),
        ("--html a --trace b", "not a trace"),
        ("--html a --nodes a --pods a", "would overwrite"),
        ("--html missing/page.html", "cannot write"),
    ],
)
def test_bad_flags_are_refused(args, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=words):
        run(*args.split())


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.titles, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.titles += [value for name, value in attrs if name == "title"]

    def handle_data(self, data):
        self.text += data


def test_the_page_draws_holders_links_and_reasons(tmp_path):
    run("--html", str(tmp_path / "page"))
    page = Page(tmp_path / "page")
    assert "CPUs 2-9,34-41: default/demodulator" in page.titles  # with its helpers
    assert sum(title.startswith("default/demodulator; V100") for title in page.titles) == 3
    for words in ("↑ 15/126", "↓ 50/126", "rx 80/100", "did you mean cpus?"):
        assert words in page.text


def test_names_stay_text_on_a_page_of_many_nodes(simulate, tmp_path):
    name = '"><script>x</script>'
    nodes = json.dumps([node_document(f"{name}{number}") for number in range(60)])
    pods = [pod_document(name, TWO_CORES), pod_document(name + "2", f"{{'{name}': 1}}")]
    simulate(json.dumps(pods), "--html", str(tmp_path / "page"), nodes=nodes)
    page = Page(tmp_path / "page")
    assert page.tags.isdisjoint({"script", "link", "img"})
    assert f"CPUs 0-1,4-5: default/{name}" in page.titles
    assert page.titles.count("CPUs 0-7: free") == 59
