"""Void the Bindings that an earlier leader may still have on their way.

Each names its pod's resourceVersion as a precondition. Once every pod that awaits a node or
an allocation has been written to, each of them has either landed, where a list will show it, or
can never land.
"""

import asyncio
import logging
import secrets
from collections.abc import Collection, Iterator
from functools import partial
from http import HTTPStatus

import msgspec

from isolcpuset.api.annotations import TERM_ANNOTATION
from isolcpuset.kube.client import STRATEGIC_PATCH, Client
from isolcpuset.kube.errors import ApiError, KubeError
from isolcpuset.kube.watch import Digest, Identity, Watch
from isolcpuset.manifests.pods import UNFINISHED, lacks_allocation
from isolcpuset.serving.backoff import Backoff

log = logging.getLogger(__name__)

WRITERS = 32


class _Metadata(Identity, frozen=True):
    annotations: dict[str, str] = msgspec.field(default_factory=dict)


class _Spec(msgspec.Struct, rename="camel"):
    node_name: str = ""
    scheduler_name: str = ""


class _Pod(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec


def _if_waiting(names: Collection[str], pod: _Pod) -> Identity | None:
    meta, spec = pod.metadata, pod.spec
    waits = lacks_allocation(meta.annotations) if spec.node_name else spec.scheduler_name in names
    return Identity(meta.uid, meta.name, meta.namespace) if waits else None


async def fence(client: Client, names: Collection[str]) -> None:
    """Returns only when that is certain of every pod, however long it takes."""
    mark = secrets.token_hex(8)  # a patch that changes nothing keeps the version
    fenced: set[str] = set()
    backoff = Backoff(limit=2)
    while failures := await _sweep(client, names, mark, fenced):
        log.warning("cannot bind before waiting pods are fenced, will retry: %s", failures[0])
        await asyncio.sleep(backoff.next())
    log.info("fenced %d waiting pods", len(fenced))


async def _sweep(
    client: Client, names: Collection[str], mark: str, fenced: set[str]
) -> list[KubeError]:
    failures: list[KubeError] = []

    async def write(pods: Iterator[Identity]) -> None:
        for pod in pods:
            try:
                await _touch(client, pod, mark)
            except KubeError as error:
                if not (isinstance(error, ApiError) and error.status == HTTPStatus.NOT_FOUND):
                    failures.append(error)
                    continue
            fenced.add(pod.uid)

    try:
        waiting = Digest(_Pod, partial(_if_waiting, names))
        listed = await Watch(client, "/api/v1/pods", waiting, selector=UNFINISHED).list_all()
    except KubeError as error:
        return [error]
    left = (pod for pod in listed.items if pod and pod.uid not in fenced)
    await asyncio.gather(*(write(left) for _ in range(WRITERS)))
    return failures


async def _touch(client: Client, pod: Identity, mark: str) -> None:
    path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/status"
    try:
        await client.patch(path, {"metadata": {"annotations": {TERM_ANNOTATION: mark}}})
    except ApiError as error:
        if error.transient or error.status == HTTPStatus.NOT_FOUND:
            raise
        # One pod with no room for an annotation, or a policy against it, must not stop the rest.
        condition = {"type": TERM_ANNOTATION, "status": "True", "message": mark}
        await client.patch(
            path, {"status": {"conditions": [condition]}}, content_type=STRATEGIC_PATCH
        )
