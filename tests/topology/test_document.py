import json

import pytest
from hypothesis import given

from isolcpuset.errors import InputError
from isolcpuset.topology.document import from_document, load, parse, to_document
from isolcpuset.topology.model import Cpu, Nic, Topology
from tests.topology.machines import topologies

CPU = {"id": 0, "core": 0}
NIC = {"name": "ens1f0", "address": "0000:1b:00.0", "gbps": 100, "vfs": ["0000:1b:00.2"]}
BASE = {"version": 1, "cpus": [CPU]}


@given(topologies())
def test_a_topology_survives_json(topology):
    assert from_document(json.loads(json.dumps(to_document(topology)))) == topology


def test_numbers_may_be_quoted():
    quoted = {"version": "1", "cpus": [{"id": "0", "core": "0"}], "nics": [NIC | {"gbps": "100"}]}
    assert from_document(quoted) == from_document(BASE | {"nics": [NIC]})


def test_a_plain_file_offers_its_nics_and_is_written_back_unchanged():
    document = BASE | {"nics": [NIC], "pci": [{"address": NIC["address"], "class": "0200"}]}
    topology = from_document(document)
    assert topology.nics[0].offered_vfs() == ("0000:1b:00.2",)
    assert json.loads(json.dumps(to_document(topology)), parse_float=str) == document


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2 is not supported"),
        ({"version": True}, "version True"),
        ({"cpus": []}, "cpus: the list is empty"),
        ({"cpus": [CPU, CPU]}, "cpus: 0 is listed 2 times"),
        ({"cpus": [{"id": "first", "core": 0}]}, r"cpus\[0\]\.id"),
        ({"cpus": [{"id": 10**9, "core": 0}]}, "no CPU 1000000000"),
        ({"isolated": "0-3"}, "isolated: CPUs 1-3"),
        ({"isolated": "three"}, "isolated"),
        ({"hugepages": [{"numa": 0, "size": "big", "count": 1}]}, "'big' is not a page size"),
        ({"hugepages": [{"numa": 0, "size": "2Mi", "count": -1}]}, "-1 is out of range"),
        ({"pci": [{"address": "1a:00.0"}]}, "'1a:00.0' is not a PCI address"),
        ({"nics": [NIC | {"gbps": float("nan")}]}, "nan is not a rate"),
        ({"nics": [NIC, {"address": "0000:1b:00.2"}]}, "0000:1b:00.2 is listed 2 times"),
        ({"gpus": [{"index": 0, "uuid": "a"}, {"index": 1, "uuid": "a"}]}, "a is listed 2 times"),
        ({"gpus": [{"index": 0}], "nvlinks": [{"gpus": [0, 1], "links": 2}]}, "not a pair"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_field(tmp_path, change, message):
    path = tmp_path / "t.json"
    path.write_text(json.dumps(BASE | change))
    with pytest.raises(InputError, match=rf"t\.json: .*{message}") as caught:
        load(path)
    assert caught.value.hint


def test_an_empty_list_is_left_out_however_it_was_built():
    nic = Nic("0000:1b:00.0", vfs=tuple(vf for vf in ()), vf_details=[])
    document = to_document(Topology(cpus=(Cpu(0, 0),), nics=(nic,)))
    assert document["nics"] == [{"address": "0000:1b:00.0"}]


def test_an_unknown_key_is_ignored_unless_it_is_no_text():
    assert parse("{version: 1, cpus: [{id: 0, core: 0, later: 1}]}").cpus[0].id == 0
    with pytest.raises(InputError, match=r"cpus\[0\]\.1: unknown key"):
        parse("{version: 1, cpus: [{id: 0, core: 0, 1: 1}]}")
