"""Orders of events that a real server produces only by chance."""

import msgspec
import pytest

from isolcpuset.binder.metrics import Metrics
from isolcpuset.binder.scheduling.event_handlers import Cluster
from isolcpuset.binder.scheduling.nominator import Nomination
from isolcpuset.binder.scheduling.pods import Decision, State
from isolcpuset.binder.scheduling.schedule_one import Turns
from isolcpuset.kube.watch import Changed, Deleted, Identity, Listed, Unreadable
from isolcpuset.manifests.config import Config
from isolcpuset.manifests.nodes import NodeManifest, to_node
from isolcpuset.manifests.pods import PodManifest
from isolcpuset.placement.cache.cache import Cache
from tests.kube.sandbox import ALLOCATION, node_manifest, pod_manifest


class Told(list):
    """Stands in for `Reports`, and for its `events`."""

    @property
    def events(self):
        return self

    def normal(self, pod, reason, message):
        self.append((pod.uid, reason))

    warning = normal

    def waiting(self, waiting):
        if waiting.message:
            self.append((waiting.pod.uid, waiting.message))

    def forget(self, uid):
        pass


class World:
    def __init__(self, *pods):
        self.now, self.told = 0.0, Told()
        self.state = State(Config(), self.told, Metrics(), clock=lambda: self.now)
        self.turns = Turns(self.state, Config(), Metrics(), clock=lambda: self.now)
        cluster = Cluster(self.state, ["isolcpuset"])
        self.nodes, self.pods = cluster.update_nodes, cluster.update_pods
        self.nodes(Listed([node()], []))
        self.pods(Listed(list(pods), []))

    def outcomes(self):
        outcomes = []
        while self.turns.idle_for() == 0:
            outcomes.append(self.turns.decide())
        return list(filter(None, outcomes))

    def decided(self):
        return [each.pod.uid for each in self.outcomes() if isinstance(each, Decision)]


def node(**spec):
    return to_node(msgspec.convert(node_manifest("n1", **spec), NodeManifest))


def pod(uid, annotations=None, request="gpus: 8, align: none", **spec):
    """It wants the whole node. All have one name, as a StatefulSet's pod does in turn."""
    manifest = pod_manifest("web-0", request, annotations, **spec)
    manifest["metadata"]["uid"] = uid
    return msgspec.convert(manifest, PodManifest)


def bound(decision):
    return pod(decision.pod.uid, decision.annotations, nodeName="n1")


@pytest.fixture
def world():
    return World(pod("first"), pod("second"))


@pytest.fixture
def first(world):
    """The first pod's Binding is in flight, and the second is parked."""
    [decision] = world.outcomes()
    return decision


def test_an_assumed_pod_that_is_listed_as_unbound_keeps_its_hardware(world, first):
    world.pods(Listed([pod("second", priority=9), pod("first", priority=1)], []))
    assert world.decided() == []
    assert world.state.stands(first)


def test_a_failure_reported_after_the_pod_was_seen_bound_frees_nothing(world, first):
    world.pods(Changed(bound(first)))
    world.pods(Changed(bound(first)))
    world.state.unassume(first, "late")
    world.state.wake()
    world.now += 60
    assert world.decided() == []
    assert world.told.count(("first", "Scheduled")) == 1


def test_a_failed_binding_makes_way_and_waits_for_its_retry(world, first):
    world.state.unassume(first, "rejected")
    assert world.decided() == ["second"]
    world.pods(Deleted(Identity("second")))
    assert world.decided() == []
    world.now += world.turns.idle_for()
    assert world.decided() == ["first"]


def test_a_pod_that_another_scheduler_won_frees_what_was_assumed(world, first):
    world.pods(Changed(pod("first", nodeName="elsewhere")))
    assert world.decided() == ["second"]
    assert ("first", "Scheduled") not in world.told


def test_a_late_delete_of_the_old_uid_changes_nothing(world, first):
    world.pods(Changed(bound(first)))
    world.pods(Listed([pod("second"), pod("third")], []))
    assert world.decided() == ["second"]
    world.pods(Deleted(Identity("first", "web-0", "default")))
    world.state.wake()
    assert world.decided() == []


def test_a_holder_that_becomes_unreadable_still_holds(world, first):
    world.pods(Changed(bound(first)))
    unreadable = Unreadable(Identity("first"), "a field changed its type")
    world.pods(unreadable)
    world.pods(Listed([pod("second")], [unreadable]))
    world.state.wake()
    assert world.decided() == []


def test_an_allocation_unreadable_at_start_is_not_given_again(caplog):
    world = World(pod("first", {ALLOCATION: '{"version": 2}'}, nodeName="n1"), pod("second"))
    assert world.decided() == []
    assert "node n1 gives out no hardware" in caplog.text
    world.pods(Deleted(Identity("first")))
    assert world.decided() == ["second"]


def test_a_decision_survives_a_heartbeat_but_not_a_cordon(world, first):
    world.nodes(Changed(node()))
    assert world.state.stands(first)
    assert world.turns.idle_for() is None
    world.nodes(Changed(node(unschedulable=True)))
    assert not world.state.stands(first)


def test_a_node_missing_from_a_list_takes_no_pods(world):
    world.nodes(Listed([], []))
    assert world.decided() == []


def test_a_pod_that_breaks_the_matcher_stops_no_other(world, monkeypatch):
    choose = Cache.choose

    def broken(fleet, pod, **options):
        return 1 / 0 if pod.uid == "first" else choose(fleet, pod, **options)

    monkeypatch.setattr(Cache, "choose", broken)
    assert world.decided() == ["second"]
    assert "the binder failed" in dict(world.told)["first"]


def test_a_pod_that_was_being_bound_is_evicted_once_it_is(world, first):
    world.pods(Changed(pod("urgent", priority=9)))
    assert world.outcomes() == []
    world.pods(Changed(bound(first)))
    world.now += 1
    [hold] = world.outcomes()
    assert [victim.uid for victim in hold.victims] == ["first"]


def test_a_higher_priority_takes_over_a_hold_and_evicts_nobody_more(world, first):
    world.pods(Changed(bound(first)))
    for name, priority in (("urgent", 5), ("dire", 9)):
        world.pods(Changed(pod(name, priority=priority)))
        [hold] = world.outcomes()
        assert isinstance(hold, Nomination)
    assert (hold.pod.uid, [victim.uid for victim in hold.victims]) == ("dire", ["first"])
    world.pods(Deleted(Identity("first")))
    assert world.decided() == ["dire"]


def test_a_pod_that_changed_in_flight_is_decided_on_again(world, first):
    world.pods(Changed(pod("first", request="cpus: 1")))
    world.state.reconsider(first)
    assert world.decided() == ["first", "second"]


def test_a_victim_that_may_not_be_evicted_is_passed_over_for_a_while(world, first):
    world.pods(Changed(bound(first)))
    world.pods(Changed(pod("urgent", priority=9)))
    [hold] = world.outcomes()
    world.state.abandon(hold, "forbidden", spare="first")
    world.now += 30
    assert world.outcomes() == []
    world.now += 31
    assert [hold.pod.uid for hold in world.outcomes()] == ["urgent"]


def test_a_crowd_that_was_refused_gives_way_to_a_new_pod(monkeypatch):
    world = World(*(pod(f"p{n}", request=f"cpus: {100 + n}", priority=9) for n in range(200)))
    assert world.decided() == []
    choose, tried = Cache.choose, []

    def slow(fleet, pod, **options):
        world.now += 0.02
        tried.append(pod.uid)
        return choose(fleet, pod, **options)

    monkeypatch.setattr(Cache, "choose", slow)
    world.state.wake()
    world.pods(Changed(pod("modest", request="cpus: 1")))
    assert world.decided() == ["modest"]
    assert 0 < tried.index("modest") < 25
