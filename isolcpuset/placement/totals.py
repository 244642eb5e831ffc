"""A vacancy as sums, in cells: the machine, each NUMA node, and each top PCIe switch.

A request that exceeds the sums cannot fit. Rates are in Mb/s, rounded up.
"""

from functools import lru_cache
from typing import NamedTuple

from isolcpuset.placement.places import Place
from isolcpuset.placement.shape import Shape
from isolcpuset.placement.vacancy import Vacancy
from isolcpuset.placement.wiring import CARD_ONLY, TO_HOST

# These add up over the groups in a cell. A column for each page size follows the rest.
CORES, GPUS, SLOTS, ALL_RX, ALL_TX = range(5)
# The most that one NIC has left: by itself, then with the links that its traffic must cross.
PORT_RX, PORT_TX, RX, TX, BOTH = range(5, 10)
PAGES = 10
MOST = (1 << 31) - 1
ABSENT = -1  # in every column of a cell that a node lacks


class Grid(NamedTuple):
    """The room that the widest node of a fleet needs."""

    numa: int = 0
    switches: int = 0
    page_sizes: tuple[int, ...] = ()

    @staticmethod
    def around(shapes: set[Shape]) -> "Grid":
        return Grid(
            max((len(shape.numa) for shape in shapes), default=0),
            max((len(_tops(shape)) for shape in shapes), default=0),
            tuple(sorted({pool.size for shape in shapes for pool in shape.pools})),
        )

    @property
    def size(self) -> tuple[int, int]:
        return 1 + self.numa + self.switches, PAGES + len(self.page_sizes)


@lru_cache(maxsize=1024)
def totals_of(vacancy: Vacancy, grid: Grid) -> list[int]:
    """Cell after cell."""
    shape, rooms = vacancy.shape, vacancy.rooms
    cores = vacancy.cpu_mask & shape.first_threads
    ports = {}
    for port, free in enumerate(vacancy.slots):
        if free:
            own = free.bit_count(), rooms[2 * port], rooms[2 * port + 1]
            host, card = shape.wiring.lanes(port, TO_HOST), shape.wiring.lanes(port, CARD_ONLY)
            ports[port] = own + _least(rooms, host), own + _least(rooms, card)
    totals: list[int] = []
    for cell in _cells(shape, grid):
        if cell is None:
            totals += [ABSENT] * grid.size[1]
            continue
        cpus, gpus, inside, is_switch, pools = cell
        totals += (cores & cpus).bit_count(), (vacancy.gpu_mask & gpus).bit_count()
        if open_ports := [ports[port][is_switch] for port in inside if port in ports]:
            slots, port_rx, port_tx, rx, tx, both = zip(*open_ports, strict=True)
            rates = (
                sum(port_rx),
                sum(port_tx),
                max(port_rx),
                max(port_tx),
                max(rx),
                max(tx),
                max(both),
            )
            totals.append(sum(slots))
            totals += [-(-bits // 10**6) for bits in rates]
        else:
            totals += [0] * (PAGES - SLOTS)
        totals += [sum([vacancy.pages[pool] for pool in of_size]) for of_size in pools]
    return totals if max(totals) <= MOST else [min(total, MOST) for total in totals]


def _least(rooms: tuple[int, ...], lanes: tuple[int, ...]) -> tuple[int, int, int]:
    rx, tx = min([rooms[lane] for lane in lanes]), min([rooms[lane ^ 1] for lane in lanes])
    return rx, tx, rx + tx


class _Cell(NamedTuple):
    cpus: int
    gpus: int
    ports: tuple[int, ...]
    is_switch: bool
    pools: list[list[int]]  # by page size


@lru_cache(maxsize=1024)
def _cells(shape: Shape, grid: Grid) -> list[_Cell | None]:
    def cell(place: Place) -> _Cell:
        home = [(n, pool) for n, pool in enumerate(shape.pools) if place[:1] in ((), (pool.numa,))]
        return _Cell(
            shape.cpus_in.get(place[:1], 0),
            shape.gpus_in.get(place, 0),
            shape.ports_in.get(place, ()),
            len(place) > 1,
            [[n for n, pool in home if pool.size == size] for size in grid.page_sizes],
        )

    numa: list[_Cell | None] = [cell((node,)) for node in shape.numa]
    switches: list[_Cell | None] = [cell(top) for top in _tops(shape)]
    numa += [None] * (grid.numa - len(numa))
    return [cell(()), *numa, *switches, *[None] * (grid.switches - len(switches))]


def _tops(shape: Shape) -> list[Place]:
    return [switch for switch in shape.switches if len(switch) == 2]
