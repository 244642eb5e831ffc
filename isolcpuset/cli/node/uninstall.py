"""`isolcpuset uninstall`."""

import click

from isolcpuset.daemon.manager import lifecycle
from isolcpuset.install import installation


@click.command("uninstall")
@click.option("--force", is_flag=True, help="Also take CPUs away from running workloads.")
def command(force: bool) -> None:
    """Remove the systemd service, and put the node back as it was.

    \b
    Example:
      sudo isolcpuset uninstall
    """
    lifecycle.check_privileges()
    if installation.uninstall(force=force):
        click.echo(f"Kept {installation.CONFIG_FILE}, which has been edited.", err=True)
    click.echo("The node is as it was.", err=True)
