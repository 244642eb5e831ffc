"""The life of a binder process: stand by, win the Lease, fence, bind, and round again."""

import asyncio
import logging
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from prometheus_client import generate_latest

from isolcpuset.binder.binder import Binder
from isolcpuset.binder.fence import fence
from isolcpuset.binder.lease_loop import LeaseLoop, run_on
from isolcpuset.binder.metrics import Metrics
from isolcpuset.binder.rights import RIGHTS, lease_rights
from isolcpuset.binder.scheduling.pods import Pods
from isolcpuset.binder.settings_file import SettingsFile
from isolcpuset.binder.usage import usage_metrics
from isolcpuset.kube.client import Client
from isolcpuset.kube.credentials import own_namespace
from isolcpuset.kube.lease import Election, LeaseTerm
from isolcpuset.kube.rights import require
from isolcpuset.serving.probes import probes
from isolcpuset.serving.tasks import race, stop
from isolcpuset.serving.worker_thread import WorkerThread

log = logging.getLogger(__name__)

WATCH_AFTER_SECONDS = 1.0  # one that wins the Lease sooner has no use for a standby's watches
# Beside a long cycle the loop waits this long for the GIL after each system call. Python's is 5 ms.
SWITCH_SECONDS = 0.0002
# Far longer than a huge gang takes, which would otherwise end one leader after another.
HUNG_SECONDS = 600.0


async def serve(kubeconfig: Path | None, file: SettingsFile) -> None:
    """Until cancelled."""
    settings = file.config.binder
    sys.setswitchinterval(SWITCH_SECONDS)
    namespace = settings.lease.namespace or own_namespace(kubeconfig) or "default"
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(kubeconfig, gzip=False))
        await require(client, [*RIGHTS, *lease_rights(namespace, settings.lease.name)])
        file.log()
        # With a loop and connections of its own, a renewal never queues behind Bindings.
        side = await stack.enter_async_context(LeaseLoop())
        lease_client = await stack.enter_async_context(side.enter(Client(kubeconfig)))
        election = Election(
            lease_client,
            namespace,
            settings.lease.name,
            seconds=settings.lease.seconds,
            settings=lambda: file.text,
        )
        replica = Replica(client, file, election, side)
        if settings.listen:
            loop = asyncio.get_running_loop()
            server = probes(
                settings.listen,
                health=replica.health,
                readiness=replica.readiness,
                scrape=lambda: run_on(loop, replica.scrape()),
            )
            await stack.enter_async_context(side.enter(server))
        if settings.statistics:
            # gRPC costs memory and threads, which most binders have no use for.
            from isolcpuset.binder.statistics import statistics

            service = statistics(settings.statistics, replica.pods, replica.worker)
            await stack.enter_async_context(service)
        log.info(
            "this is %s, for the Lease %s/%s", election.identity, namespace, settings.lease.name
        )
        await race(replica.run(), file.follow())


class Replica:
    def __init__(
        self, client: Client, file: SettingsFile, election: Election, side: LeaseLoop
    ) -> None:
        self._client = client
        self._file = file
        self._election = election
        self._side = side
        self.worker = WorkerThread("scheduling")
        self._term: LeaseTerm | None = None
        self._binder: Binder | None = None  # only once the term's fence stands
        self._standby: Binder | None = None
        self._metrics = Metrics()
        self._metrics.leader.set_function(lambda: bool(self._term and self._term.leading()))
        self._metrics.settings_refused.set_function(lambda: file.refused)

    async def run(self) -> None:
        while True:
            log.info("standing by")
            acquiring = asyncio.create_task(self._side.run(self._election.acquire()))
            watching = asyncio.create_task(self._watch())
            try:
                await asyncio.wait([acquiring, watching], return_when=asyncio.FIRST_COMPLETED)
                if watching.done():
                    watching.result()
                await self._serve_term(acquiring.result(), watching)
            finally:
                await stop(acquiring, watching)
            log.warning("lost the Lease, and stopped binding")

    def health(self) -> str | None:
        if self.worker.busy_for() > HUNG_SECONDS:
            return "a decision does not end"
        return None if self._side.main_loop_turns() else "the event loop is stuck"

    def readiness(self) -> str | None:
        """A standby is ready, or a rolling update would wait for it for ever."""
        term, binder = self._term, self._binder
        if term is None or (binder and binder.synced):
            return None
        return "reading the cluster" if binder else "fencing the last leader"

    async def pods(self) -> Pods | None:
        """Only while it is the whole truth: on a leader that has read the cluster."""
        await self.worker.idle()
        term, binder = self._term, self._binder
        return binder.pods if term and term.leading() and binder and binder.synced else None

    async def scrape(self) -> bytes:
        pods, label = await self.pods(), self._file.config.binder.pool_label
        self._metrics.usage = await usage_metrics(pods.cache, label, self.worker) if pods else []
        return generate_latest(self._metrics.registry)

    async def _watch(self) -> None:
        """Keep a binder ready. Once there is a term, this ends when that binder does."""
        await asyncio.sleep(WATCH_AFTER_SECONDS)
        try:
            while not self._term:
                self._file.changed.clear()
                self._standby = Binder(
                    self._client, self._file.config, self._metrics, self.worker, None, {}
                )
                await race(self._standby.run(), self._file.changed.wait())
        finally:
            self._standby = None

    async def _serve_term(self, term: LeaseTerm, watching: asyncio.Task[None]) -> None:
        self._term = term
        self._metrics.terms.inc()
        keep = self._election.keep(term, fit=lambda: not self.health())
        renewals = asyncio.create_task(self._side.run(keep))
        try:
            # The renewals outlast the drain.
            await race(self._lead(term, watching), asyncio.shield(renewals))
        except asyncio.CancelledError:
            renewals.cancel()
            # A release spares the successor its fence, so it vouches for earlier leaders too.
            if self._binder.settled if self._binder else not term.inherited:
                await self._side.run(self._election.release(term))
            else:
                log.warning("a Binding may be on its way, so the Lease is left to expire")
            raise
        finally:
            term.end()
            renewals.cancel()
            self._term = self._binder = None
            self._metrics.counts = dict

    async def _lead(self, term: LeaseTerm, watching: asyncio.Task[None]) -> None:
        """With new settings it starts again from a list, as a new leader would."""
        log.info("won the Lease")
        while True:
            self._file.changed.clear()
            config = self._file.config
            names, gpus = config.binder.scheduler_names, config.placement.gpu_resource
            unfenced = await fence(self._client, names, gpus) if term.inherited else {}
            self._metrics.unfenced.inc(len(unfenced))
            server = self._client.server
            log.info("binding pods with schedulerName %s on %s", " or ".join(names), server)
            await self.worker.idle()
            if self._standby and self._standby.pods.config == config and not unfenced:
                self._binder = self._standby
                self._binder.take_over(term)
                await watching
            else:
                await stop(watching)
                self._binder = Binder(
                    self._client, config, self._metrics, self.worker, term, unfenced
                )
                await race(self._binder.run(), self._file.changed.wait())
            term.inherited, self._binder = not self._binder.settled, None
