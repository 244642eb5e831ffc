"""Discovery and the hook on a real kernel, against hwloc and pciutils."""

import re
from xml.etree import ElementTree

import pytest

from isolcpuset.topology.document import to_document
from isolcpuset.topology.labels import decode
from rig.process import wait_for

FOLDER = "/run/hook-test"
HOOK = f"isolcpuset-nfd-hook --features-dir {FOLDER}"
NIC = "0000:86:00.0"  # the second NUMA node's e1000e
DEVICE = f"/sys/bus/pci/devices/{NIC}"
NETDEV = f"$(ls {DEVICE}/net)"
JAIL = "cat /sys/fs/cgroup/system.slice/cpuset.cpus.effective"


def discovered(guest):
    return to_document(topology(guest.run("isolcpuset-nfd-hook").stdout))


def test_cpus_and_devices_agree_with_lstopo(guest):
    ours = discovered(guest)
    xml = ElementTree.fromstring(guest.run("lstopo-no-graphics --disallowed --of xml").stdout)

    def objects(kind, below=xml):
        return below.findall(f".//object[@type='{kind}']")

    def bits(mask):
        return [n for n in range(8) if int(mask, 16) >> n & 1]

    def groups(field):
        units = {cpu[field] for cpu in ours["cpus"]}
        return {unit: [cpu["id"] for cpu in ours["cpus"] if cpu[field] == unit] for unit in units}

    for field, kind in (("core", "Core"), ("socket", "Package"), ("l3", "L3Cache")):
        assert sorted(groups(field).values()) == sorted(
            bits(o.get("cpuset")) for o in objects(kind)
        )
    nodes = {int(node.get("os_index")): bits(node.get("cpuset")) for node in objects("NUMANode")}
    assert groups("numa") == nodes

    def devices(parent, nodeset, bridges):
        for child in parent.findall("object"):
            address = child.get("pci_busid")
            if child.get("type") == "PCIDev":
                code, vendor = re.match(r"(\w+) \[(\w+):", child.get("pci_type")).groups()
                if code.startswith(("02", "03")):
                    yield address, (code, vendor, bits(nodeset), bridges)
            chain = [*bridges, address] if address else bridges
            yield from devices(child, child.get("nodeset", nodeset), chain)

    listed = {
        device["address"]: (device["class"], device["vendor"], [device["numa"]], device["bridges"])
        for device in ours["pci"]
        if device["class"] != "0604"
    }
    assert listed == dict(devices(xml, None, []))
    assert len(listed) == 4


def test_acs_agrees_with_lspci(guest):
    listed = discovered(guest)["pci"]
    ports = {bridge for device in listed for bridge in device.get("bridges", [])}
    reports = {
        text.split()[0]: text for text in guest.run("lspci -Dvvv").stdout.strip().split("\n\n")
    }
    downstream = {port for port in ports if "Downstream Port" in reports[port]}
    redirect = re.compile(r"ACSCtl:.*(ReqRedir|CmpltRedir|EgressCtrl)\+")
    assert downstream
    assert {device["address"] for device in listed if device.get("acsRedirect")} == {
        port for port in downstream if redirect.search(reports[port])
    }


class Hook:
    """Its interval is an hour, so every round but the first comes from a uevent."""

    def __init__(self, guest):
        self.guest = guest
        self.cleanups = [f"rm -r {FOLDER}", "systemctl stop hook-test"]

    def start(self):
        self.after(f"mkdir -p {FOLDER}; systemd-run -qG --unit=hook-test {HOOK} --interval 3600")

    def read(self):
        """The expiry time, and the labels."""
        text = self.guest.run(f"cat {FOLDER}/isolcpuset", check=False).stdout
        return text.partition("\n")[::2]

    def after(self, script, until=lambda labels: True):
        """The labels of a round that follows the script."""
        before, _ = self.read()
        self.guest.run(script)

        def written():
            expiry, labels = self.read()
            return expiry != before and until(labels) and labels

        return wait_for(written, f"a round after `{script}`", timeout=90, every=0.5)


@pytest.fixture
def hook(guest):
    hook = Hook(guest)
    yield hook
    if guest.alive:
        guest.run("\n".join(reversed(hook.cleanups)), check=False)
        assert "Traceback" not in guest.journal("hook-test")


def topology(labels):
    return decode(dict(line.split("=") for line in labels.splitlines()))


def nics(labels):
    return {nic.address: nic for nic in topology(labels).nics}


@pytest.mark.full
def test_labels_follow_hot_plug_without_a_restart(guest, hook):
    hook.start()
    _, whole = hook.read()
    jail = guest.run(JAIL).stdout
    rescan, online = "echo 1 >/sys/bus/pci/rescan", "echo 1 >/sys/devices/system/cpu/cpu5/online"
    hook.cleanups += ["udevadm settle", rescan, online]
    assert NIC in nics(whole)

    less = hook.after(f"echo 1 >{DEVICE}/remove", lambda labels: NIC not in nics(labels))
    assert nics(less).keys() == nics(whole).keys() - {NIC}
    hook.after(rescan, lambda labels: labels == whole)

    less = hook.after(online.replace("echo 1", "echo 0"), lambda labels: labels != whole)
    assert str(topology(less).online()) == "0-4,6-7"
    hook.after(online, lambda labels: labels == whole)
    wait_for(lambda: guest.run(JAIL).stdout == jail, "the jail to regain CPU 5", timeout=90)


@pytest.mark.full
def test_a_nic_in_a_pod_keeps_its_labels_across_a_restart(guest, hook):
    name = guest.run(f"echo {NETDEV}").stdout.strip()
    hook.cleanups += [
        f"ip link set {name} down",
        "ip netns delete hook-test",
        f"ip -n hook-test link set {name} netns 1",
    ]
    guest.run(f"ip netns add hook-test; ip link set {name} up")
    guest.run(f"until grep -qx up {DEVICE}/net/*/operstate; do sleep 0.2; done", timeout=60)
    hook.start()
    _, before = hook.read()
    nic = nics(before)[NIC]
    assert (nic.name, nic.mac, nic.gbps, nic.link) == (name, "52:54:00:00:01:02", 1, "up")

    assert hook.after(f"ip link set {name} netns hook-test") == before
    assert guest.run(f"echo {NETDEV}").stdout.strip() == ""
    assert hook.after("systemctl restart hook-test") == before
