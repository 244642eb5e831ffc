"""`--nvidia-smi` and `--nccl-xml`."""

import json

import pytest

from isolcpuset.discovery.hints import Hints
from isolcpuset.discovery.machine import discover
from isolcpuset.errors import InputError
from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.topology.document import from_document, to_document
from isolcpuset.topology.labels import decode, encode
from tests.sysfs_tree import SysfsTree

GPUS = ["0001:00:00.0", "0002:00:00.0", "0003:00:00.0"]
MATRIX = """\
\t\x1b[4mGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m
GPU0\t X \tNV12\tSYS\tPIX\t0-3\t0\t\tN/A
GPU1\tNV12\t X \tNV2\tSYS\t4-7\tN/A\t\tN/A
GPU2\tSYS\tNV2\t X \tSYS\t4-7\t1,2-9\t\t2
NIC0\tPIX\tSYS\tSYS\t X

Legend:
  NV#  = Connection traversing a bonded set of # NVLinks
"""
XML = """\
<system version="1">
<cpu numaid="0" affinity="0f">
<pci busid="ffff:ff:01.0" class="0x060400" link_speed="8 GT/s" link_width="16">
 <pci busid="FFFE:00:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
  <pci busid="0001:00:00.0" class="0x030200" link_speed="16 GT/s" link_width="8"><gpu dev="0">
   <nvlink target="0002:00:00.0" count="2" tclass="0x030200"/>
   <nvlink target="fffffff:ffff:ff" count="6" tclass="0x068000"/></gpu></pci>
  <pci busid="0101:00:00.0" class="0x020700"><nic><net name="mlx5_0"/></nic></pci>
 </pci>
 <pci busid="0002:00:00.0" class="0x030200"><gpu>
  <nvlink target="0006:00:00.0" count="3" tclass="0x068001"/></gpu></pci>
</pci></cpu>
<cpu numaid="1"><pci busid="0003:00:00.0" link_speed="Unknown" link_width="0"><gpu>
 <nvlink target="0000:c1:00.0" count="4" tclass="0x068000"/></gpu></pci>
 <pci busid="0109:00:00.0" class="0x020000"/></cpu>
</system>
"""


def machine(root, gpus=GPUS, nodes=("0-3", "4-7"), nics=()):
    tree = SysfsTree(root).cpus(*nodes)
    tree.pci("0000:00:01.0", "030000", "1a03")
    for address in gpus:
        tree.pci(address, "030200", "10de", numa_node=-1)
    for address in nics:
        tree.pci(address, numa_node=-1)
    return tree


def found(root, encoding="utf-8", **texts):
    for name, text in texts.items():
        (root / name).write_bytes(text.encode(encoding))
    topology = discover(root, Hints(**{name: root / name for name in texts}))
    assert from_document(to_document(topology)) == decode(encode(topology)) == topology
    pairs = {"{}-{}".format(*link.gpus): link.links for link in topology.nvlinks}
    return {device.address: device for device in topology.pci}, pairs


@pytest.mark.parametrize(
    "name", ["dgx1-v100", "h100-nv18", "pcie-4gpu-4nic", "pcie-8gpu-all-sys", "pcie-8gpu-ansi"]
)
def test_real_matrices(shared_data, tmp_path, name):
    folder = shared_data / "gpu-topologies"
    expected = json.loads((folder / f"{name}.expected.json").read_text())
    gpus = [f"0000:{n + 1:02x}:00.0" for n in range(expected["gpus"])]
    affinities = list(expected["cpu_affinity"].values())
    nodes = list(dict.fromkeys(affinities))
    machine(tmp_path, gpus, nodes)
    pci, pairs = found(tmp_path, nvidia_smi=(folder / f"{name}.smi.txt").read_text())
    assert pairs == expected["nvlink_pairs"]
    stated = zip(expected["numa"].values(), affinities, strict=True)
    numa = [nodes.index(cpus) if node is None else node for node, cpus in stated]
    assert [pci[address].numa for address in gpus] == numa


@pytest.mark.parametrize("name", ["aws-p4d", "azure-ndv4", "azure-ndv5"])
def test_real_nccl_files(shared_data, tmp_path, name):
    folder = shared_data / "gpu-topologies"
    expected = json.loads((folder / f"{name}.expected.json").read_text())
    switches = expected["switches"]
    gpus, nics = ([a for switch in switches for a in switch[key]] for key in ("gpus", "nics"))
    machine(tmp_path, gpus, [str(CpuSet(cpus)) for cpus in expected["numa"].values()], nics)
    pci, _ = found(tmp_path, nccl_xml=(folder / f"{name}.nccl.xml").read_text())
    assert {a: (pci[a].numa, pci[a].bridges[1:-1:2]) for a in gpus + nics} == {
        a: (s["numa"], (s["switch"],)) for s in switches for a in s["gpus"] + s["nics"]
    }


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (MATRIX, "utf-8-sig"),
        (MATRIX.replace("\n", "\r\n"), "utf-16"),
        (MATRIX.expandtabs().replace("\x1b", "").replace("NIC0", "mlx5_bond_0"), "utf-8"),
        (f"$ nvidia-smi topo -m\n```\n{MATRIX}```\n$ ".replace("\n", "\n\n"), "utf-8"),
    ],
    ids=["bom", "windows", "pasted", "prompts"],
)
def test_a_matrix_gives_links_and_only_missing_numa_nodes(tmp_path, text, encoding):
    machine(tmp_path).write(f"sys/bus/pci/devices/{GPUS[0]}", numa_node=1)
    pci, pairs = found(tmp_path, encoding, nvidia_smi=text)
    assert pairs == {"0-1": 12, "1-2": 2}
    assert [pci[address].numa for address in GPUS] == [1, 1, 1]


def test_a_dump_gives_nested_switches_rates_and_links(tmp_path):
    tree = machine(tmp_path, nics=["0101:00:00.1"])
    tree.vf(tree.pci("0101:00:00.0"), 0, "0101:01:00.2")
    pci, pairs = found(tmp_path, nccl_xml=XML)
    outer, inner = "ffff:ff:01.0", "fffe:00:00.0"
    assert [(pci[a].numa, pci[a].gbps, pci[a].bridges[1:-1:2]) for a in GPUS] == [
        (0, 126, (outer, inner)),
        (0, None, (outer,)),
        (1, None, ()),
    ]
    for address in ("0101:00:00.0", "0101:00:00.1", "0101:01:00.2"):
        assert (pci[address].numa, pci[address].bridges[1:-1:2]) == (0, (outer, inner))
    assert [(pci[a].device_class, pci[a].gbps) for a in (outer, inner)] == [
        ("0604", 126),
        ("0604", 252.1),
    ]
    assert pairs == {"0-1": 2, "0-2": 4}
    assert found(tmp_path, nccl_xml=XML, nvidia_smi=MATRIX) == (pci, {"0-1": 12, "1-2": 2})


@pytest.mark.parametrize(
    ("hint", "old", "new", "message"),
    [
        ("nvidia_smi", "GPU1\tNV12", "GPU1\tNV2", "line 3: GPU1 to GPU0 is NV2, but line 2"),
        ("nvidia_smi", "\tPIX\t0-3", "\t0-3", "line 2: expected a connection .* 'NIC0'"),
        ("nvidia_smi", "\tNV2\t X ", "\t X \tNV2", "line 4: expected a connection"),
        ("nvidia_smi", "\nGPU1", "\nGPU2", "line 3: expected the row GPU1"),
        ("nvidia_smi", "\nGPU2", "\n", "line 4: the row GPU2 is missing"),
        ("nvidia_smi", "0-3", "0-x", "line 2: "),
        ("nvidia_smi", "Legend:", MATRIX, "line 7: a second matrix"),
        ("nvidia_smi", MATRIX, "", "no line names the columns"),
        ("nvidia_smi", MATRIX, "GPU0 CPU Affinity\nGPU0 X 0-3", "shows 1 GPUs, but .* has 3"),
        ("nccl_xml", "</pci></cpu>", "</cpu>", "line 12: mismatched tag"),
        ("nccl_xml", "<system", '<!DOCTYPE s [<!ENTITY a "b">]><system', "line 1: a DTD"),
        ("nccl_xml", 'busid="0002:00', 'busid="0001:00', "0001:00:00.0 is on line .* too"),
        ("nccl_xml", 'busid="0002:00', 'busid="0004:00', "line 10: .* no GPU at 0004"),
        ("nccl_xml", 'busid="0002:00', 'busid="2', "line 10: <pci> has an invalid busid"),
        ("nccl_xml", 'numaid="1"', "", "line 13: <cpu> lacks numaid"),
        ("nccl_xml", '"8 GT/s"', '"fast"', "line 3: .* link_speed"),
        ("nccl_xml", "0x020000", "0x030200", "lists 4 GPUs, but this machine has 3"),
        ("nccl_xml", XML, "<topology/>", "line 1: expected <system>"),
        ("nccl_xml", XML, "<a>" * 5000, "nested deeper"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_line_or_cause(tmp_path, hint, old, new, message):
    machine(tmp_path)
    text = {"nvidia_smi": MATRIX, "nccl_xml": XML}[hint].replace(old, new)
    with pytest.raises(InputError, match=f"{hint}.*{message}"):
        found(tmp_path, **{hint: text})
