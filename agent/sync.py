"""Keep the daemon's grants equal to the allocations of this node's pods."""

import asyncio
import logging

from agent.grants import Grants, NodePod
from isolcpuset.api.events import GRANT_REFUSED
from isolcpuset.kube.client import Client
from isolcpuset.kube.watch import Watch
from isolcpuset.rpc import daemon_pb2 as pb
from isolcpuset.rpc.admin import AdminClient
from isolcpuset.rpc.channel import DaemonError
from isolcpuset.serving.backoff import Backoff
from isolcpuset.serving.tasks import race

log = logging.getLogger(__name__)

RETRY_REFUSED_SECONDS = 10.0

_Offer = tuple[list[pb.PodGrant], list[str], str | None]


class Sync:
    def __init__(self, node: str, client: Client, daemon: AdminClient, grants: Grants) -> None:
        self.handed_over = False  # to the daemon that serves now
        self.tally = {"accepted": 0, "refused": 0}
        # A Terminating pod still runs, and stays. One that finishes leaves as a deletion.
        fields = f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
        self._pods = Watch(client, "/api/v1/pods", NodePod, selector={"fieldSelector": fields})
        self._daemon = daemon
        self._grants = grants
        self._checks_devices = True

    @property
    def listed(self) -> bool:
        return self._grants.listed

    async def run(self) -> None:
        await race(self._pods.run(self._grants.update), self._push_forever())

    async def _push_forever(self) -> None:
        # The first update is the full list. Any less would take CPUs from running pods.
        await self._grants.changed.wait()
        while True:
            sent, refused = await self._push()
            causes = [self._change_from(sent), self._daemon.disconnected()]
            if refused:  # the obstacle may be on the node, where no watch sees it go
                causes.append(asyncio.sleep(RETRY_REFUSED_SECONDS))
            await race(*causes)

    async def _push(self) -> tuple[_Offer, bool]:
        """Offer the latest grants until the daemon answers. Also says if it refused any."""
        backoff = Backoff(limit=1.0)
        complaint = ""
        while True:
            grants, awaited, labelled = offer = self._offer()
            try:
                reply = await self._daemon.set_grants(grants, awaited, labelled)
            except DaemonError as error:
                self.handed_over = False
                if str(error) != complaint:
                    complaint = str(error)
                    log.warning("will retry: %s", complaint)
                await asyncio.sleep(backoff.next())
                continue
            self.handed_over = True
            self._report(len(grants), reply)
            return offer, bool(reply.refused)

    def _report(self, offered: int, reply: pb.SetGrantsReply) -> None:
        self.tally = {"accepted": offered - len(reply.refused), "refused": len(reply.refused)}
        log.info("the daemon took %d of %d grants", self.tally["accepted"], offered)
        for uid, reason in reply.refused.items():
            self._grants.warn(uid, GRANT_REFUSED, f"the node's daemon refused: {reason}")
        if self._checks_devices and not reply.checks_devices:
            log.warning("this daemon is too old to refuse a GPU or NIC that is held; upgrade it")
        self._checks_devices = reply.checks_devices

    def _offer(self) -> _Offer:
        return self._grants.snapshot(), self._grants.awaited(), self._grants.labelled

    async def _change_from(self, sent: _Offer) -> None:
        while self._offer() == sent:
            self._grants.changed.clear()
            await self._grants.changed.wait()
