"""Writes each Ready node's usage into its annotations, for an extender that watches nothing."""

import asyncio
import logging
from collections.abc import Iterator

from isolcpuset.extender.amounts import assess
from isolcpuset.extender.usage import Usage
from isolcpuset.kube.client import Client
from isolcpuset.kube.errors import KubeError, NotFound, UnreachableError
from isolcpuset.kube.rights import Right

log = logging.getLogger(__name__)

RIGHTS = (Right("patch", "nodes"),)
WRITERS = 8


async def keep_assessed(client: Client, usage: Usage, period: float) -> None:
    await usage.until_synced()
    while True:
        stale = _stale(usage)
        written = await asyncio.gather(*(_write(client, stale) for _ in range(WRITERS)))
        log.log(logging.INFO if any(written) else logging.DEBUG, "annotated %d nodes", sum(written))
        await asyncio.sleep(period)


def _stale(usage: Usage) -> Iterator[tuple[str, dict[str, str]]]:
    """Lazy, so that a node late in a long round gets fresh figures."""
    for name in list(usage.nodes):
        if (offer := usage.nodes.get(name)) and offer.ready and offer.capacity:
            wanted = assess(usage.used(name), offer.capacity)
            if wanted != offer.assessment:
                yield name, wanted


async def _write(client: Client, stale: Iterator[tuple[str, dict[str, str]]]) -> int:
    """What fails is still stale in the next round."""
    written = 0
    for name, annotations in stale:
        try:
            await client.patch(f"/api/v1/nodes/{name}", {"metadata": {"annotations": annotations}})
            written += 1
        except KubeError as error:
            if not isinstance(error, NotFound):
                log.warning("cannot annotate node %s, will retry: %s", name, error)
            if isinstance(error, UnreachableError):
                break
    return written
