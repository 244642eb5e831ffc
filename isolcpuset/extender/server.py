"""An extender process: Pigeon's URL paths, a watch and an assessor, as asked for."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, generate_latest

from isolcpuset.extender import assessor, protocol
from isolcpuset.extender.protocol import HostPriority
from isolcpuset.extender.scoring import Scorer
from isolcpuset.extender.settings import Settings, kubeconfig_for
from isolcpuset.extender.usage import RIGHTS, Usage
from isolcpuset.kube.client import Client
from isolcpuset.kube.rights import require
from isolcpuset.placement.plugins.objectives import Objective
from isolcpuset.serving.address import Address
from isolcpuset.serving.http import EXPOSITION, json_application, listening
from isolcpuset.serving.probes import probe
from isolcpuset.serving.tasks import race

log = logging.getLogger(__name__)

PRIORITY_PATH = "/scheduler/priorities/pigeon-holing"
#: A body at the extender, inflated. 5,000 whole nodes are about 70 MB.
MAX_BODY = 96 << 20
#: JSON values in it.
MAX_VALUES = 5_000_000
_READING = "still reading the cluster"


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


def counters(registry: CollectorRegistry) -> tuple[Counter, Counter]:
    return (
        Counter("isolcpuset_extender_calls", "Priority calls answered.", registry=registry),
        Counter("isolcpuset_extender_candidates", "Nodes scored.", registry=registry),
    )


def application(scorer: Scorer, synced: Callable[[], bool]) -> web.Application:
    calls, nodes = counters(registry := CollectorRegistry())

    def prioritize(body: bytes) -> list[HostPriority]:
        arguments = protocol.arguments(protocol.fields_of(body))
        if not synced():
            raise web.HTTPServiceUnavailable(text=f"{_READING}\n")
        scores = scorer.scores(arguments)
        calls.inc()
        nodes.inc(len(scores))
        log.debug("scored %d nodes for %s", len(scores), arguments.pod.metadata.name[:253])
        return list(map(HostPriority, arguments.names, scores))

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": EXPOSITION})

    release = version("isolcpuset")

    async def about(_: web.Request) -> web.Response:
        return web.Response(text=f"isolcpuset {release}\n")

    verbs = {
        PRIORITY_PATH: prioritize,
        "/scheduler/predicates/{name}": protocol.pass_all,
        "/scheduler/preemption": protocol.same_victims,
        "/scheduler/bind": protocol.no_bind,
    }
    app = json_application(verbs, most_bytes=MAX_BODY, most_values=MAX_VALUES)
    app.router.add_get("/version", about)
    app.router.add_get("/readyz", probe(lambda: None if synced() else _READING))
    app.router.add_get("/metrics", metrics)
    return app
