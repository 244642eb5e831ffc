import json
import random
from itertools import combinations

import pytest
from msgspec.structs import replace

from isolcpuset.placement.cache.cache import Placement
from isolcpuset.placement.cycle import preempt
from isolcpuset.placement.cycle.preempt import cheapest_eviction
from isolcpuset.placement.cycle.schedule import schedule
from tests.placement.machines import cache_of, gpu, machine, nic, node, pod

QUADS = machine(gpus=[gpu()] * 8)
SMALL = machine(
    (3, 3),
    gpus=[gpu(0, 0), gpu(0, 1), gpu(1, 0), gpu(1, 0)],
    nics=[nic(0, 0), nic(1, 0, vfs=2)],
    pages=(3, 2),
)


def holder(name, on, gpus, priority=0):
    held = {"version": 1, "groups": [{"gpus": [{"index": index} for index in gpus]}]}
    return pod(name, allocation=json.dumps(held), nodeName=on, priority=priority)


def running(nodes, pods):
    fleet = cache_of(*nodes)
    for each in pods:
        fleet.confirm(each)
    return fleet


def gpus_of(allocation):
    return sorted(gpu.index for group in allocation.groups for gpu in group.gpus)


def random_pod(rng, name, scale):
    groups = [
        {
            "cpus": rng.randint(0, scale),
            "smt": rng.random() < 0.3,
            "gpus": rng.randint(0, min(scale, 2)),
            "nics": [{"rx": 20 * scale}] * (rng.random() < 0.3),
            "hugepages": {"1Gi": f"{rng.choice([0, 0, 1, 2])}Gi"},
            "align": rng.choice(["numa", "numa", "pcie", "none"]),
        }
        for _ in range(rng.choice([1, 1, 2]))
    ]
    containers = [{"resources": {"requests": {"cpu": rng.choice([0, 0, 1, scale])}}}]
    request = json.dumps({"groups": groups}) if rng.random() < 0.85 else None
    return pod(name, request, priority=rng.choice([0, 0, 1, 2]), containers=containers)


def random_case(seed):
    rng = random.Random(seed)
    nodes, pods = [node(name, SMALL) for name in "abc"], []
    for each in nodes:
        if pods and rng.random() < 0.4:
            twins = [p for p in pods if p.node == "a"]
            names = [each.name + p.name for p in twins]
            pods += [
                replace(p, uid=n, name=n, node=each.name) for p, n in zip(twins, names, strict=True)
            ]
            continue
        fleet = cache_of(each)
        for number in range(14):
            filler = random_pod(rng, f"{each.name}{number}", 1)
            if len(fleet.pods()) < 6 and isinstance(seat := schedule(fleet, filler), Placement):
                fleet.assume(filler, seat)
        pods += fleet.pods()
    guarded = {p.uid for p in pods if rng.random() < 0.3}
    budget = rng.choice([0, 1, 99])
    waiting = random_pod(rng, "waiting", rng.choice([2, 3]))
    return nodes, pods, waiting, lambda victims: sum(v.uid in guarded for v in victims) <= budget


def humble(other):
    return other.priority < 2


def seat_without(each, pods, victims, waiting):
    """On a fleet built afresh, so that nothing rests on `Trial`."""
    rest = [p for p in pods if p.node == each.name and p not in victims]
    seat = schedule(running([each], rest), waiting)
    return seat.allocation if isinstance(seat, Placement) else None


def rank(name, victims, allocation):
    held = sum(len(gpus_of(victim.allocation)) for victim in victims)
    return max(v.priority for v in victims), len(victims), held, name, gpus_of(allocation)


def test_no_subset_is_cheaper():
    found = 0
    for seed in range(150):
        nodes, pods, waiting, allowed = random_case(seed)
        ranks = [
            rank(each.name, victims, allocation)
            for each in nodes
            if not seat_without(each, pods, (), waiting)
            for size in range(1, 7)
            for victims in combinations([p for p in pods if p.node == each.name], size)
            if all(map(humble, victims)) and allowed(victims)
            if (allocation := seat_without(each, pods, victims, waiting))
        ]
        best = cheapest_eviction(running(nodes, pods), waiting, humble, allowed=allowed)
        got = best and rank(best.node, best.victims, best.allocation)
        assert got == min(ranks, default=None), seed
        found += bool(best)
    assert found > 40


def test_out_of_steps_no_victim_is_needless(monkeypatch):
    monkeypatch.setattr(preempt, "NODE_STEPS", 0)
    found = 0
    for seed in range(80):
        nodes, pods, waiting, allowed = random_case(seed)
        fleet = running(nodes, pods)
        if best := cheapest_eviction(fleet, waiting, humble, allowed=allowed):
            found += 1
            where, victims = fleet.node(best.node), best.victims
            assert allowed(victims)
            assert seat_without(where, pods, victims, waiting) == best.allocation
            for fewer in combinations(victims, len(victims) - 1):
                assert not seat_without(where, pods, fewer, waiting)
    assert found > 20


@pytest.mark.parametrize(
    ("priority", "victims", "gpus"), [(0, ["c"], [4, 5, 6, 7]), (1, ["a", "b"], [0, 1, 2, 3])]
)
def test_a_partition_is_freed_at_least_cost(priority, victims, gpus):
    quads = node("n", QUADS, extra_labels={"isolcpuset.io/gpu-partitions": "two-quads"})
    pods = [holder("a", "n", [0]), holder("b", "n", [2, 3]), holder("c", "n", [4], priority)]
    best = cheapest_eviction(running([quads], pods), pod("p", "groups: [{gpus: 4}]"), humble)
    assert ([victim.name for victim in best.victims], gpus_of(best.allocation)) == (victims, gpus)


def test_many_small_pods_make_room_for_a_large_one():
    def asking(name, cpu, **spec):
        return pod(name, containers=[{"resources": {"requests": {"cpu": cpu}}}], **spec)

    fleet = running([node()], [asking(f"p{n}", "40m", nodeName="n") for n in range(100)])
    assert len(cheapest_eviction(fleet, asking("large", "2"), humble).victims) == 50
    assert cheapest_eviction(fleet, asking("large", "2"), lambda other: False) is None
    assert cheapest_eviction(fleet, asking("huge", "5"), humble) is None
