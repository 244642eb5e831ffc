import io
import tarfile
from pathlib import Path

import pytest

from isolcpuset.discovery import capture
from isolcpuset.discovery.machine import discover
from isolcpuset.errors import InputError
from isolcpuset.host import sysfs
from tests.discovery.test_devices import CHAIN, config_space
from tests.sysfs_tree import SysfsTree


def round_trip(root, archive):
    with sysfs.recording() as journal:
        topology = discover(root)
    capture.save(archive, root, journal)
    with capture.opened(archive) as folder:
        assert discover(folder) == topology
    return topology


def test_this_machine_reads_back(tmp_path):
    round_trip(Path("/"), tmp_path / "here.tar.gz")


def test_a_capture_holds_no_serial_number_or_ip_address(tmp_path):
    tree = SysfsTree(tmp_path / "root").cpus("0-3")
    tree.write("proc", cpuinfo="model name: Pi\nSerial: SERIAL42", cmdline="id=SERIAL42 isolcpus=3")
    (tree.pci(CHAIN, "060400") / "config").write_bytes(config_space(0x1D))
    port = tree.netdev("eth0", tree.pci(f"{CHAIN}/0000:1a:00.0", vpd="SERIAL42"))
    tree.link(tree.netdev("vlan7") / "lower_eth0", port)
    tree.routes(default=["vlan7"])
    topology = round_trip(tree.root, tmp_path / "node.tar.gz")
    assert (topology.cpu_model, str(topology.isolated)) == ("Pi", "3")
    assert topology.nics[0].withheld
    assert topology.pci[0].acs_redirect
    with tarfile.open(tmp_path / "node.tar.gz") as archive:
        content = b"".join(archive.extractfile(each).read() for each in archive if each.isfile())
    assert b"SERIAL42" not in content
    assert b"0100000A" not in content


def archive_of(path, *members):
    with tarfile.open(path, "w") as archive:
        for name, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = (
                (tarfile.SYMTYPE, link) if link else (tarfile.REGTYPE, "")
            )
            archive.addfile(member, io.BytesIO())
    return path


def test_nothing_in_an_archive_leads_out_of_it(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    members = [
        ("sys/devices/x", ""),
        ("a", str(outside)),
        ("a/file", ""),
        ("b", "../.."),
        ("c", "/"),
    ]
    with capture.opened(archive_of(tmp_path / "a.tar", *members)) as folder:
        assert not [path for path in folder.iterdir() if path.is_symlink()]
    assert not list(outside.iterdir())
    with (
        pytest.raises(InputError, match="outside it"),
        capture.opened(archive_of(tmp_path / "b.tar", ("../file", ""))),
    ):
        pass


@pytest.mark.parametrize("cut", [0, 0.02, 0.5])
def test_a_broken_archive_is_refused(tmp_path, cut):
    archive = tmp_path / "node.tar.gz"
    round_trip(Path("/"), archive)
    archive.write_bytes(archive.read_bytes()[: int(cut * archive.stat().st_size)])
    with pytest.raises(InputError, match="cannot unpack"), capture.opened(archive):
        pass
