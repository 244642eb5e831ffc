"""The leader's settings, which it keeps on its Lease so that reports can go by the same."""

import time
from typing import Any, Literal

import msgspec

from isolcpuset.kube.client import Client
from isolcpuset.manifests.meta import Manifest, Metadata, seconds_of

#: Lease label: how reports find the binder's Lease.
LABEL = "isolcpuset.io/binder"
#: Lease annotation: the leader's settings, by which reports on a cluster go.
ANNOTATION = "isolcpuset.io/settings"
#: Settings that the leader publishes on its Lease: half of what annotations may have.
MAX_BYTES = 128 << 10
STALE_SECONDS = 600.0  # and the Lease's own duration: far more than clocks differ by


class _Published(msgspec.Struct):
    version: Literal[1]
    holder: str  # an older binder that takes the Lease over leaves the annotation as it is
    #: The settings file, or null if it is too large.
    file: str | None


class _Spec(Manifest, frozen=True):
    holder_identity: str | None = None
    renew_time: str | None = None
    lease_duration_seconds: int = 0


class _Lease(Manifest, frozen=True):
    metadata: Metadata = Metadata()
    spec: _Spec = _Spec()


class _Leases(Manifest, frozen=True):
    items: tuple[_Lease, ...] = ()


def with_settings(metadata: dict[str, Any], holder: str, text: str) -> dict[str, Any]:
    value = msgspec.json.encode(_Published(1, holder, text))
    if len(value) > MAX_BYTES:
        value = msgspec.json.encode(_Published(1, holder, None))
    return metadata | {
        "labels": metadata.get("labels", {}) | {LABEL: "true"},
        "annotations": metadata.get("annotations", {}) | {ANNOTATION: value.decode()},
    }


async def read_settings(client: Client) -> tuple[str, str] | None:
    """The Lease that was renewed last, as NAMESPACE/NAME, and its holder's settings file."""
    path = "/apis/coordination.k8s.io/v1/leases"
    leases = (await client.get(path, _Leases, {"labelSelector": LABEL})).items
    for lease in sorted(leases, key=lambda each: each.spec.renew_time or "", reverse=True):
        meta, spec = lease.metadata, lease.spec
        try:
            found = msgspec.json.decode(meta.annotations.get(ANNOTATION, ""), type=_Published)
        except msgspec.DecodeError:
            continue
        age = time.time() - (seconds_of(spec.renew_time) or 0) - spec.lease_duration_seconds
        if found.holder == spec.holder_identity and age < STALE_SECONDS and found.file is not None:
            return f"{meta.namespace}/{meta.name}", found.file
    return None
