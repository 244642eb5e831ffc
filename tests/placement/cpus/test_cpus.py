import json
from random import Random

import pytest

from isolcpuset.api.policy import Policy
from isolcpuset.errors import Error
from isolcpuset.placement.cpus.layout import layout_of
from isolcpuset.placement.cpus.policy import pick
from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.topology.model import Cpu, NumaNode, Topology
from tests.placement.cpus.kubelet_oracle import Kubelet

FOUR_NODES = Topology(tuple(Cpu(c, c % 16, c % 16 // 8, c % 16 // 4) for c in range(32)))


def random_machine(rng):
    """Any SMT width or a mix, either numbering, either nesting, and unknown units."""
    widths = rng.choice([[1], [2], [2], [3], [4], [1, 2]])
    per_node, per_socket, per_l3 = rng.randint(1, 5), rng.randint(1, 12), rng.randint(1, 4)
    cores = range(rng.randint(1, 8 * per_node))
    threads = [(thread, core) for core in cores for thread in range(rng.choice(widths))]
    if rng.random() < 0.5:
        threads.sort()
    sizes = [size if rng.random() < 0.9 else None for size in (per_socket, per_node, per_l3)]
    return Topology(
        tuple(
            Cpu(cpu, 99 - core, *(size and core // size for size in sizes))
            for cpu, (_, core) in enumerate(threads)
        )
    )


def distribute(size, room, count, group=1):
    """The machine, its free CPUs and the choice, when NUMA node i has room[i] of `size` free."""
    cpus = range(size * len(room))
    topology = Topology(tuple(Cpu(c, c // 2, c // size // 4, c // size) for c in cpus))
    free = CpuSet(c for c in cpus if c % size < room[c // size])
    return topology, free, pick(layout_of(topology), free, count, Policy.DISTRIBUTED, group)


def test_the_kubelets_own_vectors(shared_data):
    vectors = json.loads((shared_data / "cpu-assignment/vectors.json").read_text())
    assert len(vectors["cases"]) == 45
    for case in vectors["cases"]:
        rows = vectors["topologies"][case["topology"]]
        cpus = tuple(Cpu(r["cpu"], r["core"], r["socket"], r["numa"], r["l3"]) for r in rows)
        question = (CpuSet(case["available"]), case["count"], Policy(case["strategy"]))
        try:
            answer = list(pick(layout_of(Topology(cpus)), *question, case["group_size"]))
        except Error:
            answer = None
        assert answer == case["expected"], case["id"]


@pytest.mark.parametrize(
    ("free", "count", "policy", "group", "expected"),
    [
        ("0-31", 11, "packed", 1, "0-5,16-20"),
        ("0-31", 11, "distributed", 2, "0-5,16-20"),
        ("1-31", 3, "packed", 1, "1,16-17"),
        ("1-15,17-31", 18, "packed", 1, "1,8-15,17,24-31"),
        ("1-15,17-31", 4, "packed", 1, "1-2,17-18"),
        ("1-15,17-31", 4, "distributed", 1, "4-5,20-21"),
        ("0-31", 10, "distributed", 1, "0-2,4-6,16-17,20-21"),
        ("0-31", 10, "distributed", 2, "0-2,4-5,16-18,20-21"),
        ("1-15,17-31", 14, "distributed", 2, "4-10,20-26"),
        ("0-4,16-18,20", 8, "distributed", 2, "0-2,4,16-18,20"),
    ],
)
def test_worked_examples(free, count, policy, group, expected):
    chosen = pick(layout_of(FOUR_NODES), CpuSet.parse(free), count, Policy(policy), group)
    assert str(chosen) == expected


def test_odd_leftovers_do_not_make_distributed_loop():
    *_, chosen = distribute(8, [7, 7, 6, 4], 22, group=2)
    assert [sum(cpu // 8 == node for cpu in chosen) for node in range(4)] == [6, 6, 6, 4]


def test_numa_nodes_without_cpus_count_for_nothing():
    cpus = tuple(Cpu(c, c, c // 8, c // 8 * 17) for c in range(16))
    topology = Topology(cpus, numa_nodes=tuple(map(NumaNode, range(34))))
    assert str(pick(layout_of(topology), topology.online(), 10, Policy.DISTRIBUTED)) == "0-4,8-12"


@pytest.mark.parametrize("policy", Policy)
def test_the_choice_is_the_kubelets(policy):
    rng = Random(1)
    for _ in range(600):
        topology, density = random_machine(rng), rng.choice([0.5, 0.8, 0.95, 1])
        free = {cpu.id for cpu in topology.cpus if rng.random() < density}
        count, group = rng.randint(0, len(free)), rng.choice([1, 1, 2, 4])
        if policy is Policy.DISTRIBUTED:
            expected = Kubelet(topology).distributed(free, count, group)
        else:
            expected = Kubelet(topology).packed(free, count, policy.value)
        assert set(pick(layout_of(topology), CpuSet(free), count, policy, group)) == expected


def test_pruning_keeps_the_kubelets_choice_among_uneven_nodes():
    rng = Random(2)
    for _ in range(300):
        room = [rng.choice([rng.randint(1, 16), 5, 16]) for _ in range(rng.randint(3, 10))]
        group = rng.choice([1, 2])
        count = rng.randint(1, sum(room) // group) * group
        topology, free, chosen = distribute(16, room, count, group)
        assert set(chosen) == Kubelet(topology).distributed(set(free), count, group)


@pytest.mark.parametrize("nodes", [16, 34])
def test_many_numa_nodes_get_a_valid_choice(nodes):
    rng = Random(nodes)
    for _ in range(20):
        room = [rng.randint(8, 32) for _ in range(nodes)]
        count = rng.randint(1, sum(room))
        _, free, chosen = distribute(32, room, count)
        assert len(chosen) == count
        assert chosen <= free


def test_the_first_of_many_equal_nodes_share_evenly():
    *_, chosen = distribute(8, [8] * 34, 17 * 8 - 5)
    shares = [sum(cpu // 8 == node for cpu in chosen) for node in range(34)]
    assert sorted(shares) == [0] * 17 + [7] * 5 + [8] * 12


@pytest.mark.parametrize("policy", [Policy.PACKED, Policy.PACKED_L3, Policy.DISTRIBUTED])
def test_whole_cores_in_gives_whole_cores_out(policy):
    rng = Random(3)
    for _ in range(500):
        topology = random_machine(rng)
        width = len(rng.choice(topology.cores()))
        cores = [core for core in topology.cores() if len(core) == width and rng.random() < 0.8]
        count = rng.randint(0, len(cores)) * width
        chosen = pick(layout_of(topology), CpuSet.union(cores), count, policy, width)
        assert len(chosen) == count
        assert chosen == CpuSet.union(core for core in cores if core & chosen)
