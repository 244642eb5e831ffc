import os
import shutil

import pytest

from isolcpuset.discovery.hints import NO_HINTS
from isolcpuset.discovery.machine import discover
from isolcpuset.errors import Error
from isolcpuset.topology.document import load
from isolcpuset.topology.labels import SEAL, decode, encode
from nfd_hooks.rounds import Publisher
from tests.nfd_hooks.running import add_nic, hook, move_nic_into_a_pod, parse
from tests.sysfs_tree import CPUS


class Outlet:
    def __init__(self, left=None):
        self.left, self.reachable, self.written = left, True, []

    def recover(self):
        if not self.reachable:
            raise Error("no answer")
        return self.left

    def publish(self, labels):
        self.written.append(labels)


def test_a_run_recalls_nics_from_the_features_file(tree, features):
    add_nic(tree)
    expected = parse(hook("--root", tree.root).stdout)
    hook("--root", tree.root, "--features-dir", features.parent)
    move_nic_into_a_pod(tree)
    assert hook("--root", tree.root, "--features-dir", features.parent).stderr == ""
    assert parse(features.read_text()) == expected != parse(hook("--root", tree.root).stdout)


def test_a_printing_run_recalls_nics_from_last_seen_and_a_failed_one_keeps_it(tree, tmp_path):
    add_nic(tree)
    args = ["--root", tree.root, "--last-seen", tmp_path / "seen.json"]
    before = hook(*args).stdout
    move_nic_into_a_pod(tree)
    assert hook(*args).stdout == before
    shutil.rmtree(tree.root / CPUS)
    assert hook(*args).returncode == 2
    assert load(tmp_path / "seen.json") == decode(parse(before))


@pytest.mark.parametrize("junk", [b"\xff\x00", f"{SEAL}=v1.nonsense\nbare".encode()])
def test_unreadable_leftovers_are_reported_and_replaced(tree, features, tmp_path, junk):
    seen = tmp_path / "seen.json"
    features.write_bytes(junk)
    result = hook("--root", tree.root, "--features-dir", features.parent, "--last-seen", seen)
    assert (result.returncode, result.stderr.count("ignoring the last")) == (0, 1)
    assert decode(parse(features.read_text())) == load(seen) == discover(tree.root)


def test_last_seen_never_replaces_somebody_elses_file(tree, tmp_path):
    (tmp_path / "notes").write_text("notes")
    assert hook("--root", tree.root, "--last-seen", tmp_path / "notes").returncode == 2
    assert (tmp_path / "notes").read_text() == "notes"


def test_last_seen_never_replaces_a_special_file(tree, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert hook("--root", tree.root, "--last-seen", tmp_path / "pipe").returncode == 2
    assert (tmp_path / "pipe").is_fifo()


def test_rounds_remember_nics(tree):
    add_nic(tree)
    publisher = Publisher(tree.root, NO_HINTS, [outlet := Outlet()])
    publisher.round()
    move_nic_into_a_pod(tree)
    publisher.round()
    assert [decode(labels).nics[0].name for labels in outlet.written] == ["ens1", "ens1"]


def test_an_outlet_is_not_overwritten_until_it_has_been_read(tree):
    add_nic(tree)
    before = discover(tree.root)
    move_nic_into_a_pod(tree)
    late, other = Outlet(before), Outlet()
    publisher = Publisher(tree.root, NO_HINTS, [late, other])
    late.reachable = False
    publisher.round()
    late.reachable = True
    publisher.round()
    assert late.written == [encode(before)]
    assert other.written == [encode(discover(tree.root)), encode(before)]
