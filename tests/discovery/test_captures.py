"""Discovery on captures of real machines, against what hwloc, lscpu and lspci say of them."""

import json
import subprocess

import pytest

from isolcpuset.topology.document import to_document
from isolcpuset.topology.labels import decode, encode
from tests.discovery.test_archive import round_trip

# Name, isolated CPUs and number of GPUs, on which the expected files are silent.
MACHINES = [
    ("arm-128c", "", 0),
    ("arm-gb10", "", 0),
    ("epyc-7451", "", 0),
    ("intel-hybrid", "", 0),
    ("opteron-no-l3", "", 0),
    ("opteron-sparse-nodes", "", 0),
    ("power7-smt4", "", 0),
    ("power9-gpu-nodes", "", 6),
    ("ryzen-1600", "", 1),
    ("s390-no-nodes", "", 0),
    ("vm-accelerator", "", 0),
    ("vm-nvidia-gpu", "", 1),
    ("vm-pci-domain-5digit", "", 0),
    ("xeon-4s-pci-no-numa", "", 0),
    ("xeon-buggy-numa", "", 0),
    ("xeon-cpu0-offline", "", 0),
    ("xeon-isolated-cpuless", "4-7,60-63", 0),
    ("xeon-isolcpus-flags", "0-4,11-79", 0),
    ("xeon-masks-offline", "", 0),
    ("xeon-pcie-switches", "", 0),
    ("xeon-sriov", "", 0),
]


def units(topology, field):
    values = {getattr(cpu, field) for cpu in topology.cpus} - {None}
    return sorted([c.id for c in topology.cpus if getattr(c, field) == value] for value in values)


@pytest.mark.parametrize(("name", "isolated", "gpus"), MACHINES, ids=[m[0] for m in MACHINES])
def test_capture(shared_data, tmp_path, name, isolated, gpus):
    [archive] = (shared_data / "machines").glob(f"{name}.tar.*")
    subprocess.run(["tar", "-xf", archive, "-C", tmp_path, "--exclude=etc/mtab"], check=True)
    expected = json.loads((shared_data / "machines" / f"{name}.expected.json").read_text())
    topology = round_trip(tmp_path / expected["root"], tmp_path / "again.tar.gz")
    found = {
        "cpus": list(topology.online()),
        "cores": units(topology, "core"),
        "sockets": units(topology, "socket"),
        "l3": units(topology, "l3"),
        "numa": {
            str(node): [cpu.id for cpu in topology.cpus if cpu.numa == node]
            for node in topology.numa_ids()
        },
        "vfs": {nic.address: sorted(nic.vfs) for nic in topology.nics if nic.vfs},
        "pci": [
            {"numa": None, "bridges": []} | {k: v for k, v in device.items() if k != "gbps"}
            for device in to_document(topology).get("pci", [])
            if device["class"] != "0604"
        ],
    }
    for key in found.keys() & expected.keys():
        assert found[key] == expected[key], key
    assert (str(topology.isolated), len(topology.gpus)) == (isolated, gpus)
    assert decode(encode(topology)) == topology
