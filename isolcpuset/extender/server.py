"""Pigeon's URL paths."""

import logging
from collections.abc import Awaitable, Callable
from importlib.metadata import version

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, generate_latest

from isolcpuset.errors import InputError
from isolcpuset.extender import protocol
from isolcpuset.extender.protocol import Fields, HostPriority
from isolcpuset.extender.scoring import Scorer
from isolcpuset.serving.http import EXPOSITION

log = logging.getLogger(__name__)

PRIORITY_PATH = "/scheduler/priorities/pigeon-holing"
MAX_BODY = 96 << 20  # 5,000 whole nodes are about 70 MB
_NO_BIND = "this extender does not bind; remove bindVerb from the scheduler's configuration"

Handler = Callable[[web.Request], Awaitable[web.Response]]


def application(scorer: Scorer, synced: Callable[[], bool]) -> web.Application:
    registry = CollectorRegistry()
    calls = Counter("isolcpuset_extender_calls", "Priority calls answered", registry=registry)
    nodes = Counter("isolcpuset_extender_candidates", "Nodes scored", registry=registry)

    def require_synced() -> None:
        if not synced():
            raise web.HTTPServiceUnavailable(text="still reading the cluster\n")

    def prioritize(fields: Fields) -> list[HostPriority]:
        arguments = protocol.arguments(fields)
        require_synced()
        scores = scorer.scores(arguments)
        calls.inc()
        nodes.inc(len(scores))
        log.debug("scored %d nodes for %s", len(scores), arguments.pod.metadata.name[:253])
        return list(map(HostPriority, arguments.names, scores))

    async def readiness(_: web.Request) -> web.Response:
        require_synced()
        return web.Response(text="ok\n")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": EXPOSITION})

    release = version("isolcpuset")

    async def probe(_: web.Request) -> web.Response:
        return web.Response(text=f"isolcpuset {release}\n")

    app = web.Application(client_max_size=MAX_BODY)
    app.router.add_post(PRIORITY_PATH, _verb(prioritize))
    app.router.add_post("/scheduler/predicates/{name}", _verb(protocol.pass_all))
    app.router.add_post("/scheduler/preemption", _verb(protocol.same_victims))
    app.router.add_post("/scheduler/bind", _verb(lambda _: {"Error": _NO_BIND}))
    app.router.add_get("/version", probe)
    app.router.add_get("/readyz", readiness)
    app.router.add_get("/metrics", metrics)
    return app


def _verb(answer: Callable[[Fields], object]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        if (request.content_length or 0) > MAX_BODY:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY, request.content_length or 0)
        try:
            result = answer(protocol.fields_of(await request.read()))
        except (InputError, web.RequestPayloadError, ConnectionError) as error:
            # kube-scheduler goes on without a failed priority, and by default logs nothing.
            log.warning("refused a call to %s: %s", request.path[:200], error)
            return web.Response(status=400, text=f"{error}\n")
        return web.Response(body=msgspec.json.encode(result), content_type="application/json")

    return handle
