"""`isolcpuset binder`."""

from pathlib import Path

import click

from isolcpuset.command import log_to_stderr


@click.command("binder")
@click.option(
    "--kubeconfig",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Default: $KUBECONFIG, else the pod's service account, else ~/.kube/config.",
)
def command(kubeconfig: Path | None) -> None:
    """Schedule the pods whose schedulerName is `isolcpuset`.

    Chooses a node and its CPUs, GPUs and NICs from Node labels, and writes both in one Binding.
    Runs until SIGTERM or Ctrl-C. Run one binder in a cluster.

    \b
    Example:
      isolcpuset binder --kubeconfig ~/.kube/config
    """
    # `isolcpuset --help` loads this module, and has no use for aiohttp or the matcher.
    from isolcpuset.kube.tasks import run_until_signal
    from isolcpuset.scheduler.binder import serve

    log_to_stderr()
    run_until_signal(serve(kubeconfig))
