"""The hook as a user runs it, and a machine whose NIC a pod can take."""

import shutil
import subprocess
import sys

HOOK = [sys.executable, "-c", "from nfd_hooks.main import main; main()"]


def hook(*args):
    return subprocess.run([*HOOK, *args], capture_output=True, text=True, timeout=120)


def parse(text):
    return dict(line.split("=") for line in text.splitlines() if not line.startswith("#"))


def add_nic(tree):
    tree.netdev("ens1", tree.pci("0000:01:00.0"), speed=25000, address="02:00:00:00:00:01")


def move_nic_into_a_pod(tree):
    shutil.rmtree((tree.root / "sys/class/net/ens1").resolve())
    (tree.root / "sys/class/net/ens1").unlink()
