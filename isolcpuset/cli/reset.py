"""`isolcpuset reset`."""

import click

from isolcpuset.daemon import lifecycle
from isolcpuset.daemon.store import Store
from isolcpuset.rpc.paths import PRIVATE_DIR


@click.command("reset")
@click.option("--force", is_flag=True, help="Also take CPUs away from running workloads.")
def command(force: bool) -> None:
    """Put cpusets, interrupts and affinities back as they were before the daemon.

    \b
    Example:
      systemctl stop isolcpuset && isolcpuset reset
    """
    lifecycle.check_privileges()
    store = Store(PRIVATE_DIR)
    with store.lock():
        changed = lifecycle.reset(store, force=force)
    for warning in store.warnings:
        click.echo(f"warning: {warning}", err=True)
    click.echo("The node is as it was." if changed else "There is nothing to undo.", err=True)
