"""The life of an extender process: a server, a watch and an assessor, as asked for."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from isolcpuset.extender import assessor
from isolcpuset.extender.scoring import Scorer
from isolcpuset.extender.server import application
from isolcpuset.extender.settings import Settings, kubeconfig_for
from isolcpuset.extender.usage import RIGHTS, Usage
from isolcpuset.kube.client import Client
from isolcpuset.kube.rights import require
from isolcpuset.placement.plugins.objectives import Objective
from isolcpuset.serving.address import Address
from isolcpuset.serving.http import listening
from isolcpuset.serving.tasks import race

log = logging.getLogger(__name__)


async def serve(
    settings: Settings,
    *,
    listen: Address | None,
    kubeconfig: Path | None,
    watch: bool,
    assess: bool,
) -> None:
    """Until cancelled."""
    usage = Usage() if watch or assess or kubeconfig else None
    async with AsyncExitStack() as stack:
        if usage:
            source = kubeconfig or kubeconfig_for(settings.cluster)
            client = await stack.enter_async_context(Client(source))
            await require(client, RIGHTS + (assessor.RIGHTS if assess else ()))
            log.info("watching %s", client.server)
        if listen:
            name, resources = settings.objective, settings.resources
            log.info("objective %s, %d resources, prime %d", name, resources, settings.prime)
            scorer = Scorer(Objective(name, resources=resources, prime=settings.prime), usage)
            app = application(scorer, lambda: usage is None or usage.synced)
            hint = "give --listen or HTTP_PORT a free port that this user may open"
            bound = await stack.enter_async_context(listening(app, listen, hint=hint))
            log.info("listening on %s", bound)
        loops: list[Coroutine[Any, Any, object]] = [asyncio.Event().wait()]
        if usage:
            loops.append(usage.follow(client))
            if assess:
                loops.append(assessor.keep_assessed(client, usage, settings.period))
        await race(*loops)
