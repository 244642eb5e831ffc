"""Before a Binding: have the pod's claims bound, by the volume controller or a provisioner.

What has been written stays if the pod is then given up, as with kube-scheduler. The next decision
reads it, so the claims keep their volumes.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from isolcpuset.errors import Error
from isolcpuset.kube.client import Client
from isolcpuset.manifests.volumes import SELECTED_NODE
from isolcpuset.placement.cache.storage import Segment, Storage
from isolcpuset.placement.model.node import Node
from isolcpuset.placement.model.storage import VolumeBinding

WAIT_SECONDS = 600.0
POLL_SECONDS = 0.02, 1.0  # at first, and at most; it reads only the binder's own memory
_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


class ProvisionerRefused(Error):
    """It has taken the node's name off the claim."""


async def bind_volumes(
    client: Client,
    storage: Storage,
    bindings: tuple[VolumeBinding, ...],
    node: Node,
    *,
    wanted: Callable[[], bool],
    idle: Callable[[], Awaitable[None]],
) -> None:
    """Returns once the watches show every claim bound. After `idle`, `storage` may be read."""
    for binding in bindings:
        if wanted():
            await _write(client, binding, node.name)
    deadline, (pause, longest) = time.monotonic() + WAIT_SECONDS, POLL_SECONDS
    while wanted():
        await idle()
        waiting = [each.claim.key[1] for each in bindings if not _is_bound(storage, each, node)]
        if not waiting:
            return
        if time.monotonic() > deadline:
            problem = f'persistentvolumeclaim "{waiting[0]}" was not bound in {WAIT_SECONDS:g} s'
            raise Error(f"{problem}; see its events")
        await asyncio.sleep(pause := min(1.3 * pause, longest))
    raise Error(f"node {node.name} is gone")


async def _write(client: Client, binding: VolumeBinding, node: str) -> None:
    """Each write names the version that was decided on."""
    claim, volume = binding
    namespace, name = claim.key
    if volume is None and not claim.selected_node:
        metadata = {"resourceVersion": claim.version, "annotations": {SELECTED_NODE: node}}
        path = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}"
        await client.patch(path, {"metadata": metadata})
    elif volume and volume.claim is None:
        metadata = {"resourceVersion": volume.version, "annotations": {_BOUND_BY_CONTROLLER: "yes"}}
        kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
        spec = {"claimRef": kind | {"namespace": namespace, "name": name, "uid": claim.uid}}
        path = f"/api/v1/persistentvolumes/{volume.key[1]}"
        await client.patch(path, {"metadata": metadata, "spec": spec})


def _is_bound(storage: Storage, binding: VolumeBinding, node: Node) -> bool:
    """Raises if it cannot come to be. A version that was decided on means that the watch lags."""
    decided, chosen = binding
    claim, named = storage.claims.get(decided.key), f'persistentvolumeclaim "{decided.key[1]}"'
    if claim is None or claim.uid != decided.uid:
        raise Error(f"{named} is gone")
    if claim.bound:
        volume = storage.volumes.get(("", claim.volume))
        if volume and not Segment(volume.nodes).has(node):
            raise Error(f"{named} was bound to a volume that {node.name} cannot reach")
        return bool(volume and volume.claim)
    if chosen:
        volume = storage.volumes.get(chosen.key)
        if not (volume and (volume.is_kept_for(claim) or volume.version == chosen.version)):
            raise Error(f'persistentvolume "{chosen.key[1]}" is no longer kept for {named}')
    elif claim.selected_node != node.name and claim.version != decided.version:
        raise ProvisionerRefused(f"the provisioner of {named} refused node {node.name}")
    return False
