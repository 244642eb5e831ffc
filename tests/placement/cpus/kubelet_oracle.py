"""The kubelet's CPU selection, step by step on plain sets, with no pruning."""

from itertools import combinations
from math import ceil, floor, sqrt


class Kubelet:
    def __init__(self, topology):
        self.units = {"numa": {}, "socket": {}, "l3": {}, "core": {}}
        for cpu in topology.cpus:
            for kind, units in self.units.items():
                units.setdefault(getattr(cpu, kind) or 0, set()).add(cpu.id)
        self.units["core"] = {min(core): core for core in self.units["core"].values()}
        self.size = len(topology.cpus)
        numa_first = len(self.units["socket"]) >= len(self.units["numa"])
        self.levels = ["numa", "socket", "core"] if numa_first else ["socket", "numa", "core"]

    def order(self, kind, free):
        if kind == self.levels[0]:
            parents = [free]
        else:
            above = "numa" if kind == "l3" else self.levels[self.levels.index(kind) - 1]
            parents = self.order(above, free)
        ranked = sorted(self.units[kind].items(), key=lambda u: (len(u[1] & free), u[0]))
        listed = []
        for parent in parents:
            listed += [cpus for _, cpus in ranked if cpus & parent & free and cpus not in listed]
        return listed

    def packed(self, free, n, policy="packed"):
        taken = set()

        def whole(kind):
            for unit in self.order(kind, free - taken):
                if unit <= free - taken and len(unit) <= n - len(taken):
                    taken.update(unit)

        whole(self.levels[0])
        whole(self.levels[1])
        for group in self.order("l3", free - taken) if policy == "packed-l3" else []:
            if n - len(taken) >= self.size // len(self.units["l3"]):
                whole("l3")
            m, t = n - len(taken), self.size // len(self.units["core"])
            cores = [core & group & free - taken for _, core in sorted(self.units["core"].items())]
            cpus = set().union(*[core for core in cores if core][: ceil(m / t)])
            if m % 2 and t > 1 and len(cpus) > m:
                cpus.remove(max(cpus))
            if len(cpus) == m:
                taken.update(cpus)
        if policy != "spread-cores":
            whole("core")
        rest = free - taken
        units = self.order("socket" if policy == "spread-cores" else "core", rest)
        return taken | set([cpu for unit in units for cpu in sorted(unit & rest)][: n - len(taken)])

    def distributed(self, free, n, g):
        if n % g or not n:
            return self.packed(free, n)
        nodes = self.order("numa", free)
        f = [len(node & free) for node in nodes]
        per_node = ceil(ceil(self.size / g) / len(self.units["numa"]))
        for k in range(ceil(n // g / per_node), min(n // g, len(nodes)) + 1):
            d = n // k // g * g
            options = [
                (score, members, turns)
                for members in combinations(range(len(nodes)), k)
                if sum(f[i] // g * g for i in members) >= n and all(f[i] >= d for i in members)
                for score, turns in remainders(f, members, d, n - k * d, g)
            ]
            if options:
                _, members, turns = min(options, key=lambda option: option[0])
                taken = set()
                for i, count in [(i, d) for i in members] + [(i, g) for i in turns]:
                    taken |= self.packed(nodes[i] & free - taken, count)
                return taken
        return self.packed(free, n)


def remainders(f, members, d, r, g):
    a = [count - d * (i in members) for i, count in enumerate(f)]
    if not r:
        yield balance(a), []
        return
    able = [i for i in members if a[i] >= g]
    for size in range(len(able), 0, -1):
        for subset in combinations(able, size):
            if sum(a[i] // g * g for i in subset) >= r:
                copy, turns = list(a), []
                for i in subset * r:
                    if len(turns) * g < r and copy[i] >= g:
                        copy[i] -= g
                        turns.append(i)
                yield balance(copy), turns


def balance(a):
    mean = floor(sum(a) * 1000 / len(a) + 0.5) / 1000
    return floor(sqrt(sum((x - mean) ** 2 for x in a) / len(a)) * 1000 + 0.5)
