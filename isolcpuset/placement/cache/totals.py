"""What is available, as sums, in cells: the machine, each NUMA node, and each top PCIe switch.

A request that exceeds the sums cannot fit. Rates are in units of 100 Mb/s, rounded up, and both
sides of a comparison stop at `MOST`, so that 16 bits suffice.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from isolcpuset.placement.hardware.available import Available
from isolcpuset.placement.hardware.locality import Place
from isolcpuset.placement.hardware.pcie import CARD_ONLY, TO_HOST
from isolcpuset.placement.hardware.shape import Shape

# These add up over the groups in a cell. A column for each page size follows the rest.
CORES, GPUS, SLOTS, ALL_RX, ALL_TX = range(5)
# The most that one NIC has left: by itself, then with the links that its traffic must cross.
PORT_RX, PORT_TX, RX, TX, BOTH = range(5, 10)
PAGES = 10
MOST = (1 << 15) - 1
ABSENT = -1  # the cores of a cell that a node lacks
# NUMA cells, and switch cells. On a machine with more, the last one shows the whole machine.
MAX_CELLS = 32
_UNIT = 10**8
_NO_NIC = (0,) * (PAGES - SLOTS)


class Grid(NamedTuple):
    """The room that the widest node of a fleet needs."""

    numa: int = 0
    switches: int = 0
    page_sizes: tuple[int, ...] = ()
    gpus: int = 0

    @staticmethod
    def around(shapes: set[Shape]) -> "Grid":
        return Grid(
            min(max((len(shape.numa) for shape in shapes), default=0), MAX_CELLS),
            min(max((len(_tops(shape)) for shape in shapes), default=0), MAX_CELLS),
            tuple(sorted({pool.size for shape in shapes for pool in shape.pools})),
            max((len(shape.gpus) for shape in shapes), default=0),
        )

    @property
    def size(self) -> tuple[int, int]:
        return 1 + self.numa + self.switches, PAGES + len(self.page_sizes)


def in_units(bits: int) -> int:
    return min(-(-bits // _UNIT), MOST)


def write_totals(
    totals: NDArray[np.int16], grid: Grid, available: Available, before: Available | None
) -> None:
    """Bring one node's cells up to date, given what they show."""
    cells = _cells(available.shape, grid)
    if before is not None and before.shape is not available.shape:
        before = None
    if not before or before.cpu_mask != available.cpu_mask:
        free = available.cpu_mask
        totals[:, CORES] = [ABSENT if m is None else (free & m).bit_count() for m in cells.cores]
    if not before or before.gpu_mask != available.gpu_mask:
        totals[:, GPUS] = [(available.gpu_mask & mask).bit_count() for mask in cells.gpus]
    if not before or before.rooms != available.rooms or before.slots != available.slots:
        totals[:, SLOTS:PAGES] = _nic_totals(available, cells)
    if not before or before.pages != available.pages:
        pages = available.pages.__getitem__
        for column, pools in enumerate(cells.pools, PAGES):
            totals[:, column] = [min(sum(map(pages, inside)), MOST) for inside in pools]


class _Cells(NamedTuple):
    cores: list[int | None]  # a mask with one thread of each
    gpus: list[int]
    routes: list[list[int]]  # into `lanes`
    pools: list[list[list[int]]]  # by page size
    # For each NIC to the host, then for each as far as its card's link: its position, and what
    # picks out the lanes that its rx and its tx cross.
    lanes: list[tuple[int, Callable[[Sequence[int]], Any], Callable[[Sequence[int]], Any]]]


def _nic_totals(available: Available, cells: _Cells) -> list[Sequence[int]]:
    rooms = [-(-bits // _UNIT) for bits in available.rooms]
    routes: list[tuple[int, ...]] = []
    for port, rx_lanes, tx_lanes in cells.lanes:
        if slots := available.slots[port].bit_count():
            own_rx, own_tx = rooms[2 * port], rooms[2 * port + 1]
            rx, tx = min(rx_lanes(rooms)), min(tx_lanes(rooms))
            routes.append((slots, own_rx, own_tx, own_rx, own_tx, rx, tx, rx + tx))
        else:
            routes.append(_NO_NIC)
    totals: list[Sequence[int]] = []
    for inside in cells.routes:
        if len(inside) < 2:
            totals.append(routes[inside[0]] if inside else _NO_NIC)
        else:
            columns = list(zip(*[routes[route] for route in inside], strict=True))
            totals.append((*map(sum, columns[:3]), *map(max, columns[3:])))
    if max(totals[0]) > MOST // 2:  # no cell has more than twice what the machine has
        return [[min(total, MOST) for total in cell] for cell in totals]
    return totals


@lru_cache(maxsize=1024)
def _cells(shape: Shape, grid: Grid) -> _Cells:
    def padded(places: Sequence[Place], size: int) -> list[Place | None]:
        if len(places) > size:
            return [*places[: size - 1], ()]
        return [*places, *[None] * (size - len(places))]

    numa = [(node,) for node in shape.numa]
    places = [(), *padded(numa, grid.numa), *padded(_tops(shape), grid.switches)]
    cells = _Cells([], [], [], [[] for _ in grid.page_sizes], [])
    for cell, place in enumerate(places):
        cpus = 0 if place is None else shape.cpus_in.get(place[:1], 0)
        cells.cores.append(None if place is None else cpus & shape.first_threads)
        place = ("absent",) if place is None else place
        cells.gpus.append(shape.gpus_in.get(place, 0))
        first = len(shape.ports) if cell > grid.numa else 0
        cells.routes.append([first + port for port in shape.ports_in.get(place, ())])
        home = [(n, pool) for n, pool in enumerate(shape.pools) if place[:1] in ((), (pool.numa,))]
        for size, pools in zip(grid.page_sizes, cells.pools, strict=True):
            pools.append([n for n, pool in home if pool.size == size])
    for reach in (TO_HOST, CARD_ONLY) if shape.switches else (TO_HOST,):
        for port in range(len(shape.ports)):
            lanes = 2 * port, *shape.pcie.lanes(port, reach)  # of two, itemgetter makes a tuple
            cells.lanes.append((port, itemgetter(*lanes), itemgetter(*(n ^ 1 for n in lanes))))
    return cells


def _tops(shape: Shape) -> list[Place]:
    return [switch for switch in shape.switches if len(switch) == 2]
