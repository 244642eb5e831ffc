"""Small machines, laid out as the kernel lays out sysfs and procfs."""

import os

CPUS = "sys/devices/system/cpu"
ROUTE_HEADER = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\tWindow\tIRTT"


class SysfsTree:
    def __init__(self, root):
        self.root = root

    def write(self, folder, **attributes):
        folder = self.root / folder
        folder.mkdir(parents=True, exist_ok=True)
        for name, value in attributes.items():
            (folder / name).write_text(f"{value}\n")
        return folder

    def link(self, path, target):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.path.relpath(self.root / target, path.parent))

    def cpus(self, *nodes):
        """One NUMA node for each list of CPUs. Every CPU is a core."""
        self.write(CPUS, online=",".join(filter(None, nodes)))
        for node, cpus in enumerate(nodes):
            self.write(f"sys/devices/system/node/node{node}", cpulist=cpus)
        return self

    def pci(self, path, code="020000", vendor="8086", **attributes):
        """`path` runs from the root port down to the device."""
        attributes |= {"class": f"0x{code}", "vendor": f"0x{vendor}"}
        device = self.write(f"sys/devices/pci0000:00/{path}", **attributes)
        self.link(f"sys/bus/pci/devices/{device.name}", device)
        return device

    def vf(self, pf, number, address):
        device = self.pci(address)
        self.link(pf / f"virtfn{number}", device)
        self.link(device / "physfn", pf)
        return device

    def netdev(self, name, parent="sys/devices/virtual", **attributes):
        netdev = self.write(self.root / parent / "net" / name, **{"operstate": "up", **attributes})
        self.link(f"sys/class/net/{name}", netdev)
        return netdev

    def routes(self, *, default=(), local=(), folder="proc/net"):
        rows = [f"{name}\t00000000\t0100000A\t0003\t0\t0\t0\t00000000\t0\t0\t0" for name in default]
        rows += [f"{name}\t0000000A\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\t0\t0" for name in local]
        self.write(folder, route="\n".join([ROUTE_HEADER, *rows]))
