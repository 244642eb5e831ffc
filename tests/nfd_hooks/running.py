"""The hook as a user runs it, and a machine whose NIC a pod can take."""

import shutil
import subprocess
import sys
import zlib
from unittest.mock import patch

from isolcpuset.topology.labels import decode, encode

HOOK = [sys.executable, "-c", "from nfd_hooks.main import main; main()"]


def hook(*args):
    return subprocess.run([*HOOK, *args], capture_output=True, text=True, timeout=120)


def parse(text):
    return dict(line.split("=") for line in text.splitlines() if not line.startswith("#"))


def recompressed(labels):
    """As a build of zlib that compresses differently would have written them."""
    real = zlib.compressobj
    with patch("zlib.compressobj", lambda _level, **options: real(0, **options)):
        other = encode(decode(labels))
    assert other != labels
    return other


def add_nic(tree):
    tree.netdev("ens1", tree.pci("0000:01:00.0"), speed=25000, address="02:00:00:00:00:01")


def move_nic_into_a_pod(tree):
    shutil.rmtree((tree.root / "sys/class/net/ens1").resolve())
    (tree.root / "sys/class/net/ens1").unlink()
