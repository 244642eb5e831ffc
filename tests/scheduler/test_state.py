"""Orders of events that a real server produces only by chance."""

import msgspec
import pytest

from isolcpuset.kube.watch import Changed, Deleted, Identity, Listed, Unreadable
from isolcpuset.manifests.nodes import NodeManifest
from isolcpuset.manifests.pods import PodManifest
from isolcpuset.placement.fleet import Fleet
from isolcpuset.scheduler.state import State
from tests.kube.sandbox import ALLOCATION, node_manifest, pod_manifest


class Events(list):
    def normal(self, pod, reason, message):
        self.append((pod.uid, reason))

    warning = normal

    def forget(self, uid):
        pass


def node(**spec):
    return msgspec.convert(node_manifest("n1", **spec), NodeManifest)


def pod(uid, annotations=None, **spec):
    """It wants the whole node. All have one name, as a StatefulSet's pod does in turn."""
    manifest = pod_manifest("web-0", "gpus: 8, align: none", annotations, **spec)
    manifest["metadata"]["uid"] = uid
    return msgspec.convert(manifest, PodManifest)


def bound(decision):
    annotations = {ALLOCATION: decision.placement.allocation.to_json()}
    return pod(decision.pod.uid, annotations, nodeName="n1")


def decided(state):
    decisions = []
    while state.has_work:
        decisions.append(state.decide())
    return [decision.pod.uid for decision in decisions if decision]


@pytest.fixture
def events():
    return Events()


@pytest.fixture
def state(events):
    state = State(events)
    state.update_nodes(Listed([node()], []))
    state.update_pods(Listed([pod("first"), pod("second")], []))
    return state


@pytest.fixture
def first(state):
    """The first pod's Binding is in flight, and the second is parked."""
    decision = state.decide()
    assert decided(state) == []
    return decision


def test_nothing_is_decided_before_the_nodes_are_listed(events):
    state = State(events)
    state.update_pods(Listed([pod("first")], []))
    assert decided(state) == events == []
    state.update_nodes(Listed([node()], []))
    assert decided(state) == ["first"]


def test_an_assumed_pod_that_is_listed_as_unbound_keeps_its_hardware(state, first):
    state.update_pods(Listed([pod("second", priority=9), pod("first", priority=1)], []))
    assert decided(state) == []
    assert state.stands(first)


def test_a_failure_reported_after_the_pod_was_seen_bound_frees_nothing(state, first, events):
    state.update_pods(Changed(bound(first)))
    state.update_pods(Changed(bound(first)))
    assert state.unassume(first) is None
    state.retry("first")
    state.retry("second")
    assert decided(state) == []
    assert events.count(("first", "Scheduled")) == 1


def test_a_failed_binding_makes_way_and_waits_for_its_retry(state, first, events):
    assert state.unassume(first) > 0
    assert decided(state) == ["second"]
    state.update_pods(Deleted(Identity("second")))
    assert decided(state) == []
    state.retry("first")
    assert decided(state) == ["first"]


def test_a_pod_that_another_scheduler_won_frees_what_was_assumed(state, first, events):
    state.update_pods(Changed(pod("first", nodeName="elsewhere")))
    assert decided(state) == ["second"]
    assert ("first", "Scheduled") not in events


def test_f22_a_late_delete_of_the_old_uid_changes_nothing(state, first):
    state.update_pods(Changed(bound(first)))
    state.update_pods(Listed([pod("second"), pod("third")], []))
    assert decided(state) == ["second"]
    state.update_pods(Deleted(Identity("first", "web-0", "default")))
    state.retry("third")
    assert decided(state) == []


def test_a_holder_that_becomes_unreadable_still_holds(state, first):
    state.update_pods(Changed(bound(first)))
    unreadable = Unreadable(Identity("first"), "a field changed its type")
    state.update_pods(unreadable)
    state.update_pods(Listed([pod("second")], [unreadable]))
    state.retry("second")
    assert decided(state) == []


def test_an_allocation_unreadable_at_start_is_not_given_again(events, caplog):
    state = State(events)
    state.update_nodes(Listed([node()], []))
    holder = pod("first", {ALLOCATION: '{"version": 2}'}, nodeName="n1")
    state.update_pods(Listed([holder, pod("second")], []))
    assert decided(state) == []
    assert "node n1 gives out no hardware" in caplog.text
    state.update_pods(Deleted(Identity("first")))
    assert decided(state) == ["second"]


def test_a_decision_survives_a_heartbeat_but_not_a_cordon(state, first):
    state.update_nodes(Changed(node()))
    assert state.stands(first)
    assert not state.has_work
    state.update_nodes(Changed(node(unschedulable=True)))
    assert not state.stands(first)


def test_a_node_missing_from_a_list_takes_no_pods(state):
    state.update_nodes(Listed([], []))
    assert decided(state) == []


def test_a_pod_that_breaks_the_matcher_stops_no_other(state, events, monkeypatch):
    choose = Fleet.choose
    monkeypatch.setattr(Fleet, "choose", lambda f, p: 1 / 0 if p.uid == "first" else choose(f, p))
    assert decided(state) == ["second"]
    assert events == [("first", "FailedScheduling")]
