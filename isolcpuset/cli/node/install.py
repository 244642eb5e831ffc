"""`isolcpuset install`."""

import click

from isolcpuset.daemon.manager import lifecycle
from isolcpuset.daemon.state.pools import parse_isolated
from isolcpuset.install import installation


@click.command("install")
@click.option("--isolated", metavar="LIST", help="The CPUs to isolate.  [default: isolcpus=]")
def command(isolated: str | None) -> None:
    """Install the daemon as a systemd service, and start it.

    Run it again after upgrading the package: settings stay, and workloads keep their CPUs.

    \b
    Example:
      sudo isolcpuset install --isolated 4-15
    """
    cpus = None if isolated is None else parse_isolated(isolated)
    lifecycle.check_privileges()
    installation.install(cpus)
    click.echo(f"The daemon runs, and starts at boot. See {installation.CONFIG_FILE}.", err=True)
