"""What releases have stored. Add samples for a new version; never edit these."""

import json

from isolcpuset.host import node_file, nvml
from isolcpuset.placement.allocation import parse_allocation
from isolcpuset.topology.document import from_document, to_document

TOPOLOGY_V1 = """{"version": 1, "cpuModel": "Xeon Gold 6230", "isolated": "1",
 "cpus": [{"id": 0, "core": 0, "socket": 0, "numa": 0, "l3": 0}, {"id": 1, "core": 1}],
 "numaNodes": [{"id": 0, "memoryGib": 96}],
 "hugepages": [{"numa": 0, "size": "1Gi", "count": 16}],
 "pci": [{"address": "0000:19:08.0", "class": "0604", "acsRedirect": true},
         {"address": "0000:1a:00.0", "class": "0302", "vendor": "10de", "numa": 0, "gbps": 126,
          "bridges": ["0000:17:00.0", "0000:18:00.0", "0000:19:08.0"]}],
 "gpus": [{"index": 0, "minor": 1, "address": "0000:1a:00.0", "model": "V100", "uuid": "GPU-6f1c"},
          {"index": 1}],
 "nvlinks": [{"gpus": [0, 1], "links": 2}],
 "nics": [{"name": "ens1f0", "address": "0000:1b:00.0", "gbps": 2.5, "vfs": ["0000:1b:00.2"],
           "mac": "02:00:00:00:00:01", "link": "up", "withheld": "primary", "driver": "mlx5_core",
           "rdma": "mlx5_0", "iommuGroup": 7,
           "vfDetails": [{"address": "0000:1b:00.2", "driver": "vfio-pci", "iommuGroup": 8,
                          "withheld": "excluded"}]}]}"""

ALLOCATION_V1 = """{"version": 1,
 "groups": [{"name": "uplink", "numa": [0, 1], "cpus": "2-8", "idle": "22-28", "peer": true,
             "gpus": [{"index": 0, "uuid": "GPU-6f1c"}],
             "nics": [{"name": "ens1f0", "vf": "0000:1b:00.2", "rx": 15, "tx": 0.5},
                      {"address": "0000:1c:00.0"}],
             "hugepages": {"1Gi": "4Gi"},
             "hugepagesByNuma": {"0": {"1Gi": "1Gi"}, "1": {"1Gi": "3Gi"}}}],
 "helpers": {"cpus": "9", "idle": "29"}}"""

NODE_FILE_V1 = '{"version":1,"isolated":"2-7","hostReserve":"6-7"}'

NVML_V1 = """{"version": 1, "count": 2,
 "devices": [{"index": 1, "address": "0000:1a:00.0", "uuid": "GPU-6f1c", "minor": 3,
              "model": "V100", "peers": [{"kind": "gpu", "address": "0000:1b:00.0"}]}]}"""


def test_a_topology_file_of_version_1():
    document = json.loads(TOPOLOGY_V1)
    assert to_document(from_document(document)) == document


def test_an_allocation_of_version_1():
    assert json.loads(parse_allocation(ALLOCATION_V1).to_json()) == json.loads(ALLOCATION_V1)


def test_a_node_file_of_version_1(tmp_path):
    (tmp_path / node_file.PATH).parent.mkdir(parents=True)
    (tmp_path / node_file.PATH).write_text(NODE_FILE_V1)
    node = node_file.read(tmp_path)
    assert (str(node.isolated), str(node.host_reserve)) == ("2-7", "6-7")


def test_nvml_answers_of_version_1(tmp_path):
    (tmp_path / "nvml.json").write_text(NVML_V1)
    [gpu] = nvml.read_report(tmp_path).devices
    assert (gpu.index, gpu.uuid, gpu.minor, gpu.model) == (1, "GPU-6f1c", 3, "V100")
    assert [(peer.kind, peer.address) for peer in gpu.peers] == [("gpu", "0000:1b:00.0")]
