import base64
import hashlib
import json
import re
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from isolcpuset.errors import InputError
from isolcpuset.topology import columns
from isolcpuset.topology.labels import PREFIX, SEAL, decode, decode_shape, encode, reuse
from isolcpuset.topology.model import Cpu, Gpu, Topology
from isolcpuset.topology.summary import summarize
from tests.release import V1
from tests.topology.machines import giant, topologies

LABEL = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
ONE_CPU = {"version": 1, "cpus": [{"id": 0, "core": 0}]}
STORED = json.loads((V1 / "labels.json").read_text())
GIANT = json.loads((V1 / "giant-labels.json").read_text())


def sealed(column, ids=b"{}"):
    """Labels made as docs/reference/formats.md says, by another encoder."""
    shape = json.dumps({"summary": {}, "topology": column}).encode()
    labels, seal = {}, "v1"
    for record, data in (("shape", shape), ("ids", ids)):
        text = base64.urlsafe_b64encode(zlib.compress(data)[2:-4]).decode().rstrip("=")
        values = [f"x{part}x" for part in re.findall(".{1,61}", text)]
        labels |= {f"{PREFIX}{record}.{n}": value for n, value in enumerate(values)}
        seal += f".{len(values)}.{hashlib.sha256(''.join(values).encode()).hexdigest()[:24]}"
    return labels | {SEAL: seal}


@given(topologies())
def test_labels_are_valid_and_decode_to_the_same_topology(topology):
    labels = encode(topology)
    for key, value in labels.items():
        assert key.startswith(PREFIX)
        assert LABEL.fullmatch(key.removeprefix(PREFIX))
        assert LABEL.fullmatch(value)
    assert decode(labels | {"kubernetes.io/os": "linux", f"{PREFIX}shape.999": "x"}) == topology


@given(topologies(), st.data())
def test_any_missing_or_altered_label_is_noticed(topology, data):
    labels = encode(topology)
    for key, value in labels.items():
        with pytest.raises(InputError, match=f"{re.escape(key)} is missing"):
            decode({other: labels[other] for other in labels if other != key})
        at = data.draw(st.integers(0, len(value) - 1))
        with pytest.raises(InputError):
            decode(labels | {key: value[:at] + "01"[value[at] == "0"] + value[at + 1 :]})


def inflated(labels):
    """The readable tier and the records' JSON, read as docs/reference/formats.md says."""
    found = {key: value for key, value in labels.items() if not re.search(r"\.\d+$|/seal", key)}
    for record, count in zip(("shape", "ids"), labels[SEAL].split(".")[1::2], strict=True):
        text = "".join(labels[f"{PREFIX}{record}.{n}"][1:-1] for n in range(int(count)))
        found[record] = zlib.decompress(base64.urlsafe_b64decode(text + "=="), -zlib.MAX_WBITS)
    return found


@pytest.fixture
def without_later_facts(monkeypatch):
    """The readable tier has gained `handover` since, and the shape's record repeats that tier."""

    def as_released(topology):
        return {name: fact for name, fact in summarize(topology).items() if name != "handover"}

    monkeypatch.setattr("isolcpuset.topology.labels.summarize", as_released)


@pytest.mark.usefixtures("without_later_facts")
@pytest.mark.parametrize("stored", [STORED["labels"], GIANT], ids=["small", "giant"])
def test_the_records_of_version_1_are_written_byte_for_byte_and_their_labels_reused(stored):
    fresh = encode(decode(stored))
    assert inflated(fresh) == inflated(stored)
    assert fresh != stored
    assert reuse(stored, fresh) == stored


@pytest.mark.usefixtures("without_later_facts")
def test_only_a_record_that_is_whole_and_unchanged_is_reused():
    fresh = encode(giant(2))  # other UUIDs and MACs
    mixed = reuse(GIANT, fresh)
    assert decode(mixed) == giant(2)
    assert mixed[f"{PREFIX}shape.0"] == GIANT[f"{PREFIX}shape.0"] != fresh[f"{PREFIX}shape.0"]
    for published in ({}, GIANT | {f"{PREFIX}shape.1": "x"}, STORED["labels"], sealed(["?"])):
        assert reuse(published, fresh) == fresh
    assert reuse(GIANT, {}) == {}


@pytest.mark.parametrize("handover", ["true", "no-cdi", "false", None])
def test_what_a_node_can_hand_over_is_readable_and_in_the_record(handover):
    labels = encode(Topology((Cpu(0, 0),), handover=handover))
    assert (labels[f"{PREFIX}handover"], decode(labels).handover) == (
        handover or "unknown",
        handover,
    )


def test_the_largest_machine_fits_in_16_kib():
    labels = encode(giant())
    assert len(json.dumps(labels)) <= 16 << 10
    assert decode(labels) == giant()


def test_nodes_of_the_same_hardware_share_a_shape():
    first, second = encode(giant(1)), encode(giant(2))
    assert decode_shape(first) is decode_shape(second)
    assert decode(first).gpus != decode(second).gpus
    assert decode_shape(encode(replace(giant(1), hugepages=()))) != decode_shape(first)


@pytest.mark.parametrize(
    ("model", "label"), [("TITAN X (Pascal)", "TITAN-X-Pascal"), ("Radeon 5/7 ", "Radeon-5-7")]
)
def test_a_model_is_readable_as_a_label_and_exact_in_the_record(model, label):
    labels = encode(Topology((Cpu(0, 0),), gpus=(Gpu(0, model=model),)))
    assert labels[f"{PREFIX}gpu-model"] == label
    assert decode(labels).gpus[0].model == model


def test_fields_of_a_later_release_are_ignored():
    labels = sealed(columns.pack([ONE_CPU | {"cxl": [{"gib": 1}]}]), b'{"guids":["a"]}')
    assert decode(labels) == Topology((Cpu(0, 0),))


def test_a_later_version_asks_for_an_upgrade():
    with pytest.raises(InputError, match=r"version 2.*upgrade"):
        decode({SEAL: "v2.whatever"})


@pytest.mark.parametrize(
    ("column", "ids", "cause"),
    [
        (["v", [" " * (32 << 20)]], b"{}", "expands to more than"),
        (["n", [1 << 70]], b"{}", "shape"),
        (["?"], b"{}", "unknown kind"),
        (["v", [{"version": 1, "cpus": []}]], b"{}", "cpus: the list is empty"),
        (["v", [ONE_CPU]], b'{"uuids":["one too many"]}', "ids"),
        (["v", [ONE_CPU]], b"\xff", "ids"),
    ],
)
def test_sealed_nonsense_is_refused(column, ids, cause):
    with pytest.raises(InputError, match=cause):
        decode(sealed(column, ids))


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.just(0.5) | st.sampled_from("naltv"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("k"), inner),
)


@given(st.sampled_from("naltv"), st.lists(json_values, min_size=1, max_size=2))
def test_a_random_column_is_an_input_error(kind, rest):
    with pytest.raises(InputError):
        decode(sealed([kind, *rest]))
