"""An HTTP server for the length of a block."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from isolcpuset.errors import InputError
from isolcpuset.serving.address import Address

EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"  # of Prometheus metrics


@asynccontextmanager
async def listening(
    app: web.Application,
    address: Address,
    *,
    tls: ssl.SSLContext | None = None,
    decompress: bool = True,
    hint: str = "give --listen a free port on an address of this machine",
) -> AsyncIterator[Address]:
    """Yields the address in use, which tells the port if 0 was asked for."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, auto_decompress=decompress)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port, ssl_context=tls).start()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"cannot listen on {address}: {cause}", hint=hint) from error
        yield Address(*runner.addresses[0][:2])
    finally:
        await runner.cleanup()
