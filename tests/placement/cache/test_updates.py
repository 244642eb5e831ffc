"""A cache that has followed changes, or undone them, answers as a new one does."""

import random
from contextlib import suppress

import pytest
from msgspec.structs import replace

from isolcpuset.placement.cache.cache import Placement
from isolcpuset.placement.cache.table import Table
from isolcpuset.placement.cycle.schedule import schedule
from isolcpuset.placement.model.selectors import LabelSelector, Taint
from isolcpuset.placement.model.settings import Reservation, Settings
from tests.placement.machines import cache_of, fleet_with, gpu, machine, node, partitioned, pod

SHAPES = [node("n", each).shape for each in (machine([4]), machine([2, 6], gpus=[gpu()] * 2))]
CHANGES = {
    "labels": [{}, {"rack": "1"}, {"rack": "2", "disk": "ssd"}, {"new": "x"}],
    "taints": [(), (Taint("own"),), (Taint("own", effect="PreferNoSchedule"),)],
    "ready": [True, True, False],
    "cordoned": [False, False, True],
    "allocatable": [{"pods": 0}, {"pods": 9, "cpu": 1000}, {"pods": 9, "a.io/x": 1}],
    "shape": [*SHAPES, None],
}
SPECS = [
    {},
    {"nodeSelector": {"rack": "1"}},
    {"nodeSelector": {"new": "x"}},
    {"tolerations": [{"key": "own", "operator": "Exists"}]},
    {"containers": [{"resources": {"requests": {"cpu": "1"}}}]},
    {"containers": [{"resources": {"limits": {"a.io/x": 1}}}]},
]
REQUESTS = [None, "groups: [{cpus: 1}]", "groups: [{cpus: 3}]", "groups: [{gpus: 1}]"]


def copy_of(cache):
    fresh = cache_of(*cache.nodes())
    for each in cache.pods():
        fresh.confirm(each)
    return fresh


@pytest.mark.parametrize("seed", range(8))
def test_after_any_changes_to_nodes_and_pods(seed):
    rng, template = random.Random(seed), node()
    cache = cache_of(*(replace(template, name=name) for name in "abcde"))
    for turn in range(200):
        name, field = rng.choice("abcdef"), rng.choice(list(CHANGES))
        before = cache.node(name) or replace(template, name=name)
        cache.set_node(replace(before, **{field: rng.choice(CHANGES[field])}))
        if rng.random() < 0.05:
            cache.remove_node(rng.choice("abcdef"))
        if cache.pods() and rng.random() < 0.4:
            cache.release(rng.choice(cache.pods()).uid)
        waiting = pod(f"p{turn}", rng.choice(REQUESTS), **rng.choice(SPECS))
        outcome = schedule(cache, waiting)
        assert outcome == schedule(copy_of(cache), waiting)
        if isinstance(outcome, Placement):
            cache.assume(waiting, outcome)


def test_a_changed_label_rewrites_one_row_and_keeps_what_did_not_read_it(monkeypatch):
    cache = cache_of(*(node(f"n{n}", extra_labels={"rack": "1"}) for n in range(20)))
    waiting = pod(request="groups: [{cpus: 1}]", nodeSelector={"rack": "1"})
    schedule(cache, waiting)
    written, write, table = [], Table._write, cache.table()
    columns, remembered = dict(table.columns), dict(table._remembered)
    monkeypatch.setattr(Table, "_write", lambda self, row: written.append(row) or write(self, row))
    cache.set_node(node("n0", extra_labels={"rack": "1", "beat": "2"}))
    assert schedule(cache, waiting).node == "n0"
    assert written == [0]
    assert table.columns == columns
    assert all(table._remembered[key] is entry for key, entry in remembered.items())
    cache.set_node(node("n0", extra_labels={"rack": "2"}))
    assert schedule(cache, waiting).node == "n1"


@pytest.mark.parametrize("ending", ["commit", "leave", "raise"])
def test_a_transaction_is_undone_unless_it_is_committed(ending):
    quad = Reservation("quad", 4, 1, LabelSelector({"team": "a"}))
    settings = Settings(reservations=(quad,), gpu_quiet_seconds=5)
    cache = fleet_with(settings, *map(partitioned, "abc"), clock=lambda: 100.0)
    gang = [pod(f"p{n}", "groups: [{gpus: 4}]") for n in range(2)]
    cache.assume(nominee := pod("nominee", "groups: [{gpus: 1}]"), schedule(cache, nominee))
    before = cache.pods(), schedule(cache, gang[0])

    with suppress(ZeroDivisionError), cache.transaction() as transaction:
        transaction.forget("nominee")
        for each in gang:
            transaction.assume(each, schedule(cache, each))
        assert len({each.node for each in cache.pods()}) == 2  # the second saw the first
        if ending == "raise":
            raise ZeroDivisionError
        if ending == "commit":
            transaction.commit()
    if ending == "commit":
        assert [each.uid for each in cache.pods()] == ["p0", "p1"]
    else:
        assert (cache.pods(), schedule(cache, gang[0])) == before
        assert cache.is_assumed("nominee")
