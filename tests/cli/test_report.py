"""`isolcpuset report`: what it keeps, what it replaces, and its replay."""

import json
import re
import subprocess
import sys
import tarfile

import pytest
from click.testing import CliRunner

from isolcpuset.cli.main import cli
from isolcpuset.cli.node import report
from isolcpuset.discovery.redaction import Redaction
from tests.discovery.field import Server, run
from tests.placement.machines import pod_document

MAC, INFINIBAND = "0c:42:a1:5e:6f:70", ":".join(["a7"] * 20)
UUIDS = "GPU-6f1c2d3e-aaaa-bbbb-cccc-0123456789ab", "GPU-90ab2d3e-dddd-eeee-ffff-0123456789ab"
AMD_ID, USB_NIC, SERIAL = "5c1d2e3f4a5b6c7", "enx0c42a1998877", "SN-4711-XYZ"
SECRETS = *UUIDS, MAC, INFINIBAND, AMD_ID, USB_NIC[3:], SERIAL, "hunter2"


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path)
    server.nic("0000:10:00.0", "ens1", address=MAC, phys_switch_id=MAC.replace(":", ""))
    server.nic("0000:11:00.0", USB_NIC, address=INFINIBAND)
    for minor, uuid in enumerate(UUIDS):
        server.gpu(address := f"0000:2{minor}:00.0", driver="nvidia")
        information = f"Model: H100\nGPU UUID: \t {uuid}\nDevice Minor: {minor}"
        server.write(f"proc/driver/nvidia/gpus/{address}", information=information)
    server.write(server.device("0000:30:00.0", "038000", "1002:740f"), unique_id=AMD_ID)
    server.write("proc", cmdline="isolcpus=1-15 token=hunter2", cpuinfo=f"Serial\t: {SERIAL}")
    return server


@pytest.fixture
def saved(server, tmp_path, monkeypatch):
    """Of that server, as if its daemon had granted the second NVIDIA GPU and AMD's."""
    gpus = [{"index": 1, "uuid": UUIDS[1]}, {"index": 2, "uuid": f"GPU-0{AMD_ID}"}]
    allocation = json.dumps({"version": 1, "groups": [{"cpus": "1-2", "gpus": gpus}]})
    status = {"grants": [{"holder": "ml/holder", "allocation": allocation}, {"holder": "a[1]"}]}
    answers = {"status": (json.dumps(status), ""), "audit": ("", f"error: {MAC} is odd")}
    monkeypatch.setattr(report, "_run", lambda *argv: answers.get(argv[-2], ("{}", "")))
    monkeypatch.setattr(report, "ROOT", server.root)
    run("report", path := tmp_path / "report.tar.gz")
    return path


def members(path):
    with tarfile.open(path) as archive:
        return {
            each.name: archive.extractfile(each).read().decode("latin-1")
            if each.isfile()
            else each.linkname
            for each in archive
        }


def test_it_identifies_no_hardware_and_keeps_the_topology(server, saved):
    everything = json.dumps(members(saved))
    assert [secret for secret in SECRETS if secret in everything] == []
    assert "is odd" in members(saved)["report/log.txt"]

    def without_names(text):
        return re.sub(r'"(GPU-|enx|..:..:..:)[^"]+"', "", text)

    before, after = (run("topology", "--json", "--root", root) for root in (server.root, saved))
    assert all(secret in before for secret in SECRETS[:6])
    assert without_names(before) == without_names(after)
    assert len({gpu["uuid"] for gpu in json.loads(after)["gpus"]}) == 3


def test_simulate_replays_it_with_what_was_held(saved, tmp_path):
    pods = [pod_document(name, "groups: [{cpus: 1, gpus: 1}]") for name in "ab"]
    (file := tmp_path / "pods.json").write_text(json.dumps(pods))
    result = CliRunner().invoke(
        cli, ["simulate", "--json", f"--nodes={saved}", f"--pods={saved}", f"--pods={file}"]
    )
    first, second = json.loads(result.stdout)["placements"]
    [group] = first["allocation"]["groups"]
    assert (group["cpus"], group["gpus"][0]["index"], second["node"]) == ("3", 0, None)
    assert result.stderr == ""  # such as that the holder names hardware that its node lacks


def test_with_no_daemon_it_records_that_and_goes_on(tmp_path):
    argv = [sys.executable, "-m", "isolcpuset", "report", "-"]
    result = subprocess.run(argv, capture_output=True, check=True)
    (path := tmp_path / "report.tar.gz").write_bytes(result.stdout)
    files = members(path)
    assert json.loads(files["report/versions.json"])["isolcpuset"]
    assert json.loads(files["report/doctor.json"])["checks"]
    assert "$ isolcpuset status --json\n" in files["report/log.txt"]
    assert "captured" in run("fleet", "--nodes", path)


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        (f"{MAC} {MAC.upper()} 00:00:00:00:00:00", "02:00:00:00:00:01 " * 2 + "00:00:00:00:00:00"),
        ("0000:3b:00.0 12:34:56 GPU-0", "0000:3b:00.0 12:34:56 GPU-0"),
        ("simd 4\nunique_id 81234\nhive_id 0\n", "simd 4\nunique_id 1\nhive_id 0\n"),
        ("net/wwx0c42a1b2c3d4", "net/wwx000000000001"),
        ("infiniband/rocex525400fffe123456/", "infiniband/rocex000000000001/"),
    ],
)
def test_stand_ins(text, redacted):
    assert Redaction().text(text) == redacted
