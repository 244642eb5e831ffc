"""/healthz, /readyz and /metrics. All are answered from memory: no scrape reaches the daemon."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus

from aiohttp import web
from prometheus_client.core import GaugeMetricFamily, Metric

from agent.condition import Condition
from agent.monitor import Monitor
from agent.sync import Relay
from isolcpuset.errors import InputError
from isolcpuset.rpc.metrics import daemon_metrics, exposition, gauges
from isolcpuset.serving.address import Address

log = logging.getLogger(__name__)

_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class Probes:
    relay: Relay
    monitor: Monitor
    condition: Condition

    @asynccontextmanager
    async def listening(self, address: Address) -> AsyncIterator[None]:
        app = web.Application()
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/metrics", self._scrape)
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
            log.info("serving metrics and probes on %s", Address(*runner.addresses[0][:2]))
            yield
        finally:
            await runner.cleanup()

    async def _healthz(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, _: web.Request) -> web.Response:
        problem = self._unready()
        status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
        return web.Response(status=status, text=f"{problem or 'ok'}\n")

    async def _scrape(self, _: web.Request) -> web.Response:
        return web.Response(body=exposition(self._metrics()), headers={"Content-Type": _EXPOSITION})

    def _unready(self) -> str | None:
        if not self.relay.listed:
            return "the node's pods are not listed yet"
        if not self.monitor.up:
            return "no daemon answers"
        return None if self.relay.handed_over else "the daemon has not taken the grants yet"

    def _metrics(self) -> Iterator[Metric]:
        yield from daemon_metrics(self.monitor.status, up=self.monitor.up)
        meaning = "Pods' grants, as of the daemon's last answer."
        yield gauges("isolcpuset_agent_grants", meaning, "state", self.relay.tally())
        verdict, failing = self.condition.verdict, self.condition.failing
        for name, meaning, value in (
            ("ready", "1 while /readyz passes.", not self._unready()),
            ("isolation_broken", "1 while isolation is broken.", bool(verdict and verdict.broken)),
            ("condition_failing", "1 while the Node's condition cannot be kept.", failing),
        ):
            yield GaugeMetricFamily(f"isolcpuset_agent_{name}", meaning, value)
