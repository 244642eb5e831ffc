"""GPUs and NICs for groups that have each been given a NUMA node, or none.

The two are chosen together, since a peer's traffic crosses the links between them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from isolcpuset.placement.budget import Budget, OutOfBudget
from isolcpuset.placement.mesh import Option
from isolcpuset.placement.places import Place, within
from isolcpuset.placement.request import Group, Traffic
from isolcpuset.placement.vacancy import Vacancy
from isolcpuset.placement.wiring import CARD_ONLY, TO_HOST


class Need(NamedTuple):
    place: Place
    gpus: int
    nics: tuple[Traffic, ...]
    one_switch: bool
    reach: int | None  # how far its traffic is charged, as `Wiring.lanes` has it; None: to its GPUs

    @staticmethod
    def of(group: Group, place: Place) -> "Need":
        reach = None if group.is_peer else TO_HOST
        return Need(place, group.gpus, group.nics, group.needs_switch, reach)

    def nics_alone(self) -> "Need":
        """Whatever cannot serve this cannot serve the need itself."""
        return Need(
            self.place, 0, self.nics, False, CARD_ONLY if self.reach is None else self.reach
        )

    def gpus_alone(self) -> "Need":
        return self._replace(nics=(), reach=TO_HOST)


class Stock(NamedTuple):
    gpus: int
    rooms: tuple[int, ...]
    slots: tuple[int, ...]  # counts


class Seat(NamedTuple):
    option: Option
    ports: tuple[int, ...]  # one for each of the group's interfaces
    left: Stock


class Devices:
    def __init__(self, vacancy: Vacancy, budget: Budget) -> None:
        self.budget = budget
        self._shape = vacancy.shape
        slots = tuple([mask.bit_count() for mask in vacancy.slots])
        self.stock = Stock(vacancy.gpu_mask, vacancy.rooms, slots)
        self._best: dict[tuple[Need, Stock], Seat | None] = {}

    def best_seat(self, need: Need, stock: Stock) -> Seat | None:
        key = need, stock
        if key not in self._best:
            self._best[key] = next(self._seats(need, stock), None)
        return self._best[key]

    def seat_all(self, needs: Sequence[Need]) -> list[Seat] | None:
        """Exact. Every seat of the answer has the same `left`: what remains after them all."""
        if self._exceeds(needs):
            return None
        # Each half is a smaller search, and usually it is one of them that fails.
        if any(need.gpus and need.nics and need.one_switch for need in needs) and not (
            self._search([need.gpus_alone() for need in needs])
            and self._search([need.nics_alone() for need in needs])
        ):
            return None
        return self._search(needs)

    def _search(self, needs: Sequence[Need]) -> list[Seat] | None:
        # Those that are free to take any GPU of their place come after all that are not.
        def turn(index: int) -> tuple[object, ...]:
            place, gpus, nics, one_switch, _ = needs[index]
            largest = max((max(nic.rx, nic.tx) for nic in nics), default=0)
            return not place, place, not one_switch, -gpus * one_switch, -largest

        order = sorted(range(len(needs)), key=turn)
        seats: dict[int, Seat] = {}
        dead_ends = set()

        def serve(step: int, stock: Stock) -> Stock | None:
            if step == len(order):
                return stock
            if (step, stock) not in dead_ends:
                for seat in self._seats(needs[order[step]], stock):
                    seats[order[step]] = seat
                    if left := serve(step + 1, seat.left):
                        return left
                dead_ends.add((step, stock))
            return None

        left = serve(0, self.stock)
        return left and [seats[index]._replace(left=left) for index in range(len(needs))]

    def _exceeds(self, needs: Sequence[Need]) -> bool:
        gpus, rooms, slots = self.stock
        for place in {need.place for need in needs}:
            inside = [need for need in needs if within(need.place, place)]
            flows = [nic for need in inside for nic in need.nics]
            ports = [port for port in self._shape.ports_in.get(place, ()) if slots[port]]
            if (
                sum(n.gpus for n in inside) > (gpus & self._shape.gpus_in.get(place, 0)).bit_count()
                or len(flows) > sum(slots[port] for port in ports)
                or sum(flow.rx for flow in flows) > sum(rooms[2 * port] for port in ports)
                or sum(flow.tx for flow in flows) > sum(rooms[2 * port + 1] for port in ports)
            ):
                return True
        return False

    def _seats(self, need: Need, stock: Stock) -> Iterator[Seat]:
        """Every way to serve a need that could matter to another, best first."""
        place, gpus, nics, one_switch, reach = need
        free = stock.gpus if gpus else 0
        options, complete = self._shape.mesh.options(
            free, place, gpus, min(len(nics), 2), one_switch
        )
        if one_switch:
            for option in options:
                peers = option.gpus if reach is None else reach
                yield from self._plug(nics, option, option.ports, peers, stock)
            if not complete:
                raise OutOfBudget
            return
        if not options:
            return
        assert reach is not None
        # Any GPUs will do, so the best whose nearest NICs have room are kept, and only NICs vary.
        everywhere = self._shape.ports_in.get(place, ()) if nics else ()
        chosen, tried = options[0], set()
        for option in options:
            if option.ports not in tried:
                tried.add(option.ports)
                if seat := next(self._plug(nics, option, option.ports, reach, stock), None):
                    chosen = option
                    yield seat
                    break
                if option.ports == everywhere:
                    return
        if nics:
            yield from self._plug(nics, chosen, everywhere, reach, stock)

    def _plug(
        self,
        nics: Sequence[Traffic],
        option: Option,
        ports: Sequence[int],
        peers: int,
        stock: Stock,
    ) -> Iterator[Seat]:
        """A NIC for each interface: the tightest that works first, to keep the fast ones open."""
        wiring = self._shape.wiring
        order = sorted(range(len(nics)), key=lambda number: -max(nics[number].rx, nics[number].tx))
        chosen = [0] * len(nics)
        visited = set()

        def plug(step: int, rooms: tuple[int, ...], slots: tuple[int, ...]) -> Iterator[Seat]:
            self.budget.spend()
            if step == len(order):
                yield Seat(option, tuple(chosen), Stock(stock.gpus & ~option.gpus, rooms, slots))
                return
            rx, tx = nics[order[step]].rx, nics[order[step]].tx
            roomy = [p for p in ports if slots[p] and rooms[2 * p] >= rx and rooms[2 * p + 1] >= tx]
            roomy.sort(key=lambda port: rooms[2 * port] + rooms[2 * port + 1])
            twins = set()  # which of two like NICs takes a flow makes no difference
            for port in roomy:
                card = [
                    rooms[lane ^ way] for lane in wiring.lanes(port, CARD_ONLY) for way in (0, 1)
                ]
                kind = wiring.port_kin[port], self._shape.ports[port].place, slots[port], *card
                if kind in twins:
                    continue
                twins.add(kind)
                left = list(rooms)
                for lane in wiring.lanes(port, peers):
                    left[lane] -= rx
                    left[lane ^ 1] -= tx
                after = tuple(left), (*slots[:port], slots[port] - 1, *slots[port + 1 :])
                if min(left) >= 0 and after not in visited:
                    visited.add(after)
                    chosen[order[step]] = port
                    yield from plug(step + 1, *after)

        return plug(0, stock.rooms, stock.slots)
