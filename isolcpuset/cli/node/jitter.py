"""`isolcpuset jitter`."""

import math

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from isolcpuset.checks.jitter import LIMIT_US, TOOLS, Measurement, compare
from isolcpuset.command import json_option, print_json

_BAR = 18


@click.command("jitter")
@click.option(
    "--tool", type=click.Choice(TOOLS, case_sensitive=False), default="oslat", show_default=True
)
@click.option("--seconds", type=click.IntRange(1, 86400), default=10, show_default=True)
@click.option(
    "--group", "groups", multiple=True, metavar="NAME", help="In a pod: measure this group."
)
@json_option
def command(tool: str, seconds: int, groups: tuple[str, ...], as_json: bool) -> None:
    """Measure stalls on a jailed CPU and on a granted one, side by side.

    oslat spins and records each gap, as a polling loop would feel it. cyclictest sleeps and
    records how late it wakes. On the host this borrows one free core.

    \b
    Example:
      isolcpuset jitter --seconds 60
    """
    click.echo(f"Running {tool} for {seconds} s...", err=True)
    sides = compare(tool, seconds, groups)
    if not as_json:
        Console().print(_table(sides))
        return
    report = {
        name: {
            "cpu": side.cpu,
            "histogram": side.histogram,
            "maxUs": side.max_us,
            "interrupts": side.interrupts,
            "contextSwitches": side.context_switches,
        }
        for name, side in sides.items()
    }
    print_json({"tool": tool, "seconds": seconds, **report})


def _table(sides: dict[str, Measurement]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, caption="Bars are on a logarithmic scale.")
    table.add_column("Stall, µs", justify="right")
    for name, side in sides.items():
        table.add_column(f"{name}: CPU {side.cpu}", no_wrap=True)
    tallest = max((n for side in sides.values() for n in side.histogram.values()), default=1)

    def bar(count: int, colour: str) -> Text:
        length = math.ceil(_BAR * math.log1p(count) / math.log1p(tallest))
        return Text.assemble(("█" * length, colour), f" {count:,}" if count else "")

    for low in (1 << power for power in range(LIMIT_US.bit_length())):
        label = {1: "≤ 1", LIMIT_US: f"≥ {low}"}.get(low, f"{low}-{2 * low - 1}")
        counts = [side.histogram.get(low, 0) for side in sides.values()]
        table.add_row(label, *map(bar, counts, ("yellow", "green")))
    table.add_section()
    table.add_row("longest", *(f"{side.max_us:,} µs" for side in sides.values()))
    table.add_row("interrupts", *(f"{side.interrupts:,}" for side in sides.values()))
    table.add_row("preempted", *(f"{side.context_switches:,}" for side in sides.values()))
    return table
