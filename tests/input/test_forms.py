"""Each form of docs/reference/limits.md, through the real commands, against the clean form."""

import functools
import json
import re

import msgspec
import pytest
import yaml
from click.testing import CliRunner

from isolcpuset.cli.main import cli
from isolcpuset.cli.node import daemon
from isolcpuset.errors import InputError
from isolcpuset.extender.settings import load_settings
from isolcpuset.manifests.config import load_config
from isolcpuset.webhook.config import load_groups
from tests.discovery.gpu.test_gpu_files import MATRIX, XML, machine
from tests.input import samples
from tests.input.parsers import parsers
from tests.placement.machines import pod_document
from tests.translators.nhd_example import EXAMPLE

CLEAN = {
    "request": samples.REQUEST,
    "nodes": samples.NODES,
    "pods": samples.PODS,
    "trace": samples.TRACE,
    "topology": samples.TOPOLOGY,
    "binder": samples.BINDER,
    "daemon": samples.DAEMON,
    "volcano": samples.VOLCANO,
    "pigeon": samples.PIGEON,
    "libconfig": EXAMPLE,
    "smi": MATRIX,
    "nccl": XML,
}
YAML = list(CLEAN)[:8]
ANNOTATIONS = "request", "libconfig"  # the API server keeps these in UTF-8


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """What the product makes of an input. Servers' settings are loaded, and nothing is served."""
    folder = tmp_path_factory.mktemp("forms")
    file, nodes, pods, root = (folder / name for name in ("file", "nodes", "pods", "root"))
    nodes.write_text(samples.NODES)
    pods.write_text(samples.PODS)
    machine(root)
    fill, _ = parsers(tmp_path_factory.mktemp("parsers"))["libconfig"]

    def run(*argv):
        result = CliRunner().invoke(cli, list(map(str, argv)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    def request():
        text = file.read_bytes().decode()
        file.write_text(json.dumps(pod_document("p", text, tolerations=[{"operator": "Exists"}])))
        [entry] = json.loads(run("simulate", "--nodes", nodes, "--pods", file, "--json"))[
            "placements"
        ]
        if "reason" in entry:
            raise InputError(entry["reason"])
        return entry

    def settings():
        """As far as the command goes before it looks at this machine's CPUs."""
        seen = []

        def stop(config):
            seen.append(config)
            raise SystemExit

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(daemon, "resolve", stop)
            run("daemon", "--dry-run", "--config", file)
        return msgspec.structs.replace(seen[0], host_group=seen[0].host_gid())

    readers = {
        "request": request,
        "nodes": lambda: run("simulate", "--nodes", file, "--pods", pods, "--json"),
        "pods": lambda: run("simulate", "--nodes", nodes, "--pods", file, "--json"),
        "trace": lambda: run("simulate", "--nodes", nodes, "--pods", pods, "--trace", file),
        "topology": lambda: run("labels", "--from", file),
        "binder": lambda: (run("simulate", "--config", file, "--json"), load_config(file)),
        "daemon": settings,
        "volcano": lambda: load_groups(file),
        "pigeon": lambda: load_settings(file, {}),
        "libconfig": lambda: fill(file.read_bytes().decode()),
        "smi": lambda: run("topology", "--root", root, "--nvidia-smi", file, "--json"),
        "nccl": lambda: run("topology", "--root", root, "--nccl-xml", file, "--json"),
    }

    @functools.cache
    def read(name, text, encoding="utf-8"):
        file.write_bytes(text.encode(encoding))
        return readers[name]()

    return read


def changed(name, old, new):
    assert old in CLEAN[name]
    return CLEAN[name].replace(old, new)


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_on_windows_with_comments_and_blank_lines(read, name, encoding):
    text = CLEAN[name].replace("\n", "\n\n")
    text += "<!-- é -->\n" if name == "nccl" else "# é\n"
    encoding = "utf-8-sig" if name in ANNOTATIONS and encoding == "utf-16" else encoding
    assert read(name, text.replace("\n", "\r\n"), encoding) == read(name, CLEAN[name])


def walk(value, change):
    """Labels, annotations and selectors are the user's own words, and stay as they are."""
    if isinstance(value, list):
        return [walk(item, change) for item in value]
    if not isinstance(value, dict):
        return change(value, False)
    own = re.compile(r"(?i)labels|annotations|selector$|requests|allocatable|tables")
    return {
        change(key, True): item if own.search(key) else walk(item, change)
        for key, item in value.items()
    }


def upper_keys(value, is_key):
    return value.upper() if is_key else value


def quoted(value, _):
    return {"True": "YES", "False": "off"}.get(str(value), str(value))


@pytest.mark.parametrize("name", YAML)
@pytest.mark.parametrize("change", [upper_keys, quoted])
@pytest.mark.parametrize("dump", [yaml.safe_dump, json.dumps])
def test_keys_in_capitals_and_quoted_values(read, name, change, dump):
    documents = [dump(walk(each, change)) for each in yaml.safe_load_all(CLEAN[name])]
    between = "\n" if dump is json.dumps else "---\n"
    assert read(name, between.join(documents)) == read(name, CLEAN[name])


@pytest.mark.parametrize("name", YAML)
def test_empty_documents_and_the_marks_of_joined_files(read, name):
    assert read(name, f"# first\n---\n---\n\ufeff{CLEAN[name]}---\n") == read(name, CLEAN[name])


RATES = ["15G", "15 Gbps", "15Gb/s", "15000M", "'15'", "15.0 gbit/s"]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        *[("request", "15G", rate) for rate in RATES],
        *[("topology", "gbps: 15", f"gbps: {rate}") for rate in RATES],
        *[("binder", "Gbps: 15", f"Gbps: {rate}") for rate in RATES],
        *[("request", "true", word) for word in ("yes", "True", "'on'")],
        *[("daemon", "true", word) for word in ("yes", "True", "tRUE", "Y", "1")],
        *[("daemon", "2-3,10", cpus) for cpus in ("2 - 3, 10", "2 3 10", "[2-3, 10]", "10,3,2,")],
        ("request", "pcie", "PCIe"),
        ("request", "cpus: 3", "cpus: 0x3"),
        ("daemon", "hostGroup: 0", "hostGroup: 0x0"),
        ("pods", "priority: 10", "priority: 0xa"),
        ("pods", "memory: 1Gi", "memory: 0x40000000"),
        ("pods", "- resources:", "- name: 1\n      resources:"),
        ("request", "spread-cores", "Spread_Cores"),
        ("request", "2Gi", "2 GiB"),
        ("request", "helpers:", "---\nhelpers:"),
        ("daemon", "hostReserve: 10", "host_reserve: 010"),
        ("daemon", "liftQuota", "---\nlift-quota"),
        ("topology", "1-2,10", "1 - 2, 10"),
        ("topology", "id: 10", "id: 010"),
        ("topology", '"0200"', "0200"),
        ("topology", "down", "DOWN"),
        ("topology", "2Mi", "2 MiB"),
        ("topology", "1a:00", "1A:00"),
        ("topology", "true", "'Yes'"),
        ("binder", "first-fit", "First_Fit"),
        ("binder", "debug", "DEBUG"),
        ("binder", '"1.10"', "1.10"),
        ("nodes", "kind: Node", "kind: node"),
        ("nodes", "NoSchedule", "noschedule"),
        ("nodes", "Ready", "READY"),
        *[("nodes", "'True'", word) for word in ("true", "yes", "'TRUE'")],
        ("pods", "kind: Pod", "kind: POD"),
        ("pods", "Deployment", "deployment"),
        ("pods", "Succeeded", "succeeded"),
        ("pods", "Exists", "EXISTS"),
        ("pods", "In,", "in,"),
        ("pods", "NoSchedule", "NOSCHEDULE"),
        ("pods", "ScheduleAnyway", "scheduleanyway"),
        ("pods", "replicas: 2", "replicas: ' 2'"),
        ("trace", "at: 10", "at: 1e1"),
        ("trace", "9.5", "9.50"),
        ("volcano", "Exists", "exists"),
        ("pigeon", "LOAD_BALANCE", "load_balance"),
        ("libconfig", "Hugepages_GB = 4;", "/* pages */ Hugepages_GB : 4 // of 1 GiB\n"),
    ],
)
def test_another_spelling(read, name, old, new):
    assert read(name, changed(name, old, new)) == read(name, CLEAN[name])


@pytest.mark.parametrize(
    ("name", "old", "plain", "other"),
    [
        ("topology", "V100", "'3090'", "3090"),
        ("pods", "priority: 10", "priority: -1", "priority: -01"),
    ],
)
def test_numbers_where_yaml_and_the_field_disagree(read, name, old, plain, other):
    assert read(name, changed(name, old, other)) == read(name, changed(name, old, plain))


def test_the_kind_of_a_list_in_any_case(read):
    [_, radio, *_] = yaml.safe_load_all(samples.PODS)
    listed = {"Kind": "PODLIST", "Items": [radio | {"kind": None}]}
    assert read("pods", json.dumps(listed)) == read("pods", json.dumps(radio))


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("request", "15G", "15GB", "rx: '15GB' is ambiguous: bytes or bits"),
        ("topology", "gbps: 15", "gbps: 15GB/s", "gbps: '15GB/s' is ambiguous"),
        ("binder", "Gbps: 15", "Gbps: 15 GB", "minNicGbps: '15 GB' is ambiguous"),
        ("request", "gpus: 1", "cpus: 1", "line 5: the key 'cpus' appears twice"),
        ("request", "gpus: 1", "CPUs: 1", "cpus is given twice"),
        ("daemon", "hostGroup", "isolated", "line 4: the key 'isolated' appears twice"),
        ("daemon", "hostGroup", "Isolated", "isolated is given twice"),
        ("daemon", "hostGroup", "---\nisolated", "2 documents, and the key 'isolated'"),
        ("daemon", "2-3,10", "0xf", "isolated: expected a CPU list"),
        ("daemon", "2-3,10", "2:3", "'2:3' is not a CPU"),
        ("daemon", "2-3,10", "2.3", "expected a CPU list"),
        ("daemon", "hostGroup: 0", "hostGroup: -1", "hostGroup: .* >= 0"),
        ("topology", "cpuModel", "Isolated", "isolated is given twice"),
        ("pods", "hostNetwork: true", "Priority: 1", "2, a Pod: spec.Priority: .* given twice"),
        ("nodes", "kind: Node", "kind: Node\nkind: Pod", "appears twice"),
        ("trace", "lasts: 10", "at: 10", "line 3: the key 'at' appears twice"),
        ("trace", "at: 10", "at: 1:30", "expected a number of seconds, found '1:30'"),
        ("volcano", "    key: namespace", "    value: a", "appears twice"),
        ("pigeon", "policyResourceIndex", "policyObjective", "line 2: policyObjective appears"),
        ("libconfig", "log_core = 0", "vlan = 1", "line 6: the setting 'vlan' appears twice"),
        ("nccl", 'numaid="1"', 'numaid="1" numaid="0"', "line 13: duplicate attribute"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(read, name, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(name, changed(name, old, new))
