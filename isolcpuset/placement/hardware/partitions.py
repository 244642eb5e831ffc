"""GPU partition tables: the sets of GPUs that a node gives out whole."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby

from msgspec import Struct

from isolcpuset.placement.hardware.locality import members
from isolcpuset.placement.hardware.shape import Shape

#: Node label: its table of GPU partitions: `two-quads`, `p16en-16xl`, or one of `partitionTables`.
PARTITIONS_LABEL = "isolcpuset.io/gpu-partitions"

Table = tuple[tuple[int, ...], ...]  # each partition is a set of GPU indexes


def _blocks(gpus: int, sizes: Iterable[int]) -> Table:
    return tuple(tuple(range(at, at + size)) for size in sizes for at in range(0, gpus, size))


BUILT_IN: dict[str, Table] = {
    "two-quads": _blocks(8, (8, 4, 2, 1)),
    "p16en-16xl": _blocks(16, (16, 8, 4, 1))
    + tuple((at + low, at + 3 - low) for at in range(0, 16, 4) for low in (0, 1)),
}


class Partitions(Struct, frozen=True, cache_hash=True):
    """A table on one shape, as masks. A partition with a GPU that the node lacks is never free."""

    sizes: frozenset[int]
    masks: tuple[int, ...]


@lru_cache(maxsize=512)
def partitions_of(shape: Shape, table: Table) -> Partitions:
    present = (gpus for gpus in table if shape.gpu_bits.keys() >= set(gpus))
    masks = tuple(sum(shape.gpu_bits[gpu] for gpu in gpus) for gpus in present)
    return Partitions(frozenset(map(len, table)), masks)


@lru_cache(maxsize=512)
def blocks_of(shape: Shape, size: int) -> Partitions:
    """For a node without a table: runs of its GPUs, within NUMA nodes where they fit."""
    order = sorted(shape.gpus, key=lambda gpu: (gpu.place, gpu.index))
    runs = [[*gpus] for _, gpus in groupby(order, lambda gpu: gpu.place[:1])]
    masks = [
        sum(shape.gpu_bits[gpu.index] for gpu in run[at : at + size])
        for run in (runs if max(map(len, runs), default=0) >= size else [order])
        for at in range(0, len(run) - size + 1, size)
    ]
    return Partitions(frozenset([size]), tuple(masks))


@lru_cache(maxsize=8192)
def compact_first(partitions: Partitions, free: int, size: int) -> list[int]:
    """The free partitions of a size. The first leaves the most large ones free."""
    whole = [mask for mask in partitions.masks if not mask & ~free]
    sizes = sorted(partitions.sizes, reverse=True)

    def rank(taken: int) -> tuple[list[int], list[int]]:
        left = Counter(mask.bit_count() for mask in whole if not mask & taken)
        return [-left[each] for each in sizes], members(taken)

    return sorted((mask for mask in whole if mask.bit_count() == size), key=rank)


@lru_cache(maxsize=8192)
def smallest_holes(partitions: Partitions, free: int) -> dict[int, int]:
    """For each size that is free, the size of the least hole that taking one would break into.

    A partition's hole is the largest free partition that it overlaps.
    """
    whole = [mask for mask in partitions.masks if not mask & ~free]
    holes: dict[int, int] = {}
    for mask in whole:
        hole = max(other.bit_count() for other in whole if other & mask)
        holes[mask.bit_count()] = min(hole, holes.get(mask.bit_count(), hole))
    return holes
