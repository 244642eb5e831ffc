"""The agent's life: its loops, and leaving the cluster."""

import logging
from contextlib import nullcontext
from functools import partial
from http import HTTPStatus
from pathlib import Path

from agent.condition import Condition
from agent.grants import Grants
from agent.monitor import Monitor
from agent.probes import Probes
from agent.sync import Sync
from isolcpuset.errors import Error
from isolcpuset.kube.client import Client
from isolcpuset.kube.errors import ApiError
from isolcpuset.kube.events import Recorder
from isolcpuset.rpc.admin import AdminClient
from isolcpuset.serving.address import Address
from isolcpuset.serving.probes import probes
from isolcpuset.serving.tasks import race
from nfd_hooks.node import label_node

log = logging.getLogger(__name__)


async def serve(
    node: str, kubeconfig: Path | None, socket: Path, *, listen: Address | None, grace: float
) -> None:
    """Relay grants until cancelled. Those in force then stay so."""
    # Two connections: a poll that reconnected the sync's would hide a restart from it.
    async with (
        Client(kubeconfig) as client,
        AdminClient(socket) as daemon,
        AdminClient(socket) as polled,
    ):
        log.info("relaying the grants of node %s from %s to %s", node, client.server, socket)
        events, condition = Recorder(client, "isolcpuset-agent", host=node), Condition(client, node)
        grants = Grants(events)
        sync = Sync(node, client, daemon, grants)
        monitor = Monitor(polled, grants, events, condition, grace=grace)
        state = Probes(sync, monitor, condition)
        checks = partial(probes, health=lambda: None, readiness=state.unready, scrape=state.scrape)
        async with checks(listen) if listen else nullcontext():
            await race(sync.run(), monitor.run(), condition.run(), events.run())


async def leave(node: str, kubeconfig: Path | None) -> None:
    """The labels go first, so that a broken node is never open to the binder."""
    async with Client(kubeconfig) as client:
        try:
            await label_node(client, node, {})
            await Condition(client, node).remove()
        except Error as error:
            cause = error if isinstance(error, ApiError) else error.__cause__
            if not (isinstance(cause, ApiError) and cause.status == HTTPStatus.NOT_FOUND):
                raise
            log.warning("%s has no Node named %s, so there is nothing to do", client.server, node)
        else:
            log.info("node %s has none of our labels, nor our condition", node)
