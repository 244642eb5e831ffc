"""`python -m hack.reference`."""

import click

from hack.reference.pages import outdated
from isolcpuset.command import execute
from isolcpuset.files import write_atomically
from rig import CHECKOUT


@click.command("python -m hack.reference")
def command() -> None:
    """Bring the generated tables and schemas of docs/reference/ up to date."""
    for path, text in outdated().items():
        write_atomically(path, text.encode())
        click.echo(f"wrote {path.relative_to(CHECKOUT)}")


if __name__ == "__main__":
    execute(command)
