"""The placement rules by brute force, sharing nothing with the matcher but the data types.

A group is only ever a concrete set of cores, GPUs, NIC slots and pages, which `legal` judges.
"""

from collections import Counter
from itertools import combinations, combinations_with_replacement, product

from isolcpuset.placement.request import Align, Group

GIB = 1 << 30


class Oracle:
    """One node with 1Gi hugepages only. `book` checks an allocation, and then holds it."""

    def __init__(self, topology):
        self.topology = topology
        self.cpu = {cpu.id: cpu for cpu in topology.cpus}
        self.pci = {device.address: device for device in topology.pci}
        self.nodes = sorted({cpu.numa for cpu in topology.cpus})
        self.cores = {self.core_of(cpu) for cpu in self.cpu}
        self.used = Counter()
        self.limit = Counter()
        for core in self.cores:
            self.limit["core", core] = int(all(cpu in topology.isolated for cpu in core))
        for gpu in topology.gpus:
            self.limit["gpu", gpu] = 1
        for pool in topology.hugepages:
            self.limit["pages", pool.numa] = pool.count
        self.slots = [
            (nic, vf)
            for nic in topology.nics
            if nic.gbps and nic.link != "down" and not nic.withheld
            for vf in nic.vfs or [None]
        ]
        for nic, vf in self.slots:
            self.limit["slot", nic, vf] = 1
            self.limit["rx", nic] = self.limit["tx", nic] = nic.gbps * 900_000_000

    def core_of(self, cpu):
        return frozenset(c.id for c in self.topology.cpus if c.core == self.cpu[cpu].core)

    def numa_of(self, device):
        return self.nodes[0] if len(self.nodes) == 1 else self.pci[device.address].numa

    def localities(self, cores, devices, pages):
        return {self.cpu[min(c)].numa for c in cores} | set(map(self.numa_of, devices)) | set(pages)

    def legal(self, group, model, cores, gpus, slots, pages):
        supplied = sum(map(len, cores)) if group.smt else len(cores)
        if supplied < group.cpus or any(model not in (None, gpu.model) for gpu in gpus):
            return False
        devices = [*gpus, *(nic for nic, _ in slots)]
        nodes = self.localities(cores, devices, pages)
        if group.align is not Align.NONE and (len(nodes) != 1 or None in nodes):
            return False
        if group.align is Align.PCIE and len(devices) > 1:
            paths = [self.pci[device.address].bridges for device in devices]
            return all(len(path) >= 3 and path[1] == paths[0][1] for path in paths)
        return True

    def cost(self, group, cores, gpus, slots, pages):
        cost = Counter([("core", core) for core in cores] + [("gpu", gpu) for gpu in gpus])
        cost.update(("pages", numa) for numa in pages)
        for (nic, vf), traffic in zip(slots, group.nics, strict=True):
            cost.update({("slot", nic, vf): 1, ("rx", nic): traffic.rx, ("tx", nic): traffic.tx})
        return cost

    def allows(self, used):
        return all(amount <= self.limit[thing] for thing, amount in used.items())

    def options(self, group, model):
        free = [c for c in self.cores if self.limit["core", c] > self.used["core", c]]
        core_sets = [
            cores
            for size in range(group.cpus + 1)
            for cores in combinations(free, size)
            if all(sum(map(len, cores)) - len(c) < group.cpus or not group.smt for c in cores)
        ]
        for choice in product(
            core_sets,
            combinations(self.topology.gpus, group.gpus),
            product(self.slots, repeat=len(group.nics)),
            combinations_with_replacement(self.nodes, dict(group.hugepages).get(GIB, 0)),
        ):
            if self.legal(group, model, *choice):
                cost = self.cost(group, *choice)
                if self.allows(self.used + cost):
                    yield cost

    def fits(self, request):
        options = [list(self.options(group, request.gpu_model)) for group in all_groups(request)]
        seen = set()

        def extend(step, used):
            state = step, frozenset(used.items())
            if state in seen or not self.allows(used):
                return False
            seen.add(state)
            return step == len(options) or any(extend(step + 1, used + o) for o in options[step])

        return all(options) and extend(0, self.used)

    def book(self, request, allocation):
        grants = [*allocation.groups, *filter(None, [allocation.helpers])]
        for group, grant in zip(all_groups(request), grants, strict=True):
            cores = {self.core_of(cpu) for cpu in grant.cpus}
            assert len(grant.cpus) == group.cpus
            assert set(grant.idle) == set().union(*cores) - set(grant.cpus)
            assert group.smt or len(cores) == group.cpus
            choice = cores, *(([], [], []) if group.name == "helpers" else self.read(group, grant))
            assert self.legal(group, request.gpu_model, *choice)
            self.used += self.cost(group, *choice)
        assert self.allows(self.used)

    def read(self, group, grant):
        by_uuid = {(gpu.index, gpu.uuid): gpu for gpu in self.topology.gpus}
        by_name = {nic.name or nic.address: nic for nic in self.topology.nics}
        gpus = [by_uuid[gpu.index, gpu.uuid] for gpu in grant.gpus]
        slots = [(by_name[nic.name or nic.address], nic.vf) for nic in grant.nics]
        split = grant.hugepages_by_numa or dict.fromkeys(grant.numa, grant.hugepages)
        pages = [n for n, held in split.items() for _ in range(int(held.get("1Gi", "0Gi")[:-2]))]
        assert grant.name == group.name
        assert len(gpus) == group.gpus
        assert len(pages) == dict(group.hugepages).get(GIB, 0)
        assert [(n.rx * 10**9, n.tx * 10**9) for n in grant.nics] == [
            (n.rx, n.tx) for n in group.nics
        ]
        cores = [self.core_of(cpu) for cpu in grant.cpus]
        devices = [*gpus, *(nic for nic, _ in slots)]
        assert set(grant.numa) == self.localities(cores, devices, pages) - {None}
        return gpus, slots, pages


def all_groups(request):
    helpers = Group("helpers", request.helpers.cpus, request.helpers.smt, align=Align.NONE)
    return [*request.groups, *([helpers] if helpers.cpus else [])]
