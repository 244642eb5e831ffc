"""Elections on a real API server. The clock is the test's, so nothing waits for an expiry."""

import asyncio
import secrets
from contextlib import asynccontextmanager

import pytest

from isolcpuset.kube import lease
from isolcpuset.kube.client import Client
from isolcpuset.kube.errors import KubeError, UnreachableError

LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"


class Room:
    def __init__(self, plane):
        self.plane, self.name, self.time = plane, f"test-{secrets.token_hex(4)}", 0.0

    def call(self, method, body=None):
        return self.plane.request(method, f"{LEASES}/{self.name}", body)

    @asynccontextmanager
    async def candidates(self, count, client=Client):
        async with client(self.plane.kubeconfig) as self.client:
            yield [
                lease.Election(self.client, "default", self.name, seconds=60) for _ in range(count)
            ]


@pytest.fixture
def room(control_plane, monkeypatch):
    room = Room(control_plane)
    monkeypatch.setattr(lease, "now", lambda: room.time)
    monkeypatch.setattr(lease, "PERIOD", 0.001)
    yield room
    room.call("DELETE")


def test_one_of_many_wins_and_a_release_hands_over_with_no_time_passing(room):
    async def scenario():
        async with room.candidates(6) as rivals:
            tasks = {asyncio.create_task(each.acquire()): each for each in rivals}
            for turn in range(6):
                (won,), _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                winner, term, spec = tasks.pop(won), won.result(), room.call("GET")["spec"]
                assert (spec["holderIdentity"], spec["leaseTransitions"]) == (winner.identity, turn)
                assert (term.leading(), term.inherited) == (True, False)
                await winner.release(term)
                assert not term.leading()

    asyncio.run(scenario())


@pytest.mark.parametrize("deleted", [False, True])
def test_a_rival_expires_by_our_clock_and_its_duration_not_by_its_stamps(room, deleted):
    spec = {"holderIdentity": "x", "leaseDurationSeconds": 90}
    spec["renewTime"] = "2001-01-01T00:00:00.000000Z"
    room.plane.request("POST", LEASES, {"metadata": {"name": room.name}, "spec": spec})

    async def scenario():
        async with room.candidates(1) as (us,):
            assert await us._try_acquire() is None
            room.time = 80
            room.call("PATCH", {"spec": {"renewTime": "2001-01-01T00:00:01.000000Z"}})
            assert await us._try_acquire() is None
            if deleted:
                room.call("DELETE")
            room.time = 169
            assert await us._try_acquire() is None
            room.time = 170
            assert (await us.acquire()).inherited

    asyncio.run(scenario())


def test_a_paused_leader_stops_unprompted_and_its_next_term_is_inherited(room):
    async def scenario():
        async with room.candidates(1) as (us,):
            term = await us.acquire()
            room.time = 41
            assert not term.leading()
            await us.keep(term)
            assert (await us.acquire()).inherited
            assert not term.leading()

    asyncio.run(scenario())


def test_a_renewal_outlasts_lost_answers_and_counts_from_before_it_was_sent(room):
    class Lossy(Client):
        losses = 3

        async def put(self, *args):
            answer = await super().put(*args)
            room.time += 5
            self.losses -= 1
            if self.losses >= 0:
                raise UnreachableError("lost")
            return answer

    async def scenario():
        async with room.candidates(1, Lossy) as (us,):
            term = await us.acquire()
            await us.keep(term, fit=lambda: room.client.losses >= 0)
            assert (room.time, term.deadline) == (20, 15 + 40)

    asyncio.run(scenario())


def test_a_usurped_leader_yields_and_cannot_release_for_another(room):
    async def scenario():
        async with room.candidates(1) as (us,):
            term = await us.acquire()
            room.call("PATCH", {"spec": {"holderIdentity": "x"}})
            await us.keep(term)
            assert not term.leading()
            await us.release(term)

    asyncio.run(scenario())
    assert room.call("GET")["spec"]["holderIdentity"] == "x"


def test_a_missing_namespace_is_an_error(control_plane):
    async def scenario():
        async with Client(control_plane.kubeconfig) as client:
            await lease.Election(client, "absent", "a", seconds=60).acquire()

    with pytest.raises(KubeError, match='"absent" not found'):
        asyncio.run(scenario())
