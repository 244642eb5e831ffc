"""/healthz, /readyz and /metrics."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus

from aiohttp import web

from isolcpuset.errors import InputError
from isolcpuset.manifests.binder_settings import Address

log = logging.getLogger(__name__)

Check = Callable[[], str | None]  # what is wrong, if anything
_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"


@asynccontextmanager
async def probes(
    address: Address, *, health: Check, readiness: Check, scrape: Callable[[], Awaitable[bytes]]
) -> AsyncIterator[Address]:
    """Yields the address in use, which tells the port if 0 was asked for."""

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=await scrape(), headers={"Content-Type": _EXPOSITION})

    app = web.Application()
    app.router.add_get("/healthz", _probe(health))
    app.router.add_get("/readyz", _probe(lambda: health() or readiness()))
    app.router.add_get("/metrics", metrics)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port).start()
        except (OSError, UnicodeError) as error:
            raise InputError(
                f"cannot listen on {address}: {getattr(error, 'strerror', None) or error}",
                hint="give --listen a free port on an address of this machine",
            ) from error
        bound = Address(*runner.addresses[0][:2])
        log.info("serving metrics and probes on %s", bound)
        yield bound
    finally:
        await runner.cleanup()


def _probe(check: Check) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def answer(_: web.Request) -> web.Response:
        problem = check()
        status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
        return web.Response(status=status, text=f"{problem or 'ok'}\n")

    return answer
