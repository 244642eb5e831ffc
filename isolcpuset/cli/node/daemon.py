"""`isolcpuset daemon`."""

from pathlib import Path

import click
from msgspec.structs import replace

from isolcpuset.command import log_to_stderr
from isolcpuset.daemon.manager import lifecycle
from isolcpuset.daemon.server import server
from isolcpuset.daemon.state import config as settings
from isolcpuset.daemon.state.pools import parse_isolated, resolve
from isolcpuset.install import standby


@click.command("daemon")
@click.option("--isolated", metavar="LIST", help="The CPUs to isolate.  [default: isolcpus=]")
@click.option(
    "--config",
    "config_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help=f"The settings.  [default: {settings.DEFAULT_FILE}]",
)
@click.option("--dry-run", is_flag=True, help="Print the plan and change nothing.")
@click.option(
    "--defer-to-unit",
    is_flag=True,
    help="For a pod: stand by while isolcpuset.service is enabled or running.",
)
def command(
    isolated: str | None, config_file: Path | None, dry_run: bool, defer_to_unit: bool
) -> None:
    """Build the jail, and hand out isolated CPUs over a socket.

    Stopping the daemon leaves workloads isolated; `isolcpuset reset` undoes its work.

    \b
    Example:
      isolcpuset daemon --isolated 4-15 --dry-run
    """
    if defer_to_unit and not dry_run:
        # Before the settings, which need not suit a node that has its own.
        lifecycle.check_privileges()
        log_to_stderr()
        click.get_current_context().with_resource(standby.keeping_folders())
        standby.wait_for_turn()
    config = settings.load(config_file)
    if isolated is not None:
        config = replace(config, isolated=parse_isolated(isolated))
    config.host_gid()
    pools = resolve(config)
    if not dry_run:
        server.run(config, pools)
        return
    steps = list(lifecycle.preview(pools))
    click.echo(f"isolated {pools.isolated}, jailed {pools.jailed}: {len(steps)} steps", err=True)
    for step in steps:
        click.echo(step)
