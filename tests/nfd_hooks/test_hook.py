import asyncio
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest

from isolcpuset.errors import Error
from isolcpuset.files import write_atomically
from isolcpuset.host import node_file
from isolcpuset.kube.client import Client
from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.topology.labels import as_lines, decode, encode
from nfd_hooks.node import label_node
from nfd_hooks.outlets import FeaturesFile
from rig.process import wait_for
from tests.nfd_hooks.running import HOOK, add_nic, hook, move_nic_into_a_pod, parse, recompressed
from tests.sysfs_tree import CPUS
from tests.topology.machines import giant

HOUR = timedelta(hours=1)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_with_no_option_it_prints_labels(tree):
    assert str(decode(parse(hook("--root", tree.root).stdout)).online()) == "0-3"


def test_hints_reach_discovery(tree):
    add_nic(tree)
    labels = parse(hook("--root", tree.root, "--exclude-nic", "ens*").stdout)
    assert [nic.offered() for nic in decode(labels).nics] == [False]


def test_it_does_not_load_the_cluster_client_unasked():
    probe = "import sys, nfd_hooks.main; sys.exit('isolcpuset.kube' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe]).returncode == 0


def test_the_file_expires_and_nfd_can_read_it(tree, features):
    assert hook("--root", tree.root, "--features-dir", features.parent).returncode == 0
    expiry = datetime.strptime(
        features.read_text().splitlines()[0], "# +expiry-time=%Y-%m-%dT%H:%M:%S%z"
    )
    assert timedelta(minutes=55) < expiry - datetime.now(timezone.utc) <= timedelta(hours=1)
    assert features.stat().st_mode & 0o777 == 0o644
    assert list(features.parent.iterdir()) == [features]


def test_a_reader_sees_the_old_set_or_the_new(features):
    sets = [encode(giant(serial)) for serial in (1, 2)]

    def rewrite():
        for labels in sets * 50:
            FeaturesFile(features, HOUR).publish(labels)

    FeaturesFile(features, HOUR).publish(sets[0])
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(rewrite)
        while not writer.done():
            assert parse(features.read_text()) in sets
            assert list(features.parent.glob("[!.]*")) == [features]
        writer.result()


def test_a_file_from_another_encoder_keeps_its_labels(tree, features):
    published = recompressed(parse(hook("--root", tree.root).stdout))
    features.write_text(as_lines(published))
    assert hook("--root", tree.root, "--features-dir", features.parent).returncode == 0
    assert features.read_text().startswith("# +expiry-time=")
    assert parse(features.read_text()) == published


def test_a_file_that_nfd_would_ignore_is_not_written(features):
    labels = encode(giant()) | {f"k{n}": "v" * 63 for n in range(1000)}
    with pytest.raises(Error, match="at most 65536"):
        FeaturesFile(features, HOUR).publish(labels)
    assert not features.exists()


def test_a_failed_write_leaves_no_draft(features):
    features.mkdir()
    with pytest.raises(Error, match="cannot write"):
        FeaturesFile(features, HOUR).publish(encode(giant()))
    assert list(features.parent.iterdir()) == [features]


def test_running_on_it_follows_changes_and_keeps_the_last_good_labels(tree, features, tmp_path):
    def published():
        return features.exists() and str(decode(parse(features.read_text())).online())

    log = tmp_path / "log"
    args = ["--root", tree.root, "--features-dir", features.parent, "--interval", "0.05"]
    with log.open("w") as stderr, subprocess.Popen([*HOOK, *args], stderr=stderr) as process:
        try:
            wait_until(lambda: published() == "0-3")
            shutil.rmtree(tree.root / CPUS)
            wait_until(lambda: log.read_text().count("keeping the last good labels") > 1)
            assert published() == "0-3"
            tree.write(CPUS, online="0-2")
            wait_until(lambda: published() == "0-2")
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize(
    "args",
    [
        ["--interval", "5"],
        ["--interval", "nan", "--label-node", "n1"],
        ["--kubeconfig", "absent"],
        ["--watch"],
        ["--namespace", "nfd"],
        ["--node-feature", ""],
        ["--node-feature", "n" * 64],
        ["--node-feature", "n1", "--namespace", "a/b"],
        ["--last-seen", "-"],
        ["--last-seen", "absent/topology.json"],
        ["--label-node", ""],
        ["--label-node", "n1", "--kubeconfig", "absent", "--interval", "5"],
    ],
)
def test_bad_usage_exits_2_with_a_hint(tree, args):
    result = hook("--root", tree.root, *args)
    assert (result.returncode, result.stdout) == (2, "")
    assert "hint:" in result.stderr


@pytest.mark.apiserver
def test_a_node_takes_the_largest_set_then_loses_only_our_stale_keys(control_plane, tree):
    path = "/api/v1/nodes/hooked"
    args = ["--root", tree.root, "--label-node", "hooked", "--kubeconfig", control_plane.kubeconfig]
    absent = hook(*args)
    assert absent.returncode == 1
    assert "has no Node named 'hooked'" in absent.stderr

    async def label_twice():
        async with Client(control_plane.kubeconfig) as client:
            sets = recompressed(encode(giant())), encode(giant())
            return [await label_node(client, "hooked", labels) for labels in sets]

    node = {"metadata": {"name": "hooked", "labels": {"rack": "7"}}}
    control_plane.request("POST", "/api/v1/nodes", node)
    try:
        assert asyncio.run(label_twice()) == [True, False]
        assert decode(control_plane.request("GET", path)["metadata"]["labels"]) == giant()
        add_nic(tree)
        expected = {"rack": "7"} | parse(hook("--root", tree.root).stdout)
        assert hook(*args).returncode == 0
        move_nic_into_a_pod(tree)
        assert hook(*args).returncode == 0
        labels = control_plane.request("GET", path)["metadata"]["labels"]
        assert labels == expected
    finally:
        control_plane.request("DELETE", path)


def test_after_daemon_holds_the_labels_back_until_its_set_is_known(tree):
    with subprocess.Popen(
        [*HOOK, "--root", tree.root, "--after-daemon"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as waiting:
        assert "waiting for the daemon" in waiting.stderr.readline()
        write_atomically(tree.root / node_file.PATH, node_file.encode(CpuSet([1]), CpuSet()))
        assert decode(parse(waiting.communicate(timeout=120)[0])).isolated == CpuSet([1])


def test_a_new_isolated_set_does_not_wait_for_the_interval(tree, tmp_path_factory):
    file = tmp_path_factory.mktemp("features.d") / "isolcpuset"

    def published():
        return file.exists() and decode(parse(file.read_text())).isolated

    options = "--root", tree.root, "--interval=86400", "--features-dir", file.parent
    with subprocess.Popen([*HOOK, *options]) as hook:
        try:
            for cpus in (CpuSet([1]), CpuSet([0])):
                write_atomically(tree.root / node_file.PATH, node_file.encode(cpus, CpuSet()))
                wait_for(lambda cpus=cpus: published() == cpus, f"CPUs {cpus}", timeout=120)
        finally:
            hook.terminate()
