from isolcpuset.scheduler.queue import Queue


def drain(queue):
    return list(iter(queue.pop, None))


def test_priority_comes_before_arrival_and_an_update_keeps_its_place():
    queue = Queue()
    for uid, priority in [("b", 0), ("a", 0), ("low", -1), ("high", 9), ("b", 0)]:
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
