"""Where in a machine a thing is."""

# A path down the machine: () is all of it, (0,) is NUMA node 0, and each further item is a PCIe
# switch. Any two places are therefore nested or disjoint. Unknown locality is (), which lies in
# no NUMA node.
Place = tuple[int | str, ...]


def within(place: Place, outer: Place) -> bool:
    return place[: len(outer)] == outer


def common(first: Place, second: Place) -> Place:
    """The narrowest place that holds both."""
    for depth, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return first[:depth]
    return min(first, second, key=len)


def members(mask: int) -> list[int]:
    """The positions of a mask's bits, ascending. Sets of CPUs, GPUs and VFs are all masks."""
    found = []
    while mask:
        lowest = mask & -mask
        found.append(lowest.bit_length() - 1)
        mask ^= lowest
    return found
