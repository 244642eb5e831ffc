"""`isolcpuset extender`."""

import os
from pathlib import Path

import click

_FILE = click.Path(path_type=Path)


@click.command("extender")
@click.option("--listen", metavar="HOST:PORT", help="Default: 127.0.0.1 and $HTTP_PORT, else 80.")
@click.option("--config", type=_FILE, metavar="FILE", help="A pigeon.cfg.")
@click.option(
    "--watch",
    is_flag=True,
    help="Watch the cluster of $KUBECONFIG, else the pod's own, else that of ~/.kube/config.",
)
@click.option("--kubeconfig", type=_FILE, metavar="FILE", help="Watch this cluster.")
@click.option(
    "--assess", is_flag=True, help="Write usage into node annotations. Serves only with --listen."
)
def command(
    *, listen: str | None, config: Path | None, watch: bool, kubeconfig: Path | None, assess: bool
) -> None:
    """Give the stock kube-scheduler the `pigeon-holing` priority.

    Reads usage from the nodes' requested-* annotations, unless it watches the cluster, which
    nodeCacheCapable needs. Reads POLICY_OBJECTIVE, NUM_RESOURCES, HTTP_PORT, LOG_LEVEL,
    ANNOTATE_FREQ and CLUSTER_CONF. Runs until SIGTERM or Ctrl-C.

    \b
    Example:
      isolcpuset extender --listen 127.0.0.1:8888 --watch --config pigeon.cfg
      isolcpuset extender --assess
    """
    # `isolcpuset --help` loads this module, and has no use for aiohttp or numpy.
    import uvloop

    from isolcpuset.extender.server import serve
    from isolcpuset.extender.settings import load_settings
    from isolcpuset.serving.address import Address, address
    from isolcpuset.serving.logs import start_logging
    from isolcpuset.serving.tasks import run_until_signal

    settings = load_settings(config, os.environ)
    default = None if assess else Address("127.0.0.1", settings.port)
    where = address(listen, "--listen") or default
    start_logging("text", settings.logging_level)
    main = serve(settings, listen=where, kubeconfig=kubeconfig, watch=watch, assess=assess)
    run_until_signal(main, run=uvloop.run)
