"""An HTTP server for the length of a block, on which one caller cannot stop the others."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from isolcpuset.errors import InputError
from isolcpuset.serving.address import Address

log = logging.getLogger(__name__)

EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"  # of Prometheus metrics
#: Seconds for a TLS handshake, and from an HTTP request's first byte to its answer.
REQUEST_SECONDS = 10
#: Seconds for an idle connection. Go's clients close at 90, so none sends into one as we close it.
IDLE_SECONDS = 120
SMALL_BODY = 256 << 10
#: Bodies over 256 KiB that are read at once. The others wait in their sockets.
LARGE_BODIES = 2

Answer = Callable[[bytes], object]


class _Connection(web.RequestHandler):
    """aiohttp sets no deadline for a request's headers or body, or for reading the answer."""

    _deadline: asyncio.TimerHandle | None = None
    _idle = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.renew(idle=False)

    def data_received(self, data: bytes) -> None:
        if self._idle and data:
            self.renew(idle=False)
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.renew(idle=True)

    def renew(self, *, idle: bool) -> None:
        if self._deadline:
            self._deadline.cancel()
        if self.transport:
            seconds, self._idle = IDLE_SECONDS if idle else REQUEST_SECONDS, idle
            self._deadline = asyncio.get_running_loop().call_later(seconds, self.transport.abort)


async def _answered(request: web.Request, _: web.StreamResponse) -> None:
    if isinstance(request.protocol, _Connection):
        request.protocol.renew(idle=True)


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
    app.on_response_prepare.append(_answered)
    runner, loop = web.AppRunner(app, shutdown_timeout=1), asyncio.get_running_loop()
    async with AsyncExitStack() as stack:
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        assert runner.server
        options: dict[str, Any] = {"access_log": None, "auto_decompress": decompress}
        options["keepalive_timeout"] = IDLE_SECONDS
        try:
            server = await loop.create_server(
                partial(_Connection, runner.server, loop=loop, **options),
                address.host or None,
                address.port,
                ssl=tls,
                ssl_handshake_timeout=REQUEST_SECONDS if tls else None,
            )
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"cannot listen on {address}: {cause}", hint=hint) from error
        stack.callback(server.close)
        yield Address(*server.sockets[0].getsockname()[:2])


def json_application(
    answers: Mapping[str, Answer], *, most_bytes: int, most_values: int
) -> web.Application:
    """Each path takes a POST. Whatever goes wrong with one body is the answer to that one."""
    large = asyncio.Semaphore(LARGE_BODIES)

    async def read(request: web.Request) -> bytes:
        chunks: list[bytes] = []
        size = values = 0
        async with AsyncExitStack() as stack:
            stack.callback(chunks.clear)  # or a traceback would keep them
            async for chunk in request.content.iter_any():
                if size <= SMALL_BODY < size + len(chunk):
                    await stack.enter_async_context(large)
                chunks.append(chunk)
                size += len(chunk)
                values += sum(map(chunk.count, b",[{"))  # decoded, each costs tens of bytes
                if max(size, request.content_length or 0) > most_bytes or values > most_values:
                    limits = f"{most_bytes >> 20} MiB and {most_values} JSON values"
                    text = f"the body is too large; the limit is {limits}\n"
                    raise web.HTTPRequestEntityTooLarge(most_bytes, size, text=text)
            return b"".join(chunks)

    async def handle(answer: Answer, request: web.Request) -> web.Response:
        try:
            body = msgspec.json.encode(answer(await read(request)))
        except web.HTTPException:
            raise
        except (InputError, web.RequestPayloadError, ConnectionError) as error:
            # kube-scheduler goes on without a failed priority, and by default logs nothing.
            log.warning("refused a call to %s: %s", request.path[:200], error)
            return web.Response(status=400, text=f"{error}\n")
        except Exception as error:
            log.exception("failed on a call to %s", request.path[:200])
            return web.Response(
                status=500, text=f"isolcpuset failed on this call: {error!r:.200}\n"
            )
        return web.Response(body=body, content_type="application/json")

    app = web.Application()
    for path, answer in answers.items():
        app.router.add_post(path, partial(handle, answer))
    return app
