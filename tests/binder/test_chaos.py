"""Two replicas of the real binder under churn, while leaders and the API server fail."""

import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig.control_plane import ControlPlane
from tests.kube.history import History, holdings
from tests.kube.sandbox import NETWORKED, sandbox_in

pytestmark = [pytest.mark.apiserver, pytest.mark.full]

CHANGES = 2000
POPULATION = 130  # more than fits
NODES = 12
CAPACITY = {"cpu": 12, "gpu": 8, "vf": 4}


class Chaos:
    def __init__(self, sandbox, history):
        self.sandbox, self.history = sandbox, history
        self.random = random.Random(6)
        self.nodes = [sandbox.add_node(n, machine=NETWORKED) for n in range(NODES)]
        self.replicas = [sandbox.start_binder(), sandbox.start_binder()]
        self.asked, self.alive, self.changes = {}, [], 0

    def churn(self, count):
        for _ in range(count):
            self.changes += 1
            if self.random.random() < 0.5 + (POPULATION - len(self.alive)) / 40:
                self._create(f"p{self.changes}")
            else:
                self.sandbox.remove_pod(self.alive.pop(self.random.randrange(len(self.alive))))

    def _create(self, name):
        """Unaligned, and with little traffic, so that counting tells whether it fits."""
        cpus = self.random.choice([0, 1, 1, 2, 4])
        gpus = self.random.choice([0, 0, 1, 2, 3])
        vfs = self.random.choice([0, 0, 1]) if cpus or gpus else 1
        nics = "{rx: 1G, tx: 1G}" * vfs
        self.sandbox.add_pod(name, f"cpus: {cpus}, gpus: {gpus}, nics: [{nics}], align: none")
        self.asked[name] = Counter(cpu=cpus, gpu=gpus, vf=vfs)
        self.alive.append(name)

    def work(self, pods):
        """The pods that wait although they fit."""
        used = Counter((node, kind) for pod in pods.values() for node, kind, _ in holdings(pod))

        def fits(asked, node):
            return all(used[node, kind] + asked[kind] <= CAPACITY[kind] for kind in CAPACITY)

        waiting = [
            n for n, pod in pods.items() if n in self.asked and "nodeName" not in pod["spec"]
        ]
        return [n for n in waiting if any(fits(self.asked[n], node) for node in self.nodes)]

    def busy_leader(self):
        """The leader, caught after the first Binding of a backlog and before the last."""
        for _ in range(10):
            leader = self.sandbox.leader(*self.replicas)
            holder = self.sandbox.lease()["holderIdentity"]
            leader.process.send_signal(signal.SIGSTOP)
            self.churn(40)
            bound = len(self.history.given)
            leader.process.send_signal(signal.SIGCONT)
            deadline = time.monotonic() + 5
            while len(self.history.given) == bound and time.monotonic() < deadline:
                time.sleep(0.001)
            leader.process.send_signal(signal.SIGSTOP)
            busy = len(self.history.given) > bound and self.work(self.history.pods)
            if busy and self.sandbox.lease()["holderIdentity"] == holder:
                return leader, holder
            leader.process.send_signal(signal.SIGCONT)
        return pytest.fail("never caught the leader with work to do")

    def kill(self):
        leader, holder = self.busy_leader()
        self.sandbox.stop(leader, signal.SIGKILL)
        self.replicas[self.replicas.index(leader)] = self.sandbox.start_binder()
        self._await_successor(holder)

    def pause(self):
        leader, holder = self.busy_leader()
        self._await_successor(holder)
        leader.process.send_signal(signal.SIGCONT)

    def restart_server(self):
        leader, _ = self.busy_leader()
        leader.process.send_signal(signal.SIGCONT)
        self.sandbox.plane.restart_apiserver()

    def _await_successor(self, holder):
        self.churn(40)
        assert (
            self.work(self.sandbox.all_pods()) or self.sandbox.lease()["holderIdentity"] != holder
        )
        self.sandbox.wait(lambda: self.sandbox.lease()["holderIdentity"] != holder, "a successor")


def test_nothing_is_held_twice_and_all_that_fits_is_bound(tmp_path):
    with (
        ControlPlane() as plane,
        sandbox_in(plane, tmp_path) as sandbox,
        ThreadPoolExecutor() as pool,
    ):
        history = History(sandbox)
        following = pool.submit(history.follow)
        try:
            chaos = Chaos(sandbox, history)
            for fault in (chaos.kill, chaos.pause, chaos.restart_server, chaos.pause, chaos.kill):
                chaos.churn(220)
                fault()
            chaos.churn(CHANGES - chaos.changes)
            sandbox.wait(lambda: not chaos.work(sandbox.all_pods()), "all that fits to be bound")
            last = sandbox.settle()
            sandbox.wait(lambda: following.done() or last in history.given, "the history's end")
        finally:
            history.done.set()
        following.result()

    assert history.held_twice == []
    given = {name: held for name, held in history.given.items() if name in chaos.asked}
    for name, held in given.items():
        assert Counter(kind for _, kind, _ in held) == +chaos.asked[name], name
    assert len(given) > CHANGES / 4
    assert set(chaos.alive) - set(given), "the hardware was never short"
