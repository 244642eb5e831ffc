"""One budget covers a decision. The steps are counted, so nothing here is timed."""

import random

import pytest
from msgspec.structs import replace

from benchmarks import hard
from isolcpuset.placement.allocator.budget import DECISION_STEPS, Budget
from isolcpuset.placement.cache.cache import Placement
from isolcpuset.placement.cycle import schedule as cycle
from isolcpuset.placement.cycle.schedule import TOO_MANY_RULES, schedule
from isolcpuset.placement.model.affinity import PodSelector
from tests.placement.machines import cache_of, gpus_of, node, place, pod

WIDER_REQUEST = f"groups: {[{'cpus': cpus} for cpus in (8, 9, 10, 11, 12, 13, 14, 8)]}"


def hard_cache(count, *room):
    rng, cache = random.Random(count), cache_of()
    for n in range(count):
        cache.set_node(node(f"hard-{n}", hard.EIGHT_NUMA))
        held = hard.allocation_leaving(rng, *room)
        cache.confirm(pod(f"p{n}", allocation=held, nodeName=f"hard-{n}"))
    return cache


def test_hard_nodes_share_one_budget_and_the_refusal_says_so(monkeypatch):
    budgets = []
    monkeypatch.setattr(cycle, "Budget", lambda n: budgets.append(Budget(n)) or budgets[-1])
    refusal = schedule(hard_cache(60), pod(request=hard.HARD_REQUEST))
    assert "not fully searched" in refusal.message
    assert refusal.cut_short
    (budget,) = budgets
    assert DECISION_STEPS / 2 < budget.spent < DECISION_STEPS * 1.05


def test_each_try_searches_nodes_that_the_last_did_not():
    cache, waiting, searched = hard_cache(60), pod(request=hard.HARD_REQUEST), frozenset()
    for _ in range(3):
        before, searched = searched, schedule(cache, waiting, searched=searched).cut_short
        assert searched > before


@pytest.mark.parametrize("count", [5, 6, 60])
def test_hard_nodes_hide_no_empty_one(count):
    cache = hard_cache(count, (14, 15) * 3 + (14, 4))
    cache.set_node(node("idle", hard.EIGHT_NUMA))
    assert place(cache, WIDER_REQUEST).node == "idle"


def test_rules_that_take_more_than_one_budget_are_finished_by_later_tries():
    cache = cache_of(*(node(name, extra_labels={hard.HOST: name}) for name in "ab"))
    for n in range(1000):
        cache.confirm(pod(f"p{n}", nodeName="a"))
    waiting = pod(**hard.affinity(100, "podAntiAffinity"))
    assert TOO_MANY_RULES in schedule(cache, waiting).message
    assert cycle.schedule_offline(cache, waiting).node == "b"


@pytest.mark.parametrize(
    "rules",
    [
        [{"key": f"key-{n}", "operator": "DoesNotExist"} for n in range(60)],
        [{"key": "app", "operator": "NotIn", "values": [f"app-{n}" for n in range(5000)]}],
    ],
    ids=["requirements", "values"],
)
def test_a_long_selector_is_tried_once_on_pods_that_look_alike(rules):
    cache = cache_of(*(node(name, extra_labels={hard.HOST: name}) for name in "ab"))
    template = pod(nodeName="a", meta={"labels": {"app": "web"}})
    for n in range(8000):
        cache.confirm(replace(template, uid=str(n)))
    term = {"topologyKey": hard.HOST, "labelSelector": {"matchExpressions": rules}}
    assert schedule(cache, pod(affinity={"podAntiAffinity": {hard.REQUIRED: [term]}})).node == "b"


def test_no_pod_pays_for_the_counts_or_the_terms_of_others(monkeypatch):
    cache, tried = cache_of(node(extra_labels={hard.HOST: "n"})), []
    schedule(cache, pod(**hard.affinity(100, "podAntiAffinity")))  # its counts are kept
    cache.confirm(pod("shy", nodeName="x", **hard.affinity(2000, "podAntiAffinity")))
    template, real = pod(nodeName="x"), PodSelector.selects
    for n in range(3000):
        cache.confirm(replace(template, uid=str(n), name=str(n)))
    monkeypatch.setattr(PodSelector, "selects", lambda *args: tried.append(1) or real(*args))
    for n in range(20):
        waiting = pod(meta={"labels": {"key-0": str(n)}}, **hard.spread(1, hard.HOST))
        assert schedule(cache, waiting).node == "n"
    assert len(tried) < 30_000  # in full, 300,000 for the counts and 40,000 for the terms


def test_eight_of_sixteen_gpus_under_sixteen_switches_are_found_in_budget():
    cache = cache_of(n=hard.server(2, 32, [8], gpus=1, nics=0, gbps=100))
    assert gpus_of(place(cache, "groups: [{gpus: 8, align: none}]")) == list(range(8))


def test_a_machine_wider_than_the_table_widens_no_row_and_is_used_to_its_last_numa_node():
    cache = cache_of(n=hard.numa_machine(40, 2))
    for _ in range(40):
        assert isinstance(place(cache, "groups: [{cpus: 2}]"), Placement)
    assert "Insufficient" in place(cache, "groups: [{cpus: 1}]").message
    assert cache.table().grid.numa == 32
