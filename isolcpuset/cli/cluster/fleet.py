"""`isolcpuset fleet`."""

import json
from pathlib import Path

import click

from isolcpuset.cli.cluster.sources import read_source, source_options
from isolcpuset.command import json_option


@click.command("fleet")
@source_options
@json_option
def command(
    *,
    kubeconfig: Path | None,
    nodes: str | None,
    pods: str | None,
    config: Path | None,
    as_json: bool,
) -> None:
    """Show each node's free and used cores, GPUs and bandwidth.

    Counts what bound pods hold, as the binder does. Nothing is changed.

    \b
    Example:
      isolcpuset fleet
      isolcpuset fleet --nodes dump.yaml --pods dump.yaml --json
    """
    # `isolcpuset --help` loads this module, and has no use for the matcher.
    from isolcpuset.cli.cluster.fleet_report import print_survey, survey
    from isolcpuset.cli.cluster.offline_cache import cache_of
    from isolcpuset.manifests.config import load_config

    settings = load_config(config).placement
    document = survey(cache_of(read_source(kubeconfig, nodes, pods), settings))
    if as_json:
        click.echo(json.dumps(document, indent=2))
    else:
        print_survey(document)
