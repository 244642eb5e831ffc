"""Packed, and its two variants. Each takes `count` CPUs of the mask `free`, which has enough."""

from collections.abc import Iterable

from isolcpuset.placement.cpus.layout import Layout, by_parent, fullest_first, in_order


def packed(layout: Layout, free: int, count: int) -> int:
    """Whole units while they fit, largest first, then single CPUs."""
    left, count = _take_large_units(layout, free, count)
    return free ^ _take_cores(layout, left, count)


def packed_l3(layout: Layout, free: int, count: int) -> int:
    """Before it turns to cores, tries whole L3 groups and then one group for the rest."""
    left, count = _take_large_units(layout, free, count)
    mean_size = layout.online.bit_count() // len(layout.caches)
    for cache in _caches(layout, left):
        if count >= mean_size:
            left, count = _take_whole(_caches(layout, left), left, count)
        if not count:
            break
        if rest := _exactly_within(layout, cache, left, count):
            return free ^ left | rest
    return free ^ _take_cores(layout, left, count)


def spread_cores(layout: Layout, free: int, count: int) -> int:
    """Ignores cores, so it spreads wherever siblings are numbered far apart."""
    left, count = _take_large_units(layout, free, count)
    return free ^ _take_singles(in_order(layout, layout.sockets, left), left, count)[0]


def _take_large_units(layout: Layout, free: int, count: int) -> tuple[int, int]:
    """Like each `_take`, returns what is still free, and here how many are still needed."""
    for level in layout.outer, layout.inner:
        if count >= layout.smallest:
            free, count = _take_whole(in_order(layout, level, free), free, count)
    return free, count


def _take_cores(layout: Layout, free: int, count: int) -> int:
    """Whole cores, and then single CPUs from the fullest cores."""
    if not count:
        return free
    for unit in in_order(layout, layout.inner, free):
        # Among wholly free cores, the one with the fewest free CPUs is the narrowest.
        free, count = _take_whole(layout.narrowest_first[unit], free, count)
        if not count:
            return free
    for unit in in_order(layout, layout.inner, free):
        free, count = _take_singles(fullest_first(layout.cores_in[unit], free), free, count)
        if not count:
            break
    return free


def _take_whole(units: Iterable[int], free: int, count: int) -> tuple[int, int]:
    for unit in units:
        if unit & free == unit and (size := unit.bit_count()) <= count:
            free ^= unit
            count -= size
            if not count:
                break
    return free, count


def _take_singles(units: Iterable[int], free: int, count: int) -> tuple[int, int]:
    for unit in units:
        while count and (cpus := unit & free):
            free ^= cpus & -cpus
            count -= 1
        if not count:
            break
    return free, count


def _caches(layout: Layout, free: int) -> list[int]:
    return by_parent(in_order(layout, layout.numa, free), layout.caches, free)


def _exactly_within(layout: Layout, cache: int, free: int, count: int) -> int:
    """The free CPUs of the cache's lowest cores if they come to `count`, and otherwise none."""
    threads = layout.online.bit_count() // len(layout.cores)  # the kubelet's, on hybrids too
    live = [cpus for core in layout.cores_in[cache] if (cpus := core & free)]
    cpus = sum(live[: -(-count // threads)])
    if count % 2 and threads > 1 and cpus.bit_count() > count:
        cpus ^= 1 << cpus.bit_length() - 1
    return cpus if cpus.bit_count() == count else 0
