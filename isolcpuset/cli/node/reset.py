"""`isolcpuset reset`."""

import click

from isolcpuset.command import warn
from isolcpuset.daemon.manager import lifecycle
from isolcpuset.daemon.state.checkpoint import Store
from isolcpuset.host.units import Systemd
from isolcpuset.install import standby
from isolcpuset.rpc.paths import PRIVATE_DIR


@click.command("reset")
@click.option("--force", is_flag=True, help="Also take CPUs away from running workloads.")
@click.option(
    "--defer-to-unit",
    is_flag=True,
    help="For a pod: do nothing if isolcpuset.service is enabled or running.",
)
def command(force: bool, defer_to_unit: bool) -> None:
    """Put cpusets, interrupts and affinities back as they were before the daemon.

    \b
    Example:
      systemctl stop isolcpuset && isolcpuset reset
    """
    lifecycle.check_privileges()
    if defer_to_unit and standby.unit_owns_node(Systemd()):
        click.echo(f"Left to {standby.SERVICE}; `isolcpuset uninstall` removes that.", err=True)
        return
    store = Store(PRIVATE_DIR)
    with store.lock():
        changed = lifecycle.reset(store, force=force)
    warn(store.warnings)
    click.echo("The node is as it was." if changed else "There is nothing to undo.", err=True)
