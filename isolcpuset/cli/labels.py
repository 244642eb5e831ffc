"""`isolcpuset labels`."""

import json
from pathlib import Path

import click

from isolcpuset.command import json_option
from isolcpuset.errors import InputError
from isolcpuset.host.discovery import discover
from isolcpuset.topology.document import load
from isolcpuset.topology.labels import as_lines, encode


@click.command("labels")
@click.option(
    "--from",
    "source",
    metavar="FILE",
    help="Encode a topology file, or standard input for -, not this machine.",
)
@click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Read a captured tree that holds sys/ and proc/, not this machine.",
)
@json_option
def command(source: str | None, root: Path | None, as_json: bool) -> None:
    """Print this node's labels, one key=value a line.

    \b
    Example:
      isolcpuset labels
      kubectl label --overwrite node n1 $(isolcpuset labels --from topology.json)
    """
    if source is not None and root is not None:
        raise InputError("--from and --root both name a machine", hint="give one of them")
    labels = encode(discover(root or Path("/")) if source is None else load(source))
    click.echo(json.dumps(labels, indent=2) if as_json else as_lines(labels))
