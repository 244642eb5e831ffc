"""The `isolcpuset-nfd-hook` command: discover, encode, publish."""

import logging
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path
from typing import NoReturn

import click

from isolcpuset.command import execute, log_to_stderr
from isolcpuset.errors import Error, InputError
from isolcpuset.host.discovery import discover
from isolcpuset.topology.labels import as_lines, encode
from nfd_hooks.features import write_features

log = logging.getLogger(__name__)

Publisher = Callable[[Mapping[str, str]], None]

SHORTEST_LIFETIME = timedelta(hours=1)
REFRESHES_PER_LIFETIME = 3
LONGEST_INTERVAL = 86400


@click.command("isolcpuset-nfd-hook")
@click.option(
    "--features-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Write the file `isolcpuset` in this, NFD's features.d. Its labels expire after an hour "
    "or three intervals, whichever is longer.",
)
@click.option("--label-node", "node", metavar="NAME", help="Label this Node directly, without NFD.")
@click.option(
    "--kubeconfig",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The cluster for --label-node.",
)
@click.option(
    "--interval", type=float, metavar="SECONDS", help="Keep running, and publish this often."
)
@click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="/",
    help="Where the node's sys/, proc/ and run/ are mounted.",
)
@click.version_option(package_name="isolcpuset")
def command(
    features_dir: Path | None,
    node: str | None,
    kubeconfig: Path | None,
    interval: float | None,
    root: Path,
) -> None:
    """Publish this node's topology as labels. With no option, print them once.

    \b
    Example:
      isolcpuset-nfd-hook --interval 60 \\
          --features-dir /etc/kubernetes/node-feature-discovery/features.d
      isolcpuset-nfd-hook --label-node "$(hostname)"
    """
    if node == "":
        raise InputError("--label-node is empty", hint="give the Node's name")
    if kubeconfig and not node:
        raise InputError("--kubeconfig has no use here", hint="add --label-node NAME")
    if interval is not None and not 0 < interval <= LONGEST_INTERVAL:
        raise InputError(
            f"--interval {interval:g} is out of range",
            hint=f"give more than 0 seconds, and at most {LONGEST_INTERVAL}",
        )
    publishers: list[Publisher] = []
    if features_dir:
        lifetime = REFRESHES_PER_LIFETIME * timedelta(seconds=interval or 0)
        publishers.append(partial(_to_file, features_dir, max(lifetime, SHORTEST_LIFETIME)))
    if node:
        publishers.append(partial(_to_node, node, kubeconfig))
    if interval and not publishers:
        raise InputError(
            "--interval has nowhere to publish", hint="add --features-dir or --label-node"
        )
    log_to_stderr()
    if interval:
        _keep_publishing(root, publishers, interval)
    labels = encode(discover(root))
    for publish in publishers:
        publish(labels)
    if not publishers:
        click.echo(as_lines(labels))


def _keep_publishing(root: Path, publishers: Sequence[Publisher], interval: float) -> NoReturn:
    """Outlive every failure but bad input at the start. The last good labels stay in force."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # PID 1 has no default handler
    labels = encode(discover(root))
    starting = True
    while True:
        for publish in publishers:
            try:
                publish(labels)
            except Error as error:
                if starting and isinstance(error, InputError):
                    raise
                log.warning("%s", error)
        starting = False
        time.sleep(interval)
        try:
            labels = encode(discover(root))
        except Error as error:
            log.warning("keeping the last good labels: %s", error)


def _to_file(folder: Path, lifetime: timedelta, labels: Mapping[str, str]) -> None:
    write_features(folder, labels, expiry=datetime.now(timezone.utc) + lifetime)


def _to_node(name: str, kubeconfig: Path | None, labels: Mapping[str, str]) -> None:
    # The client is larger than all the rest of the hook, and writing a file needs none of it.
    import asyncio

    from isolcpuset.kube.client import Client
    from nfd_hooks.node import label_node

    async def publish() -> bool:
        async with Client(kubeconfig) as client:
            return await label_node(client, name, labels)

    if asyncio.run(publish()):
        log.info("published %d labels on the Node %s", len(labels), name)


def main() -> None:
    execute(command)
