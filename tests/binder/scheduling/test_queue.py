import pytest

from isolcpuset.binder.scheduling.queue import Phase, Queue, QueuedPod
from isolcpuset.manifests.pods import PodManifest
from isolcpuset.placement.model.affinity import AffinityTerm, PodSelector
from isolcpuset.placement.model.pod import Pod


@pytest.fixture
def queue():
    queue = Queue(lambda: queue.now)
    queue.now = 0
    return queue


def add(queue, uid, priority=0, phase=None, until=float("inf"), **rules):
    queue.add(QueuedPod(Pod(uid=uid, name=uid, priority=priority, **rules), PodManifest(), 0))
    if phase:
        queue.transition(queue.pods[uid], phase, until=until)


def drain(queue, retries=True):
    queue.ring()
    return [
        queue.remove(q.pod.uid).pod.uid for q in iter(lambda: queue.peek(retries=retries), None)
    ]


def test_priority_comes_before_arrival(queue):
    for uid, priority in [("b", 0), ("a", 0), ("low", -1), ("high", 9)]:
        add(queue, uid, priority)
    assert drain(queue) == ["high", "b", "a", "low"]


def test_woken_pods_go_behind_their_equals_only(queue):
    add(queue, "old", 0, Phase.UNSCHEDULABLE)
    add(queue, "urgent", 1, Phase.NOMINATED)
    assert drain(queue) == []
    add(queue, "new")
    queue.wake()
    assert drain(queue) == ["urgent", "new", "old"]


def test_without_retries_woken_pods_keep_their_turn(queue):
    add(queue, "urgent", 1, Phase.UNSCHEDULABLE)
    queue.wake()
    add(queue, "new")
    assert drain(queue, retries=False) == ["new"]
    assert drain(queue) == ["urgent"]


def test_an_arrival_wakes_only_pods_that_it_may_help_and_an_alarm_only_its_pod(queue):
    near = (AffinityTerm("zone", PodSelector((), frozenset())),)
    add(queue, "a", 0, Phase.UNSCHEDULABLE, affinity=near)
    add(queue, "b", 0, Phase.UNSCHEDULABLE, until=5)
    add(queue, "c", 0, Phase.UNSCHEDULABLE)
    queue.wake(pod_added=True)
    queue.now = 4
    assert drain(queue) == ["a"]
    assert queue.ring() == 1
    queue.now = 5
    assert drain(queue) == ["b"]


def test_no_change_in_the_cluster_ends_a_backoff_or_a_load(queue):
    add(queue, "failed", 0, Phase.BACKOFF)
    add(queue, "loading", 0, Phase.LOADING)
    queue.wake()
    assert drain(queue) == []
    queue.now = 1
    assert drain(queue) == ["failed"]


def test_a_removed_pod_loses_its_place(queue):
    add(queue, "a")
    add(queue, "b")
    add(queue, "c", 0, Phase.UNSCHEDULABLE)
    queue.remove("a")
    queue.remove("c")
    add(queue, "a")
    queue.wake()
    assert drain(queue) == ["b", "a"]


def test_a_pod_that_is_woken_again_waits_for_the_next_round(queue):
    add(queue, "hopeless", 9, Phase.UNSCHEDULABLE)
    add(queue, "modest", 0, Phase.UNSCHEDULABLE)
    queue.wake()
    queue.transition(queue.peek(retries=True), Phase.UNSCHEDULABLE)
    queue.wake()
    assert drain(queue) == ["modest", "hopeless"]
