"""Input past each limit of docs/reference/limits.md, through the real command, under caps."""

import gzip
import json
import tarfile

import pytest

from isolcpuset.topology import document, labels
from tests.discovery.gpu.test_gpu_files import XML, machine
from tests.input import samples
from tests.input.capped import capped
from tests.input.parsers import resealed
from tests.placement.machines import node_document, pod_document

ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 12)
)
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 60)
)
LONG_ALIAS = f"a: &a {'x' * 400_000}\nb: [{'*a, ' * 100_000}]"
ENTITIES = "".join(f'<!ENTITY a{n} "{f"&a{n - 1};" * 10}">' for n in range(1, 12))
MIB = 1 << 20

# FILE is the input, beside a good NODES, PODS and ROOT.
PODS = "simulate --nodes NODES --pods FILE"
TRACE = "simulate --nodes NODES --pods PODS --trace FILE"
BINDER = "simulate --config FILE"
DAEMON = "daemon --dry-run --config FILE"
TOPOLOGY = "labels --from FILE"
SMI = "topology --root ROOT --nvidia-smi FILE"
NCCL = "topology --root ROOT --nccl-xml FILE"
PIGEON = "extender --listen 127.0.0.1:0 --config FILE"
VOLCANO = "webhook --listen 127.0.0.1:0 --tls-cert FILE --tls-key FILE --config FILE"


@pytest.fixture
def run(tmp_path):
    def run(command, content):
        paths = {name: tmp_path / name for name in ("NODES", "PODS", "ROOT", "FILE")}
        paths["NODES"].write_text(samples.NODES)
        paths["PODS"].write_text(samples.PODS)
        machine(paths["ROOT"])
        if callable(content):
            content(paths["FILE"])
        else:
            paths["FILE"].write_text(content)
        argv = [paths.get(word, word) for word in command.split()]
        # Room for the largest file that is allowed, and for the program.
        return capped("isolcpuset", *argv, mebibytes=1024, seconds=10)

    return run


def endless(path):
    path.symlink_to("/dev/zero")


def sparse(path):
    with path.open("wb") as file:
        file.truncate(4 << 30)


def archive_of(size):
    """Only the header: the size that it declares is refused before anything is inflated."""
    member = tarfile.TarInfo("sys/large")
    member.size = size
    return lambda path: path.write_bytes(gzip.compress(member.tobuf() + bytes(MIB)))


def case(name, command, content, words, *, full=False):
    marks = [pytest.mark.full] if full else []
    return pytest.param(command, content, words, id=f"{command.split()[0]}, {name}", marks=marks)


@pytest.mark.parametrize(
    ("command", "content", "words"),
    [
        case("endless pods", PODS, endless, "larger than 512 MiB"),
        case("huge trace", TRACE, sparse, "larger than 512 MiB", full=True),
        case("endless config", BINDER, endless, "larger than 1 MiB", full=True),
        case("endless", DAEMON, endless, "larger than 1 MiB"),
        case("endless", TOPOLOGY, endless, "larger than 16 MiB"),
        case("huge", TOPOLOGY, sparse, "larger than 16 MiB"),
        case("endless matrix", SMI, endless, "larger than 1 MiB"),
        case("endless XML", NCCL, endless, "larger than 1 MiB", full=True),
        case("endless", PIGEON, endless, "larger than 1 MiB", full=True),
        case("endless", VOLCANO, endless, "larger than 1 MiB", full=True),
        case("deep JSON", PODS, "[" * MIB, "deeper than 64"),
        case("deep JSON", TOPOLOGY, '{"a":' * 65 + "1" + "}" * 65, "deeper than 64"),
        case("deep YAML", TOPOLOGY, "- " * MIB, "deeper than 64"),
        case("deep YAML", DAEMON, "a: " + "{a: " * 100_000, "deeper than 64", full=True),
        case("deep XML", NCCL, "<a>" * 100_000, "deeper than 16"),
        case("aliases", PODS, ALIASES, "over 1000000 values"),
        case("aliases", VOLCANO, ALIASES, "over 1000000 values", full=True),
        case("merges", DAEMON, MERGES, "over 1000000 values"),
        case("aliases of a long text", TOPOLOGY, LONG_ALIAS, "over 1000000 values"),
        case("large YAML", TOPOLOGY, f"cpus: [{'0,' * 7 * MIB}]", "over 200000 keys and values"),
        case("entities", NCCL, f"<!DOCTYPE a [{ENTITIES}]><a>&a11;</a>", "entity is not allowed"),
        case("CPU id", DAEMON, "isolated: 0-999999999", "0 to 8191"),
        case("CPU id", "daemon --dry-run --isolated 8192", "", "0 to 8191", full=True),
        case("strides", DAEMON, f"isolated: {'0-8191:1/2,' * 90_000}8192", "0 to 8191"),
        case("CPU id", TOPOLOGY, samples.TOPOLOGY.replace("id: 10", f"id: {2**62}"), "0 to 8191"),
        case("wide mask", NCCL, XML.replace('"0f"', f'"{"f" * 900_000}"'), "invalid affinity"),
        case("base 60", DAEMON, f"hostReserve: {'1:' * 500_000}1", "not a CPU", full=True),
        case("count", BINDER, "resources: 99999999999999999999", "from 1 to 5", full=True),
        case(
            "replicas",
            PODS,
            "{kind: Deployment, metadata: {name: a}, spec: {replicas: 2000000000}}",
            "over 150000",
            full=True,
        ),
        case("archive", "topology --root FILE", archive_of(7 << 30), "1073741824 bytes"),
    ],
)
def test_a_file_past_a_limit_is_refused(run, command, content, words):
    done = run(command, content)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr[-2000:]
    assert words in done.stderr
    assert len(done.stderr) < 1000


def test_an_annotation_or_label_past_a_limit_costs_only_its_own_pod_or_node(run):
    requests = {
        "the limit is 64KiB": "#" * MIB,
        "deeper than 64": "- " * 30_000,
        "over 20000 values": ALIASES,
        "over 5000 keys and values": f"groups: [{'a,' * 32_000}]",
        "'!!set' is not plain data": samples.HUGE_SET,
        "'!!pairs' is not plain data": samples.PAIRS_OF_ALIASES,
        "from 0 to 8192": "groups: [{cpus: 999999999}]",
        "the limit is 64": f"groups: [{'{cpus: 1}, ' * 65}]",
        "the limit is 256": f"groups: [{{nics: [{'{}, ' * 257}]}}]",
    }
    bomb = resealed(labels.encode(document.parse(samples.TOPOLOGY)), " " * (64 * MIB))
    objects = [
        node_document("good"),
        node_document("bad") | {"metadata": {"name": "bad", "labels": bomb}},
        *(pod_document(f"p{n}", text) for n, text in enumerate(requests.values())),
        pod_document("fits", "groups: [{cpus: 1}]"),
    ]
    done = run("simulate --nodes FILE --pods FILE --json", json.dumps(objects))
    assert done.returncode == 0, done.stderr
    assert "expands to more than 1048576 bytes" in done.stderr
    *refused, placed = json.loads(done.stdout)["placements"]
    assert placed["node"] == "good"
    for words, entry in zip(requests, refused, strict=True):
        assert words in entry["reason"]
