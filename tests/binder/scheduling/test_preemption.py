"""Searches for victims that take more than one budget, and evictions that would be in vain."""

import json
import random

from benchmarks import hard
from isolcpuset.binder.scheduling.queue import Decision
from isolcpuset.kube.watch import Changed, Deleted, Identity, Listed
from isolcpuset.topology.cpuset import CpuSet
from tests.binder.scheduling.world import World, bound, node, pod
from tests.kube.sandbox import ALLOCATION, REQUEST

URGENT = pod("urgent", {REQUEST: hard.HARD_REQUEST}, priority=9)


def holder(uid, node_name, cpus, priority):
    held = json.dumps({"version": 1, "groups": [{"cpus": str(cpus)}]})
    return pod(uid, {ALLOCATION: held}, nodeName=node_name, priority=priority)


def leaving(name, allocation, *, to_victim):
    """A pod that may not be evicted, and perhaps one that may, on the cores that it leaves."""
    held = CpuSet.parse(json.loads(allocation)["groups"][0]["cpus"])
    victim = holder(f"victim-{name}", name, hard.EIGHT_NUMA.isolated - held, 0)
    return [holder(f"stays-{name}", name, held, 9), *[victim] * to_victim]


def victims_until_bound(pods, tries=30):
    world, victims = World(), []
    names = {each.spec.node_name for each in pods}
    world.nodes(Listed([node(name, machine=hard.EIGHT_NUMA) for name in names], []))
    world.pods(Listed([*pods, URGENT], []))
    for _ in range(tries):
        for outcome in world.outcomes():
            if isinstance(outcome, Decision):
                return victims, [message for _, message in world.told]
            victims += [victim.uid for victim in outcome.victims]
            world.pods(Deleted(Identity(victims[-1])))
        world.now += world.scheduler.idle_for()
    raise AssertionError(f"not bound after evicting {victims}")


def hard_nodes(count, **options):
    rng = random.Random(1)
    nodes = (leaving(f"h{n}", hard.allocation_leaving(rng), **options) for n in range(count))
    return [each for pods in nodes for each in pods]


def test_hard_nodes_hide_no_easy_victim():
    easy = holder("easy", "z", hard.EIGHT_NUMA.isolated, 0)
    victims, told = victims_until_bound([*hard_nodes(12, to_victim=True), easy])
    assert victims == ["easy"]
    assert any("not all nodes have been searched" in message for message in told)


def test_the_nominated_node_is_searched_first_and_as_far_as_when_it_was_chosen():
    tight = CpuSet(
        16 * numa + cpu
        for numa, left in enumerate([15, 12, 10, 14, 5, 15, 8, 15])
        for cpu in range(left)
    )
    pods = holder("stays", "z", hard.EIGHT_NUMA.isolated - tight, 9), holder("goes", "z", tight, 0)
    assert victims_until_bound([*hard_nodes(4, to_victim=False), *pods])[0] == ["goes"]


def test_a_pod_whose_bindings_are_refused_stops_evicting():
    world, evicted = World(pod("low-0")), 0
    world.pods(Changed(bound(*world.outcomes())))
    world.pods(Changed(pod("barred", priority=9)))
    for _ in range(30):
        for outcome in world.outcomes():
            if not isinstance(outcome, Decision):
                world.pods(Deleted(Identity(outcome.victims[0].uid)))
                world.pods(Changed(pod(f"low-{(evicted := evicted + 1)}")))
            elif outcome.pod.uid == "barred":
                world.state.bind_failed(outcome, "not today", rejected=True)
            else:
                world.pods(Changed(bound(outcome)))
        world.now += 0.3
    assert evicted == 2
