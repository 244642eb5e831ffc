"""Even shares from as few NUMA nodes as will do (KEP-2902)."""

from isolcpuset.placement.cpus.balance import Split, best_split
from isolcpuset.placement.cpus.layout import Layout, in_order
from isolcpuset.placement.cpus.packed import packed


def distributed(layout: Layout, free: int, count: int, group: int) -> int:
    """`count` CPUs of the mask `free`; each node gives a multiple of `group`."""
    nodes = in_order(layout, layout.numa, free)
    room = [(node & free).bit_count() for node in nodes]
    width = None if count % group else _fewest_nodes(layout, room, count, group)
    if width is None:
        return packed(layout, free, count)
    share = count // group // width * group
    split = Split(room, width, share, extras=count // group % width, group=group)
    members, extras = best_split(split)
    taken = 0
    for index in members:
        taken |= packed(layout, nodes[index] & free, share)
    for index in extras:
        taken |= packed(layout, nodes[index] & free & ~taken, group)
    return taken


def _fewest_nodes(layout: Layout, room: list[int], count: int, group: int) -> int | None:
    """If any nodes of some number will do, the roomiest will."""
    groups = count // group
    per_node = -(-layout.online.bit_count() // (group * len(layout.numa)))
    roomiest = sorted((cpus // group for cpus in room), reverse=True)
    for width in range(-(-groups // per_node), min(groups, len(room)) + 1):
        if sum(roomiest[:width]) >= groups and roomiest[width - 1] >= groups // width:
            return width
    return None
