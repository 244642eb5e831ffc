"""NHD's statistics from the real binder, read by field number with no help from our stubs."""

import json
import re
import signal
import socket
import subprocess
from collections import defaultdict

import grpc
import libconf
from msgspec.structs import replace

from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.topology.model import Hugepages
from rig.tools import tool
from tests.kube.sandbox import NETWORKED, REQUEST, gpus

MACHINE = replace(
    NETWORKED,
    hugepages=(Hugepages(0, "1Gi", 8), Hugepages(1, "1Gi", 8)),
    nics=tuple(replace(nic, mac=f"0c:42:a1:00:00:0{n}") for n, nic in enumerate(NETWORKED.nics)),
)
GROUP = "{name: a, cpus: 3, gpus: 2, nics: [{rx: 14.5, tx: 50}], hugepages: {1Gi: 3Gi}}"
LIBCONFIG = """
Hugepages_GB = 0; Demod = ({ module = "d"; log = 0; dp = ({
  rx_cores = [0]; rx_speeds = [1]; tx_cores = [0]; tx_speeds = [1]; }); });
TopologyCfg = { cpu_arch = "ANY"; map_type = "NUMA"; kni_vlan = "vlan"; ext_cores = [];
  mod_defs = ({ module = "Demod"; helper_cores = ["log"]; helper_cores_smt = false;
                dp_group = { name = "dp"; proc_cores_smt = false; }; }); };
"""
CALLS = ("GetBasicNodeStats", "GetSchedulerStats", "GetPodStats", "GetDetailedNodeStats")


def varint(stream):
    number = shift = 0
    for byte in stream:
        number, shift = number | (byte & 127) << shift, shift + 7
        if byte < 128:
            return number
    return None


def fields(data):
    found, stream = defaultdict(list), iter(data)
    while tag := varint(stream):
        value = varint(stream)
        found[tag >> 3].append(bytes(next(stream) for _ in range(value)) if tag & 7 else value)
    return found


def call(address, method, node=""):
    with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        request = bytes([10, len(node)]) + node.encode() if node else b""
        return fields(channel.unary_unary(f"/NhdStats.NHDControl/{method}")(request, timeout=60))


def start(sandbox, **settings):
    binder = sandbox.start_binder(statistics="127.0.0.1:0", lease_seconds=60, **settings)
    said = sandbox.wait(lambda: re.search(r"statistics on (\S+)\n", binder.log.read_text()), "it")
    return binder, said[1]


def test_the_four_calls_on_the_leader_and_on_a_standby(sandbox):
    node = sandbox.add_node(machine=MACHINE)
    sandbox.add_node("b", {"sigproc.viasat.io/maintenance": "now"})
    leader, address = start(sandbox)
    asked = {REQUEST: f"{{groups: [{GROUP}], helpers: {{cpus: 1}}}}"}
    sandbox.add_pod("p", annotations=asked | {"sigproc.viasat.io/nhd_groups": "default"})
    _, held = sandbox.wait_bound("p")
    sandbox.settle()
    assert call(address, "GetSchedulerStats") == {}
    sandbox.add_pod("big", "gpus: 9")
    sandbox.wait_event("big", "FailedScheduling")
    assert call(address, "GetSchedulerStats")[2][0] >= 1
    sandbox.wait(lambda: len(call(address, CALLS[3], node)[3]) == 1, "the marker to go")

    (group,) = held["groups"]
    port = int(group["nics"][0]["name"][-1])
    reply = call(address, "GetBasicNodeStats")
    busy, resting = (fields(info) for info in reply[2] if sandbox.name.encode() in info)
    assert not reply[1]
    nics = [fields(nic) for nic in busy.pop(9)]
    assert (nics[port], nics[1 - port]) == ({1: [15], 2: [50]}, {})
    assert busy.pop(1) == [node.encode()]
    assert busy == {2: [8], 3: [8], 4: [6], 5: [2], 6: [13], 7: [3], 8: [1], 10: [1]}
    assert resting == {1: [f"{sandbox.name}-b".encode()], 2: [12], 3: [4], 4: [8]}

    (info,) = (info for info in call(address, "GetPodStats")[2] if node.encode() in info)
    assert call(address, "GetDetailedNodeStats", node) == {2: [node.encode()], 3: [info]}
    pod = fields(info)
    assert fields(*pod.pop(3)) == {1: [b"sigproc.viasat.io/nhd_groups"], 2: [b"default"]}
    assert pod == {
        1: [b"p"],
        2: [node.encode()],
        4: [sandbox.name.encode()],
        5: [bytes(CpuSet.parse(held["helpers"]["cpus"]))],
        6: [bytes(CpuSet.parse(group["cpus"]))],
        8: [bytes(gpus(held))],
        9: [f"0C:42:A1:00:00:0{port}".encode()],
        10: [3],
    }
    assert call(address, "GetDetailedNodeStats", "absent") == {1: [1], 2: [b"absent"]}

    command = [tool("grpcurl"), "-plaintext", "-d", json.dumps({"name": node}), address]
    printed = subprocess.check_output([*command, f"NhdStats.NHDControl/{CALLS[3]}"], timeout=60)
    assert json.loads(printed)["podinfo"][0]["gpus"] == gpus(held)

    _, standby = start(sandbox)
    assert [call(standby, method) for method in CALLS] == [{1: [1]}] * 4
    assert sandbox.stop(leader, signal.SIGTERM) == 0
    sandbox.wait(lambda: info in call(standby, "GetPodStats")[2], "the successor's answer")


def test_the_cpus_of_a_pod_written_for_nhd_are_listed_by_their_use(sandbox):
    labels = {"DATA_PLANE_VLAN": "7", "DATA_DEFAULT_GW": "192.0.2.1"}
    node = sandbox.add_node("a", labels, machine=MACHINE)
    config_map = {"metadata": {"name": "c"}, "data": {"app.cfg": LIBCONFIG}}
    sandbox.create(f"/api/v1/namespaces/{sandbox.name}/configmaps", config_map)
    _, address = start(sandbox, schedulerNames=["nhd-scheduler"])
    spec = {
        "schedulerName": "nhd-scheduler",
        "volumes": [{"name": "c", "configMap": {"name": "c"}}],
    }
    sandbox.add_pod("p", annotations={"sigproc.viasat.io/cfg_type": "triad"}, **spec)
    pod = fields(*sandbox.wait(lambda: call(address, CALLS[3], node)[3], "the pod"))
    filled = sandbox.pod("p")["metadata"]["annotations"]["sigproc.viasat.io/nhd_config"]
    (module,) = libconf.loads(filled).Demod
    assert pod[6] == [bytes(sorted(module.dp[0].rx_cores + module.dp[0].tx_cores))]
    assert pod[7] == [bytes([module.log])]


def test_a_port_in_use_is_refused_even_if_its_holder_would_share_it(sandbox):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        options = ["--kubeconfig", sandbox.plane.kubeconfig, "--statistics", address]
        binder = sandbox.start("isolcpuset.cli.main", "binder", *options)
        assert sandbox.stop(binder) == 2
    assert f"cannot serve statistics on {address}" in binder.log.read_text()
    assert "Traceback" not in binder.log.read_text()
