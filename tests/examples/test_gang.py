"""The manual's PyTorchJob, and what the commands say of gangs."""

import json
from itertools import product

import pytest
import yaml
from click.testing import CliRunner

from isolcpuset.api.allocation import parse_allocation
from isolcpuset.cli.main import cli
from isolcpuset.daemon.handover.creation import device_variables
from isolcpuset.daemon.handover.nics import delivery_of
from isolcpuset.daemon.handover.share import Share
from isolcpuset.topology import labels
from rig import CHECKOUT
from tests.discovery.test_devices import bind
from tests.examples.manual import EXAMPLES
from tests.sysfs_tree import SysfsTree

FLEET, JOB = EXAMPLES / "gang/fleet.yaml", EXAMPLES / "gang/pytorchjob.yaml"


def run(*args):
    result = CliRunner().invoke(
        cli, [*map(str, args)], catch_exceptions=False, env={"COLUMNS": "200"}
    )
    assert result.exit_code == 0, result.output
    return result.stdout


def simulate(*args):
    return run("simulate", "--nodes", FLEET, "--pods", FLEET, "--pods", JOB, *args)


def test_the_manuals_table_is_what_each_rank_gets(tmp_path):
    tree, manual = SysfsTree(tmp_path), (CHECKOUT / "docs/concepts/gangs.md").read_text()
    server = labels.decode(yaml.safe_load(FLEET.read_text())["items"][0]["metadata"]["labels"])
    for number, nic in enumerate(server.nics):
        bind(tree, device := tree.pci(nic.address), nic.driver, number)
        tree.write(device / "infiniband" / nic.rdma)
        tree.write(
            f"sys/class/infiniband_verbs/uverbs{number}", dev=f"231:{number}", ibdev=nic.rdma
        )
    placements = json.loads(simulate("--json"))["placements"]
    assert [each["gang"] for each in placements] == ["default/train"] * 3
    for placed, step in product(placements, (1, -1)):  # whatever the order of its groups
        groups = parse_allocation(json.dumps(placed["allocation"])).groups
        nics = [nic for group in groups for nic in group.nics]
        deliveries = [delivery_of(nic, tree.root) for nic in nics[::step]]
        said = device_variables(Share((), groups), deliveries, {})
        cells = (
            *(f"`{placed['pod'].partition('/')[2]}`", f"`{placed['node']}`"),
            *(said["ISOLCPUSET_GPUS"], ",".join(nic.name for nic in nics)),
            *(f"`{said['NCCL_IB_HCA']}`", f"`{said['UCX_NET_DEVICES']}`"),
        )
        assert f"| {' | '.join(cells)} |" in manual


def test_the_gang_is_drawn_in_its_rack(tmp_path):
    rows = [
        line.replace("│", "").split()
        for line in simulate("-v", "--html", tmp_path / "page").splitlines()
    ]
    assert ["default/train", "r2", "gpu-3", "0", "train-master-0", "2,3"] in rows
    drawn = (tmp_path / "page").read_text().partition("<h2>Gangs</h2>")[2].partition("<h2>")[0]
    for words in ("on the same rails", "<p>r2</p>", ">gpu-5</a>", 'title="train-worker-1">2</b>'):
        assert words in drawn


@pytest.fixture
def crowded(tmp_path):
    """Six ranks, of which five fit, and a younger pod."""
    job = JOB.read_text().replace("size: 3", "size: 6").replace("replicas: 2", "replicas: 5")
    job = job.replace("schedulerName:", "priority: 1\n          schedulerName:")
    request = {"isolcpuset.io/request": "groups: [{gpus: 1}]"}
    spec = {
        "schedulerName": "isolcpuset",
        "priority": 1,
        "nodeSelector": {"network.topology.nvidia.com/leaf": "r2"},
    }
    small = {"kind": "Pod", "metadata": {"name": "small", "annotations": request}, "spec": spec}
    documents = FLEET.read_text(), job.replace("rails: true", ""), json.dumps(small)
    (dump := tmp_path / "dump").write_text("\n---\n".join(documents))
    return "--nodes", dump, "--pods", dump


REASON = "5 of 6 members fit in the best leaf, r2; 2 more GPUs beside a NIC are needed"
HELD = "12 GPUs on gpu-3, gpu-4, gpu-5 are held for gang default/train."


def test_explain_speaks_of_the_gang_and_of_what_is_held(crowded):
    member = run("explain", "train-worker-1", *crowded)
    for words in (REASON, HELD, "The whole gang would fit without:\n  default/notebook"):
        assert words in member
    other = json.loads(run("explain", "small", *crowded, "--json"))
    assert (other["node"], other["held"]["text"]) == (None, HELD)


def test_so_does_fleet(crowded):
    assert REASON in (text := run("fleet", *crowded))
    assert HELD in text
    facts = json.loads(run("fleet", *crowded, "--json"))
    assert [(gang["bound"], gang["waiting"]) for gang in facts["gangs"]] == [(0, 6)]
    assert (facts["held"]["gang"], facts["totals"]["gpus"]["free"]) == ("default/train", 19)


def test_a_trace_of_whole_jobs(tmp_path):
    (trace := tmp_path / "trace").write_text(
        json.dumps(
            {"version": 1, "arrivals": [{"at": n, "pod": "train", "lasts": 100} for n in range(2)]}
        )
    )
    [outcome] = json.loads(simulate("--trace", trace, "--json"))["rankings"]
    assert (outcome["arrived"], outcome["refused"], outcome["wait"]["longest"]) == (2, 0, 99)
    assert outcome["gangs"] == {"placed": 2, "meanDomains": 1, "onRails": 1}
    assert "100% are on common rails" in simulate("--trace", trace)
