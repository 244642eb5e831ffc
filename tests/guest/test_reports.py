"""audit, doctor and jitter, against the kernel's own answers."""

import json
from base64 import b64decode

import pytest

from tests.cli.test_report import members
from tests.discovery.field import run

pytestmark = pytest.mark.guest("v2", "v2-6.1", "v1")


def test_audit_knows_which_interrupts_can_move_without_trying(node):
    # Audit the jail's side as well, where every interrupt of the machine is.
    reports = [
        node.run(f"isolcpuset audit --json --isolated {cpus}", check=False)
        for cpus in ("0-3", "4-7")
    ]
    findings = [f for report in reports for f in json.loads(report.stdout)["findings"]]
    verdicts = {f["id"]: f["verdict"] for f in findings if f["kind"] == "irq" and "id" in f}
    tried = node.run(f"""
        for irq in {" ".join(map(str, verdicts))}; do
            file=/proc/irq/$irq/smp_affinity
            mask=$(<$file); echo $mask 2>/dev/null >$file && echo movable || echo unmovable
        done
    """).stdout.split()
    assert set(tried) == {"movable", "unmovable"}
    said = {irq: verdict.replace("pending", "movable") for irq, verdict in verdicts.items()}
    assert said == dict(zip(verdicts, tried, strict=True))


@pytest.mark.guest("v2")
def test_audit_names_an_intruder_with_its_remedy_and_can_allow_it(node):
    command = "isolcpuset audit --isolated 5"
    table = node.run(f"COLUMNS=200 {command}", check=False)
    assert (table.status, "taskset -pc 0-4,6-7 1" in table.stdout) == (1, True)
    allowed = json.loads(node.run(f"{command} --json --allow /init.scope", check=False).stdout)
    assert [f["verdict"] for f in allowed["findings"] if f.get("cgroup") == "/init.scope"] == [
        "allowed"
    ]


def test_doctor_says_what_is_missing(node, kind):
    report = json.loads(node.run("isolcpuset doctor --json").stdout)
    warned = {check["name"] for check in report["checks"] if check["result"] != "ok"}
    assert warned == ({"command line"} if kind == "v2" else {"command line", "guarantees"})
    assert "nohz_full=2-3,6-7" in report["kernelArguments"]
    split = node.run("isolcpuset doctor --isolated 2-3,7", check=False)
    assert (split.status, "isolate CPUs 6 too" in split.stdout) == (1, True)


@pytest.mark.guest("v2")
def test_jitter_measures_both_sides(host):
    report = json.loads(
        host.run("isolcpuset jitter --tool cyclictest --seconds 2 --no-causes --json").stdout
    )
    assert (report["jailed"]["cpu"], report["granted"]["cpu"]) == (5, 2)
    for side in (report["jailed"], report["granted"]):
        assert sum(side["histogram"].values()) > 0
        assert side["interrupts"] > 0
    drawn = host.run("isolcpuset jitter --seconds 2 --no-causes").stdout
    print(drawn)
    assert all(text in drawn for text in ("jailed: CPU 5", "granted: CPU 2", "█", "preempted"))


def test_a_report_has_every_check_and_no_mac_and_is_replayed(node, tmp_path):
    allocation = json.dumps({"version": 1, "groups": [{"name": "g", "cpus": "2", "idle": "3"}]})
    group = {"name": "g", "cpus": "2", "idle": "3"}
    offer = {
        "uid": "a",
        "namespace": "ns",
        "name": "a",
        "groups": [group],
        "allocation": allocation,
    }
    assert node.observer(f"set_grants([{offer}])") == {}
    encoded = node.run("isolcpuset report - | base64 -w0").stdout
    (path := tmp_path / "report.tar.gz").write_bytes(b64decode(encoded))
    files = members(path)
    assert all(json.loads(files[f"report/{name}.json"]) for name in ("doctor", "status", "audit"))
    macs = node.run("cat /sys/class/net/en*/address").stdout.split()
    assert macs
    assert [mac for mac in macs if mac in json.dumps(files)] == []
    assert "ns/a  CPUs 2-3" in run("fleet", "captured", "--nodes", path)
