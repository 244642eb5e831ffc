"""A place for every member of a gang, in the narrowest network domain that holds them all."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace as evolve
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from isolcpuset.api.allocation import Allocation
from isolcpuset.api.request import Align
from isolcpuset.placement.allocator.budget import Budget
from isolcpuset.placement.allocator.matcher import with_uuids
from isolcpuset.placement.cache.cache import Cache, Placement
from isolcpuset.placement.cache.table import Mask
from isolcpuset.placement.cache.totals import GPUS
from isolcpuset.placement.cycle.alignment import recorded, wants_best
from isolcpuset.placement.cycle.filters import Filtered
from isolcpuset.placement.cycle.schedule import schedule
from isolcpuset.placement.gangs import rails as rail
from isolcpuset.placement.gangs.backtrack import FILTER_STEPS, Backtrack, Choice
from isolcpuset.placement.gangs.kinds import Kind, kinds_of
from isolcpuset.placement.gangs.network import Domain, Numbers, levels_of, network_of
from isolcpuset.placement.gangs.packing import Effort, Rails
from isolcpuset.placement.gangs.rooms import Rooms
from isolcpuset.placement.model.gang import Gang
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.model.storage import VolumeBinding
from isolcpuset.placement.plugins import scores
from isolcpuset.placement.plugins.interface import Check
from isolcpuset.placement.plugins.volume_binding import bindings_on

GANG_STEPS, MEMBER_STEPS = 150_000, 300
PREFERENCE_STEPS, PREFERENCE_MEMBER_STEPS = 2000, 50  # for rails that are not required
SMALL_FLEET = 64  # nodes. Up to here every room is exact, and not only those that are used
_EXACT_ROOM = 16
_GUESSES = 4  # of where a gang goes by bounds alone; then the whole domain is verified
_NEARER_TRIES = 32
_ALL_LEVELS = range(1 << 16)


class Plan(NamedTuple):
    domain: Domain
    choices: list[Choice]


def survivors(cache: Cache, gang: Gang) -> list[Pod]:
    """The members that we have placed, and that are staying."""
    return [pod for pod in cache.gangs.placed(gang.key) if pod.allocation and not pod.terminating]


class GangSearch:
    """Decides, and books nothing. A member's rules may raise OutOfBudget."""

    def __init__(
        self, cache: Cache, gang: Gang, members: Sequence[Pod], checks: Sequence[Check] = ()
    ) -> None:
        self.cache, self.gang, self.members, self.checks = cache, gang, members, checks
        self.table = table = cache.table()
        self.effort = Effort(GANG_STEPS + MEMBER_STEPS * len(members))
        self.kinds = kinds_of(cache, gang, members)
        # Members that are drawn to each other will end in one domain of that label.
        drawn = (t.topology_key for k in self.kinds for t in k.members[0].affinity if k.interacts)
        wished = filter(None, [gang.preferred, *dict.fromkeys(drawn)])
        levels = levels_of(table, cache.settings.network_levels, *wished)
        self.network = network_of(table, levels, gang.within)
        self.widest = int(bool(gang.within))
        self.allowed: Mask = self.network.labelled[0] if gang.within else np.ones(len(table), bool)
        running = [pod for pod in survivors(cache, gang) if pod.node in table.rows]
        self.near = self._settle(running)
        held = self._held((table.rows[p.node or ""], p.allocation) for p in running)
        counts = Counter(filter(None, (rail.rails_of(*each) for each in held)))
        # Of the members that run already.
        self.rails = max(counts, key=lambda each: (len(each), counts[each]), default=None)

    def _settle(self, running: Sequence[Pod]) -> list[int]:
        """The nodes to stay near. Running members fix the value of `within`."""
        rows = [self.table.rows[pod.node or ""] for pod in running]
        if self.gang.within:
            confined = (not self.gang.partly or bool(p.gang and p.gang.within) for p in running)
            rows = [r for r, own in zip(rows, confined, strict=True) if own and self.allowed[r]]
            if rows:
                commonest = int(np.bincount(self.network.codes[1][rows]).argmax())
                self.allowed = self.network.nodes_in((1, commonest))
        return [row for row in dict.fromkeys(rows) if self.allowed[row]]

    def rooms(self, kind: Kind, *, empty: bool = False) -> Rooms:
        rooms = Rooms(self.cache, kind, self.checks, self.effort, empty=empty)
        return rooms.on(None, self.allowed) if kind.confined and self.gang.within else rooms

    def fits(self) -> list[Placement] | None:
        """Some placement, with no time spent on preferences."""
        plan = self._on_rails([self.rooms(kind) for kind in self.kinds], prefer=False)
        return plan and self._placements(plan)

    def best(self) -> list[Placement] | None:
        """In the order of the members."""
        for kinds in self._alignments():
            rooms = [self.rooms(kind) for kind in kinds]
            liked = [_most_liked(each) for each in rooms]
            for each in (liked, rooms) if liked != rooms else (rooms,):
                self.effort.renew()
                if plan := self._on_rails(each, prefer=True):
                    return self._placements(plan)
        return None

    def _alignments(self) -> Iterator[Sequence[Kind]]:
        """For `align: best`: as tight as a member would be alone, then by NUMA node, then any."""
        if any(wants_best(kind.pod.request) for kind in self.kinds):
            alone = {k.pod.request: k.pod for k in self.kinds if wants_best(k.pod.request)}
            given = {r: schedule(self.cache, pod, explain=False) for r, pod in alone.items()}

            def aligned(kind: Kind, *, switch: bool) -> Kind:
                if not isinstance(placement := given.get(kind.pod.request), Placement):
                    return kind
                groups = []
                for group, grant in zip(
                    kind.pod.request.groups, placement.allocation.groups, strict=True
                ):
                    align = group.align if grant.align in (None, "none") else Align(grant.align)
                    looser = not switch and grant.align == "pcie" and group.devices > 1
                    groups.append(replace(group, align=Align.NUMA if looser else align))
                request = replace(kind.pod.request, groups=tuple(groups))
                members = [replace(pod, request=request) for pod in kind.members]
                return evolve(kind, pod=replace(kind.pod, request=request), members=members)

            tight, loose = ([aligned(k, switch=s) for k in self.kinds] for s in (True, False))
            if tight != loose:
                yield tight
            if loose != self.kinds:
                yield loose
        yield self.kinds

    def _on_rails(self, kinds: Sequence[Rooms], *, prefer: bool) -> Plan | None:
        """Rails cannot make a gang narrower, so their search starts where it fits without."""
        if len(self.table) <= SMALL_FLEET:
            for rooms in kinds:
                rooms.verify(max(_EXACT_ROOM, len(rooms.kind.members)))
        main = max(kinds, key=lambda rooms: _interfaces(rooms.kind))
        if self.gang.rails and self.rails:
            return self._place(kinds, self.rails)
        plan = self._place(kinds, None)
        if not (plan and _interfaces(main.kind) and (prefer or self.gang.rails)):
            return plan
        rows = [row for pod, row, _, _ in plan.choices if any(g.nics for g in pod.request.groups)]
        held = self._held((row, allocation) for _, row, allocation, _ in plan.choices)
        if rail.share_rails(held) and self.rails in (None, rail.rails_of(*held[0])):
            return plan
        if not self.gang.rails:
            return self._preferring_rails(kinds, main, plan, held, rows) or plan
        for level in range(plan.domain[0], self.widest - 1, -1):
            found = []
            patterns = rail.candidates(main, held, rows, self._bound(main, level), self.effort)
            for tries, rails in enumerate(patterns):
                if railed := self._place(kinds, rails, range(level, level + 1)):
                    found.append((self._nearness(railed), tries, railed))
                    if not prefer or found[-1][0] >= rail.nearness(held):
                        break
                if found and tries > found[0][1] + _NEARER_TRIES:
                    break
                self.effort.spent += FILTER_STEPS
            if found:
                return max(found, key=lambda each: each[0])[2]
        return None

    def _preferring_rails(
        self,
        kinds: Sequence[Rooms],
        main: Rooms,
        plan: Plan,
        held: Sequence[rail.Held],
        rows: Sequence[int],
    ) -> Plan | None:
        """Only at no cost: no more domains or idle nodes, no shared NIC, and none farther off."""
        inside, level = self.network.nodes_in(plan.domain), plan.domain[0]
        nodes = inside
        if len(set(rows)) < len(rows):
            nodes = inside & ~main.idle()
            nodes[rows] = True
        kinds = [each.one_a_node(nodes) if _interfaces(each.kind) else each for each in kinds]
        if (main := main.one_a_node(nodes)).counts.sum() < len(main.kind.members):
            return None
        spans, nearness = self._spans(plan), rail.nearness(held)
        with self.effort.at_most(PREFERENCE_STEPS + PREFERENCE_MEMBER_STEPS * len(rows)):
            patterns = rail.candidates(main, held, rows, self._bound(main, level), self.effort)
            for rails in [self.rails] if self.rails else patterns:
                railed = self._place(kinds, rails, range(level, level + 1), inside)
                if (
                    railed
                    and self._nearness(railed) >= nearness
                    and all(self._spans(railed) <= spans)
                ):
                    return railed
                if not self.effort.allows(FILTER_STEPS):
                    break
        return None

    def _bound(self, rooms: Rooms, level: int) -> Callable[[Numbers], bool]:
        level *= rooms.kind.confined
        return lambda counts: self.network.sums(level, counts).max() >= len(rooms.kind.members)

    def _place(
        self,
        kinds: Sequence[Rooms],
        rails: Rails | None,
        levels: range = _ALL_LEVELS,
        inside: Mask | bool = True,
    ) -> Plan | None:
        if rails is not None:
            kinds = [rooms.on(rails, inside | (not rooms.kind.confined)) for rooms in kinds]
        widest, first = max(levels.start, self.widest), kinds[0]
        if not (kinds[1:] or first.kind.interacts):
            if found := self._spread(first, self.near, widest * first.kind.confined):
                pairs = zip(first.kind.members, found[1], strict=True)
                return Plan(found[0], [(pod, *slot, ()) for pod, slot in pairs])
            return None
        for level in range(min(levels.stop - 1, self.network.narrowest), widest - 1, -1):
            for number in self._domains(kinds, level):
                nodes = self.network.nodes_in((level, number))
                # Outside `within`, one that it does not bind is still best near the others.
                own = [
                    r.on(r.rails, nodes | (level == self.widest and not r.kind.confined))
                    for r in kinds
                ]
                if choices := self._kind_by_kind(own, rails) or Backtrack(
                    self.cache, self.network, own, rails, self.effort
                ).run(self.near):
                    return Plan((level, number), choices)
                # The steps of the widest level are its own, since it decides whether the gang runs.
                if not self.effort.allows(FILTER_STEPS):
                    if level == self.widest and self.effort.left < -self.effort.limit:
                        return None
                    if level > self.widest:
                        break
            if level == self.widest + 1 and not self.effort.firm:
                self.effort.spent = 0
        return None

    def _domains(self, kinds: Sequence[Rooms], level: int) -> list[int]:
        """Those that sums leave a chance, the fullest first."""
        network = self.network
        fits = network.around(level, self.near)
        alike: dict[object, tuple[Numbers, int]] = {}
        for rooms in kinds:
            kind, pod = rooms.kind, rooms.kind.pod
            if level == self.widest and not kind.confined:
                continue
            fits &= network.sums(level, rooms.counts) >= len(kind.members)
            for key in kind.apart:
                fits &= self._values(level, key, rooms.counts) >= len(kind.members)
            if not (kind.apart or pod.host_ports or pod.exclusive_claims):  # then only room counts
                most, count = alike.get(asks := (pod.request, *pod.resources.items()), (0, 0))
                alike[asks] = np.maximum(most, rooms.counts), count + len(kind.members)
        for most, count in alike.values():
            fits &= network.sums(level, most) >= count
        sums = network.sums(level, kinds[0].counts)
        numbers = np.flatnonzero(np.broadcast_to(fits, sums.shape))
        ordered: list[int] = numbers[sums[numbers].argsort(kind="stable")].tolist()
        return ordered

    def _values(self, level: int, key: str, counts: Numbers) -> Numbers:
        """By domain, the room that it has at one member for each value of a label."""
        column, codes = self.table.label(key), self.network.codes[level]
        rows = np.flatnonzero((counts > 0) & ~(unlabelled := column.among([None])))
        pairs = codes[rows] * len(column.code_of) + column.codes[rows]
        rooms = counts * unlabelled
        rooms[rows[np.unique(pairs, return_index=True)[1]]] = 1
        return self.network.sums(level, rooms)

    def _spread(
        self, rooms: Rooms, near: Sequence[int], widest: int
    ) -> tuple[Domain, list[tuple[int, Allocation]]] | None:
        """Exact for members that only compete for room. Bounds are corrected as they are met."""
        count, ties, guesses = len(rooms.kind.members), self.cache.table().totals[0, GPUS], 0
        while domain := self.network.tightest(rooms.counts, count, near, widest):
            shares = self.network.fill(domain, rooms.counts, count, near, ties)
            slots = [(row, each) for row, n in shares for each in rooms.allocations(row, n)]
            if len(slots) == count:
                return domain, slots
            if self.effort.firm:
                if not self.effort.allows(FILTER_STEPS):
                    break
            elif (guesses := guesses + 1) >= _GUESSES:
                rooms.verify(count, self.network.nodes_in(domain))
        return None

    def _kind_by_kind(self, kinds: Sequence[Rooms], rails: Rails | None) -> list[Choice] | None:
        choices: list[Choice] = []
        near = self.near
        with self.cache.transaction() as transaction:
            for rooms in kinds:
                if choices:
                    rooms = self.rooms(rooms.kind).on(rails, rooms.counts > 0)
                    self.effort.spent += 3 * FILTER_STEPS
                if not (found := self._spread(rooms, near, 0)):
                    return None
                for pod, (row, allocation) in zip(rooms.kind.members, found[1], strict=True):
                    name = self.table.names[row]
                    volumes: tuple[VolumeBinding, ...] = ()
                    if rooms.kind.interacts:
                        state = Filtered(self.cache, pod, Budget())
                        self.effort.spent += FILTER_STEPS
                        if not state.result.kept[row]:
                            return None
                        volumes = bindings_on(state, name)
                    transaction.assume(pod, Placement(name, allocation, volumes), tentative=True)
                    choices.append((pod, row, allocation, volumes))
                near = list({*near, *(row for row, _ in found[1])})
        return choices

    def _held(self, pairs: Iterator[tuple[int, Allocation | None]]) -> list[rail.Held]:
        shaped = ((self.table.nodes[row].shape, allocation) for row, allocation in pairs)
        return [(s, a) for s, a in shaped if s and a and any(group.nics for group in a.groups)]

    def _nearness(self, plan: Plan) -> int:
        return rail.nearness(self._held((row, each) for _, row, each, _ in plan.choices))

    def _spans(self, plan: Plan) -> Numbers:
        return np.array(self.network.spans([row for _, row, _, _ in plan.choices])[:-1])

    def _placements(self, plan: Plan) -> list[Placement]:
        chosen, placements = {choice[0].uid: choice for choice in plan.choices}, []
        for member in self.members:
            pod, row, allocation, volumes = chosen[member.uid]
            node = self.table.nodes[row]
            placement = Placement(node.name, with_uuids(allocation, node.gpu_uuids), volumes)
            if pod.request is not member.request:
                pairs = enumerate(zip(member.request.groups, pod.request.groups, strict=True))
                aligns = {n: got.align for n, (asked, got) in pairs if got.align is not asked.align}
                placement = recorded(placement, aligns)
            placements.append(placement)
        return placements


def _interfaces(kind: Kind) -> int:
    return sum(len(group.nics) for group in kind.pod.request.groups)


def _most_liked(rooms: Rooms) -> Rooms:
    """On only the nodes that its preferred node affinity and soft taints rank first."""
    tiers, usable = scores.wishes(rooms.filtered), rooms.counts > 0
    if tiers is None or not usable.any() or not np.ptp(tiers[usable]):
        return rooms
    return rooms.on(None, tiers == tiers[usable].min())
