import json
import shutil

import pytest

from isolcpuset.discovery.machine import discover
from isolcpuset.errors import InputError
from isolcpuset.host.cpus import kernel_isolated
from isolcpuset.topology.labels import encode
from isolcpuset.topology.model import Gpu, Hugepages, NumaNode, Vf
from tests.sysfs_tree import CPUS, SysfsTree

NODES = "sys/devices/system/node"


@pytest.fixture
def tree(tmp_path):
    return SysfsTree(tmp_path).cpus("0-15")


def offered(tree):
    return {nic.name for nic in discover(tree.root).nics if nic.offered()}


@pytest.mark.parametrize(
    ("cmdline", "expected"),
    [
        ("isolcpus=managed_irq,domain,4-N", "4-15"),
        ("tuned.non_isolcpus=3 isolcpus=nohz,1,5-6 quiet", "1,5-6"),
        ("isolcpus=0-11:2/4", "0-1,4-5,8-9"),
        ("isolcpus=2,N", "2,15"),
        ("isolcpus=N,2", "2"),  # "Skipped unknown flag N"
        ("isolcpus=domain,all:1/8", ""),  # "Invalid flag all:1/8"
        ('"isolcpus=2-3"', "2-3"),
        ('note="a isolcpus=2 b"', ""),
        ("quiet -- isolcpus=2", ""),
        ("isolcpus=4-16", ""),
        ("isolcpus=7-2", ""),
        ("isolcpus=domain", ""),
    ],
)
def test_isolcpus_syntax(tree, cmdline, expected):
    tree.write("proc", cmdline=cmdline)
    tree.write(CPUS, isolated="")
    assert str(kernel_isolated(tree.root)) == expected


def test_n_is_the_last_possible_cpu_and_only_online_cpus_are_published(tree):
    tree.write("proc", cmdline="isolcpus=12-N")
    tree.write(CPUS, possible="0-31")
    assert str(kernel_isolated(tree.root)) == "12-31"
    assert str(discover(tree.root).isolated) == "12-15"


def test_the_daemon_outranks_sysfs_which_outranks_the_command_line(tree):
    tree.write("proc", cmdline="isolcpus=1")
    tree.write(CPUS, isolated="8-9")
    assert str(discover(tree.root).isolated) == "8-9"
    node = {"version": 1, "isolated": "2-7", "hostReserve": "6-7"}
    tree.write("run/isolcpuset", **{"node.json": json.dumps(node)})
    assert str(discover(tree.root).isolated) == "2-5"


@pytest.mark.parametrize("text", ["", "{", '{"version":2}', '{"version":1,"isolated":"x"}'])
def test_a_broken_node_file_is_not_mistaken_for_an_absent_one(tree, text):
    tree.write("run/isolcpuset", **{"node.json": text})
    with pytest.raises(InputError, match=r"node\.json"):
        discover(tree.root)


def test_cores_come_from_siblings_and_offline_cpus_are_left_out(tmp_path):
    tree = SysfsTree(tmp_path)
    for cpu, siblings in enumerate(["0-1", "0-1", "2-3"]):
        tree.write(
            f"{CPUS}/cpu{cpu}/topology",
            core_id=0,
            thread_siblings_list=siblings,
            core_siblings="3" if cpu < 2 else "c",
        )
    tree.write(f"{CPUS}/cpu3", online=0)
    found = [(cpu.id, cpu.core, cpu.socket, cpu.numa) for cpu in discover(tmp_path).cpus]
    assert found == [(0, 0, 0, 0), (1, 0, 0, 0), (2, 1, 1, 0)]


def test_a_cpu_in_two_nodes_is_in_neither(tmp_path):
    SysfsTree(tmp_path).cpus("0-1", "1-2")
    assert [cpu.numa for cpu in discover(tmp_path).cpus] == [0, None, 1]


def test_memory_and_hugepages(tmp_path):
    tree = SysfsTree(tmp_path).cpus("0-1", "")
    tree.write(f"{NODES}/node0", meminfo="Node 0 MemTotal:        0 kB")
    tree.write(f"{NODES}/node1", meminfo="Node 1 MemTotal:  16500000 kB")
    pools = f"{NODES}/node1/hugepages"
    tree.write(f"{pools}/hugepages-1048576kB", nr_hugepages=4)
    tree.write(f"{pools}/hugepages-2048kB", nr_hugepages=100, surplus_hugepages=36)
    tree.write(f"{pools}/hugepages-64kB", nr_hugepages=0)
    topology = discover(tmp_path)
    assert topology.numa_nodes == (NumaNode(0, 0), NumaNode(1, 16))
    assert topology.hugepages == (Hugepages(1, "2Mi", 64), Hugepages(1, "1Gi", 4))


@pytest.mark.parametrize("numa_node", [-1, 7])
@pytest.mark.parametrize(("nodes", "locality"), [(["0-3"], 0), (["0-1", "2-3"], None)])
def test_unknown_stays_unknown(tmp_path, numa_node, nodes, locality):
    tree = SysfsTree(tmp_path).cpus(*nodes)
    netdev = tree.netdev("eth0", tree.pci("0000:01:00.0", numa_node=numa_node))
    (netdev / "speed").mkdir()  # every read fails, even root's
    tree.write("sys/class/net", bonding_masters="bond0")
    topology = discover(tmp_path)
    assert [(nic.name, nic.gbps) for nic in topology.nics] == [("eth0", None)]
    assert topology.pci[0].numa is None
    assert topology.locality(topology.pci[0]) == locality


def test_vfs_stay_while_pods_hold_them(tree):
    pf = tree.pci("0000:01:00.0", current_link_speed="8.0 GT/s PCIe", current_link_width=8)
    tree.netdev("ens1", pf, speed=25000)
    addresses = [f"0000:01:{1 + n // 8:02x}.{n % 8}" for n in range(12)]
    netdevs = [tree.netdev(f"v{n}", tree.vf(pf, n, vf)) for n, vf in enumerate(addresses)]
    before = discover(tree.root)
    for netdev in netdevs[:3]:
        shutil.rmtree(netdev)
        (tree.root / "sys/class/net" / netdev.name).unlink()
    assert encode(discover(tree.root)) == encode(before)
    assert [(nic.name, nic.gbps, list(nic.vfs)) for nic in before.nics] == [("ens1", 25, addresses)]
    assert {device.gbps for device in before.pci} == {63}


def test_a_pf_without_a_netdev_is_listed_with_its_vfs(tree):
    vf = tree.vf(tree.pci("0000:01:00.0"), 0, "0000:01:00.1")
    tree.link(vf / "driver", "sys/bus/pci/drivers/vfio-pci")
    tree.link(vf / "iommu_group", "sys/kernel/iommu_groups/41")
    [nic] = discover(tree.root).nics
    assert (nic.name, nic.vf_details) == (None, (Vf("0000:01:00.1", "vfio-pci", 41),))


def test_a_representor_does_not_name_its_pf(tree):
    pf = tree.pci("0000:01:00.0")
    tree.netdev("eth0", pf, phys_port_name="pf0vf0")
    tree.netdev("ens1f0np0", pf, phys_port_name="p0")
    assert offered(tree) == {"ens1f0np0"}


@pytest.fixture
def ports(tree):
    return [
        tree.netdev(f"eth{n}", tree.pci(f"0000:00:0{n}.0") / f"virtio{n}", speed=-1)
        for n in range(3)
    ]


def test_the_bond_under_the_primary_vlan_is_withheld(tree, ports):
    bond = tree.netdev("bond0")
    tree.link(tree.netdev("bond0.7") / "lower_bond0", bond)
    for port in ports[:2]:
        tree.link(port / "master", bond)
    tree.routes(default=["bond0.7"], local=["eth2"])
    assert offered(tree) == {"eth2"}


def test_the_ports_of_open_vswitch_are_withheld(tree, ports):
    tree.netdev("br-ex")
    tree.link(ports[1] / "master", tree.netdev("ovs-system"))
    tree.routes(default=["br-ex"])
    assert offered(tree) == {"eth0", "eth2"}


def test_routes_are_those_of_init_not_of_the_reader(tree, ports):
    tree.routes(default=["eth0"])
    tree.routes(default=["eth1"], folder="proc/1/net")
    assert offered(tree) == {"eth0", "eth2"}


def test_an_ipv6_default_route_makes_a_primary(tree, ports):
    zero = "0" * 32
    tree.write("proc/net", ipv6_route=f"{zero} 00 {zero} 00 {zero} 400 1 0 3 eth2")
    assert offered(tree) == {"eth0", "eth1"}


def test_without_a_default_route_any_route_counts_and_a_down_link_is_never_offered(tree, ports):
    tree.routes(local=["eth0"])
    tree.write(ports[1], operstate="down")
    tree.write(ports[2], operstate="unknown", carrier=1)
    assert offered(tree) == {"eth2"}


def test_a_vf_that_is_the_primary_is_withheld_alone(tree):
    pf = tree.pci("0000:01:00.0")
    tree.netdev("v0", tree.vf(pf, 0, "0000:01:00.1"))
    tree.vf(pf, 1, "0000:01:00.2")
    tree.routes(default=["v0"])
    assert discover(tree.root).nics[0].offered_vfs() == ("0000:01:00.2",)


def test_gpus_are_told_from_consoles_and_named_by_their_driver(tree):
    tree.pci("0000:00:02.0", "030000", "8086")
    tree.pci("0000:01:00.0", "030000", "1a03")
    tree.pci("0000:02:00.0", "038000", "1af4")
    tree.pci("0000:03:00.0", "030000", "1002", device="0x515e")
    tree.pci("0000:04:00.0", "030000", "10de")
    tree.pci("0000:05:00.0", "030200", "10de")
    tree.pci("0000:06:00.0", "120000", "1002", product_name="AMD Instinct MI300X")
    tree.write(
        "proc/driver/nvidia/gpus/0000:04:00.0",
        information="Model: \t\t TITAN X (Pascal)\nGPU UUID: \t GPU-6f1c\nDevice Minor: \t 6",
    )
    tree.write(
        "proc/driver/nvidia/gpus/0000:05:00.0",
        information="Model: \t\t Unknown\nGPU UUID: \t GPU-????????-????\nDevice Minor: \t 0",
    )
    assert discover(tree.root).gpus == (
        Gpu(0, "0000:04:00.0", 6, "TITAN X (Pascal)", "GPU-6f1c"),
        Gpu(1, "0000:05:00.0", 0),
        Gpu(2, "0000:06:00.0", model="AMD Instinct MI300X"),
    )


def test_an_idle_gpu_counts_at_the_speed_of_its_slower_end(tree):
    chain = ("0000:17:00.0", "0000:18:00.0", "0000:19:08.0")
    link = {"current_link_speed": "2.5 GT/s PCIe", "current_link_width": 16}
    for depth in range(1, 4):
        tree.pci("/".join(chain[:depth]), "060400", max_link_speed="8.0 GT/s PCIe", **link)
    path = "/".join([*chain, "0000:1a:00.0"])
    tree.pci(path, "030200", "10de", max_link_speed="16.0 GT/s PCIe", **link)
    switch, gpu = discover(tree.root).pci
    assert (switch.address, switch.gbps, switch.bridges) == (chain[1], 126, chain[:1])
    assert (gpu.gbps, gpu.bridges) == (126, chain)


def test_bridges_start_below_a_vmd_controller(tree):
    tree.pci("0000:00:0e.0/pci10000:00/10000:00:02.0/10000:01:00.0")
    assert discover(tree.root).pci[0].bridges == ("10000:00:02.0",)


def test_an_unreadable_device_is_reported_and_the_rest_are_found(tree, caplog):
    (tree.pci("0000:01:00.0") / "class").unlink()
    tree.pci("0000:02:00.0")
    assert [nic.address for nic in discover(tree.root).nics] == ["0000:02:00.0"]
    assert "0000:01:00.0" in caplog.text
