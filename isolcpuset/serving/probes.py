"""/healthz, /readyz and /metrics."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus

from aiohttp import web

from isolcpuset.serving.address import Address
from isolcpuset.serving.http import EXPOSITION, listening

log = logging.getLogger(__name__)

Check = Callable[[], str | None]  # what is wrong, if anything


@asynccontextmanager
async def probes(
    address: Address, *, health: Check, readiness: Check, scrape: Callable[[], Awaitable[bytes]]
) -> AsyncIterator[Address]:
    """Yields the address in use, which tells the port if 0 was asked for."""

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await scrape(), headers={"Content-Type": EXPOSITION})

    app = web.Application()
    app.router.add_get("/healthz", probe(health))
    app.router.add_get("/readyz", probe(lambda: health() or readiness()))
    app.router.add_get("/metrics", metrics)
    async with listening(app, address) as bound:
        log.info("serving metrics and probes on %s", bound)
        yield bound


def probe(check: Check) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def answer(_: web.Request) -> web.Response:
        problem = check()
        status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
        return web.Response(status=status, text=f"{problem or 'ok'}\n")

    return answer
