"""The NVLink matrix of `isolcpuset topology`."""

from rich.table import Table
from rich.text import Text

from isolcpuset.topology.model import Topology


def draw_nvlinks(topology: Topology) -> Table | None:
    """The number of links between each pair of GPUs, or None if there are none."""
    links = {frozenset(link.gpus): link.links for link in topology.nvlinks if link.links}
    if not links:
        return None
    indexes = sorted(gpu.index for gpu in topology.gpus)
    table = Table(box=None, pad_edge=False, header_style="bold magenta")
    table.add_column("NVLinks", style="bold magenta", no_wrap=True)
    for index in indexes:
        table.add_column(str(index), justify="right", no_wrap=True)
    for row in indexes:
        cells = (_cell(links.get(frozenset((row, column))), row == column) for column in indexes)
        table.add_row(f"GPU {row}", *cells)
    return table


def _cell(links: int | None, is_self: bool) -> Text:
    return Text(str(links), "green") if links else Text("x" if is_self else ".", "dim")
