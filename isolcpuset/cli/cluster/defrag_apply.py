"""Carry out a plan of moves, one eviction at a time, while the binder holds the planned places."""

import asyncio
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import quote

from msgspec import Struct

from isolcpuset.api.annotations import HELD_ANNOTATION
from isolcpuset.api.events import HARDWARE_HELD
from isolcpuset.api.held import Held, HeldPlace, parse_held
from isolcpuset.api.resources import RESOURCES
from isolcpuset.command import warn
from isolcpuset.errors import Error, InputError
from isolcpuset.kube.client import Client
from isolcpuset.kube.errors import Conflict, KubeError
from isolcpuset.kube.eviction import evict_one
from isolcpuset.kube.snapshot import read_cluster
from isolcpuset.kube.watch import Identity, Watch
from isolcpuset.manifests.config import Config
from isolcpuset.manifests.files import Objects, resolve
from isolcpuset.manifests.meta import Metadata
from isolcpuset.manifests.pods import PodManifest
from isolcpuset.simulator.defrag import Defrag, Destination, Move, mismatch

HOLD_SECONDS = 120.0
ANSWER_SECONDS = 30.0  # a standby takes over in less
POLL_SECONDS = 0.5
_AGAIN = "run `isolcpuset defrag` again for a new plan"


class _Node(Struct):
    metadata: Metadata


class _Event(Struct):
    message: str = ""


class _Events(Struct):
    items: tuple[_Event, ...] = ()


class Application:
    def __init__(
        self,
        client: Client,
        config: Config,
        plan: Defrag,
        *,
        timeout: float,
        say: Callable[[str], None],
    ) -> None:
        self._client, self._config, self._timeout, self._say = client, config, timeout, say
        self._plan, self._id = plan, secrets.token_hex(4)
        self._moves = list(plan.moves)  # yet to be made
        self._places = [move.destination for move in plan.moves]  # yet to be taken
        self._unreplaced: Counter[str] = Counter()  # by controller
        self._known: set[str] = set()  # the UIDs of pods that replace nobody, or have been counted
        self._pods: dict[str, PodManifest] = {}  # by UID, of the plan's namespaces
        self._held: dict[
            str, tuple[tuple[HeldPlace, ...], float]
        ] = {}  # as written, and until when
        self.evicted: list[str] = []

    async def run(self, objects: Objects) -> None:
        """`objects` are those that the plan was made for."""
        self._known = {pod.metadata.uid for pod in objects.pods}
        self._check_holds(objects)
        for move in self._moves:
            await self._evict(move, rehearsal=True)
        try:
            await self._hold()
            await self._await_binder()
            while self._moves and await self._still_needed():
                await self._make(self._moves[0])
            await self._until(
                lambda: not (+self._unreplaced or self._waiting()), "the pods to be bound"
            )
            for pod in (self._pods[each.metadata.uid] for each in self._plan.waiters):
                self._say(f"{pod.key} is bound to {pod.spec.node_name}.")
        finally:
            for node in self._held:
                try:
                    await self._annotate(node, None)
                except KubeError as error:
                    warn([f"the hold on {node} stays, and lapses in {HOLD_SECONDS:g} s: {error}"])

    async def _make(self, move: Move) -> None:
        victim, owner = move.victim, move.destination.owner
        await self._evict(move, rehearsal=False)
        self._moves.remove(move)
        self._unreplaced[owner] += 1
        self.evicted.append(victim.key)
        self._say(f"Evicted {victim.key} from {victim.spec.node_name}.")

        def is_gone() -> bool:
            return not (pod := self._pods.get(victim.metadata.uid)) or pod.finished

        def is_settled() -> bool:
            """Each replacement is bound, but for those whose places later moves must clear."""
            uncleared = {each.victim.spec.node_name for each in self._moves}
            clear = {place.owner for place in self._places if place.to.node not in uncleared}
            return not clear.intersection(+self._unreplaced)

        await self._until(is_gone, f"{victim.key} to end")
        await self._until(is_settled, f"the replacement of {victim.key} to be bound")

    async def _still_needed(self) -> bool:
        objects = resolve([await read_cluster(self._client)])
        self._check_holds(objects)
        self._see(objects.pods)
        if not (waiting := self._waiting()) and not +self._unreplaced:
            return False
        places = self._places + self._plan.destinations * waiting
        if why := mismatch(objects, self._config, self._moves, places):
            raise Error(f"the cluster no longer matches the plan: {why}", hint=_AGAIN)
        return True

    def _waiting(self) -> bool:
        for pod in self._plan.waiters:
            now = self._pods.get(pod.metadata.uid)
            if now is None or now.metadata.deletion_timestamp:
                raise Error(f"{pod.key} has been deleted", hint=_AGAIN)
        return not all(self._pods[pod.metadata.uid].spec.node_name for pod in self._plan.waiters)

    def _see(self, pods: list[PodManifest]) -> None:
        """A controller's pods are alike, so a replacement may take any place of its controller."""
        self._pods = {pod.metadata.uid: pod for pod in pods}
        for uid, pod in self._pods.items():
            owner, node = pod.metadata.controller, pod.spec.node_name
            if owner and node and self._unreplaced[owner.uid] > 0 and uid not in self._known:
                self._known.add(uid)
                self._unreplaced[owner.uid] -= 1
                own = (place for place in self._places if place.owner == owner.uid)
                self._places.remove(max(own, key=lambda place: _nearness(place, pod)))
                self._say(f"{pod.key} is bound to {node}.")

    async def _until(self, is_done: Callable[[], bool], what: str) -> None:
        plan = self._plan
        spaces = {
            pod.metadata.namespace for pod in (*plan.waiters, *(m.victim for m in plan.moves))
        }

        async def look() -> bool:
            paths = (f"/api/v1/namespaces/{space}/pods" for space in spaces)
            lists = [await Watch(self._client, path, PodManifest).list_all() for path in paths]
            self._see([pod for listed in lists for pod in listed.items])
            await self._hold()
            return is_done()

        if not await _poll(look, self._timeout):
            hint = "`isolcpuset explain` says why a pod waits; --timeout allows more time"
            raise Error(f"waited {self._timeout:g} s in vain for {what}", hint=hint)

    async def _await_binder(self) -> None:
        unanswered, answer = set(self._held), Held(1, self._id, 0, ()).acknowledgement

        async def look() -> bool:
            for node in sorted(unanswered):
                wanted = {"fieldSelector": f"reason={HARDWARE_HELD},involvedObject.name={node}"}
                events = await self._client.get(
                    "/api/v1/namespaces/default/events", _Events, wanted
                )
                if any(event.message == answer for event in events.items):
                    unanswered.remove(node)
            return not unanswered

        if not await _poll(look, min(self._timeout, ANSWER_SECONDS)):
            hint = (
                "check that a binder of this release leads, and that this machine's clock is right"
            )
            raise Error(f"no binder holds the planned hardware on {min(unanswered)}", hint=hint)

    async def _hold(self) -> None:
        wanted: defaultdict[str, tuple[HeldPlace, ...]] = defaultdict(tuple)
        for pod, to, owner in (*self._plan.destinations, *self._places):
            ordinary = {name: n for name, n in pod.resources.items() if name not in RESOURCES}
            wanted[to.node] += (HeldPlace(owner, to.allocation.to_json(), ordinary),)
        for node in sorted({*wanted, *self._held}):
            places, renew_at = self._held.setdefault(node, ((), 0))
            if wanted[node] != places or (places and time.monotonic() >= renew_at):
                held = Held(1, self._id, round(time.time() + HOLD_SECONDS), wanted[node])
                if not await self._annotate(node, held.to_json() if held.places else None):
                    raise _rivalry(node)
                self._held[node] = held.places, time.monotonic() + HOLD_SECONDS / 4

    async def _annotate(self, node: str, value: str | None) -> bool:
        """False if another run holds hardware there."""
        path = f"/api/v1/nodes/{quote(node, safe='')}"
        while True:
            meta = (await self._client.get(path, _Node)).metadata
            if _holder(meta) not in (None, self._id):
                return False
            own = {
                "resourceVersion": meta.resource_version,
                "annotations": {HELD_ANNOTATION: value},
            }
            with suppress(Conflict):
                await self._client.patch(path, {"metadata": own})
                return True

    async def _evict(self, move: Move, *, rehearsal: bool) -> None:
        meta = move.victim.metadata
        try:
            pod = Identity(meta.uid, meta.name, meta.namespace)
            found = await evict_one(self._client, pod, rehearsal=rehearsal)
        except KubeError as error:
            raise Error(
                f"cannot evict {pod}: {error.message}", hint=error.hint or _AGAIN
            ) from error
        if not found:
            raise Error(f"the cluster no longer matches the plan: {pod} is gone", hint=_AGAIN)

    def _check_holds(self, objects: Objects) -> None:
        for meta in (node.metadata for node in objects.nodes):
            if (holder := _holder(meta)) not in (None, self._id):
                raise _rivalry(meta.name)
            if not holder and self._held.get(meta.name, ((), 0))[0]:
                raise Error(f"the hold on {meta.name} has lapsed, or was removed", hint=_AGAIN)


def _holder(node: Metadata) -> str | None:
    """The plan that holds hardware there now."""
    with suppress(InputError):
        held = parse_held(node.annotations.get(HELD_ANNOTATION, ""))
        return held.plan if held.until > time.time() else None
    return None


def _rivalry(node: str) -> Error:
    hint = f"let it end; if it was killed, its hold lapses in {HOLD_SECONDS:g} s"
    return Error(f"another defrag holds hardware on {node}", hint=hint)


def _nearness(place: Destination, pod: PodManifest) -> tuple[bool, bool]:
    is_same = place.to.allocation.to_json() in pod.metadata.annotations.values()
    return place.to.node == pod.spec.node_name, is_same


async def _poll(look: Callable[[], Awaitable[bool]], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        try:
            if await look():
                return True
        except KubeError as error:
            if not error.transient:
                raise
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(POLL_SECONDS)
