from isolcpuset.binder.scheduling.queue import Queue


def drain(queue, retries=True):
    return list(iter(lambda: queue.pop(retries=retries), None))


def test_priority_comes_before_arrival():
    queue = Queue()
    for uid, priority in [("b", 0), ("a", 0), ("low", -1), ("high", 9)]:
        queue.push(uid, priority)
    assert drain(queue) == ["high", "b", "a", "low"]


def test_woken_pods_go_behind_their_equals_only():
    queue = Queue()
    queue.park("old", 0)
    queue.park("urgent", 1)
    assert drain(queue) == []
    queue.push("new", 0)
    queue.wake()
    assert drain(queue) == ["urgent", "new", "old"]


def test_without_retries_woken_pods_keep_their_turn():
    queue = Queue()
    queue.park("urgent", 1)
    queue.wake()
    queue.push("new", 0)
    assert drain(queue, retries=False) == ["new"]
    assert drain(queue) == ["urgent"]


def test_an_arrival_wakes_only_the_sociable_and_an_alarm_only_its_pod():
    queue = Queue()
    for uid in "abc":
        queue.park(uid, 0, sociable=uid == "a")
    queue.set_alarm("b", 5)
    queue.wake_sociable()
    queue.ring(4)
    assert drain(queue) == ["a"]
    queue.ring(5)
    assert drain(queue) == ["b"]


def test_a_removed_pod_loses_its_place():
    queue = Queue()
    queue.push("a", 0)
    queue.push("b", 0)
    queue.park("c", 0)
    queue.remove("a")
    queue.remove("c")
    queue.push("a", 0)
    queue.wake()
    assert drain(queue) == ["b", "a"]


def test_a_pod_that_is_woken_again_waits_for_the_next_round():
    queue = Queue()
    queue.park("hopeless", 9)
    queue.park("modest", 0)
    queue.wake()
    queue.park(queue.pop(retries=True), 9)
    queue.wake()
    assert drain(queue) == ["modest", "hopeless"]
