"""`isolcpuset topology`."""

import json
from pathlib import Path

import click
from rich.console import Console

from isolcpuset.cli.topology_tree import draw
from isolcpuset.command import json_option
from isolcpuset.host.discovery import discover
from isolcpuset.topology.document import to_document


@click.command("topology")
@click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="/",
    help="Read a captured tree that holds sys/ and proc/, not this machine.",
)
@json_option
def command(root: Path, as_json: bool) -> None:
    """Show this machine's CPUs, memory, GPUs and NICs.

    With --json it prints the topology file that `isolcpuset labels --from` reads.

    \b
    Example:
      isolcpuset topology
      isolcpuset topology --json > topology.json
    """
    topology = discover(root)
    if as_json:
        click.echo(json.dumps(to_document(topology), indent=2))
    else:
        Console().print(draw(topology))
