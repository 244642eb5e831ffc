"""Pigeon's URL paths."""

import logging
from collections.abc import Callable
from importlib.metadata import version

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, generate_latest

from isolcpuset.extender import protocol
from isolcpuset.extender.protocol import HostPriority
from isolcpuset.extender.scoring import Scorer
from isolcpuset.serving.http import EXPOSITION, json_application
from isolcpuset.serving.probes import probe

log = logging.getLogger(__name__)

PRIORITY_PATH = "/scheduler/priorities/pigeon-holing"
MAX_BODY = 96 << 20  # 5,000 whole nodes are about 70 MB
MAX_VALUES = 5_000_000
_READING = "still reading the cluster"


def application(scorer: Scorer, synced: Callable[[], bool]) -> web.Application:
    registry = CollectorRegistry()
    calls = Counter("isolcpuset_extender_calls", "Priority calls answered", registry=registry)
    nodes = Counter("isolcpuset_extender_candidates", "Nodes scored", registry=registry)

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
