"""The `binder` section of the configuration: how the process runs, not where pods go."""

from typing import Annotated

from msgspec import Meta

from isolcpuset.api.gang import LABEL_KEY
from isolcpuset.manifests.pods import SCHEDULER_NAME
from isolcpuset.parsing.spelling import read
from isolcpuset.parsing.values import Flag, Record, choice, listed, matching, number, read_by
from isolcpuset.serving.address import Address, address

LOG_FORMATS = ("text", "json")
LOG_LEVELS = ("info", "debug", "warning", "error")
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DOMAIN = rf"{_LABEL}(\.{_LABEL})*"


def _name(pattern: str, limit: int) -> Meta:
    hint = f"use up to {limit} lower-case letters, digits and dashes"
    return matching(f"(?=.{{1,{limit}}}$){pattern}", "a Kubernetes name", hint)


_Name = Annotated[str, _name(_DOMAIN, 253)]
_Listed = Annotated[tuple[_Name, ...], listed(16, "write [isolcpuset, nhd-scheduler]")]
_Names = Annotated[
    tuple[str, ...], read_by(lambda value: [*filter(None, read(value, _Listed))], _Listed)
]
_POOL_LABEL = matching(f"({LABEL_KEY})?", "a node label", "write it as example.com/pool")
_Address = Annotated[Address | None, read_by(address, str)]


class LeaseSettings(Record, frozen=True):
    #: All binders of a cluster must name the same Lease.
    name: _Name = "isolcpuset-binder"
    #: By default the pod's own when its service account is used, and else `default`.
    namespace: Annotated[str | None, _name(_LABEL, 63)] = None
    #: How long it stands still before a standby takes it.
    seconds: Annotated[int, number(2, 3600, default=15, whole=True)] = 15


class BinderSettings(Record, frozen=True, kw_only=True):
    #: The values of `schedulerName` that it answers to.
    scheduler_names: _Names = (SCHEDULER_NAME,)
    #: Whether a pod may evict others of lower priority.
    preemption: Flag = True
    #: How long a pod waits before it may evict. A ReplicaSet's waits at least 2 s, since in a
    #: rollout it may be seen before the old pod is deleted.
    preemption_delay_seconds: Annotated[float, number(0, 86400, default=0)] = 0
    #: Until a partly bound gang is evicted. 0 is never.
    gang_timeout_seconds: Annotated[float, number(0, 86400, default=60)] = 60
    #: The node label by which metrics sum nodes. By default the GPU model.
    pool_label: Annotated[str, _POOL_LABEL] = ""
    #: `HOST:PORT` for metrics and probes, or `:PORT` for every interface.
    listen: _Address = None
    #: Likewise, for NHD's gRPC statistics.
    statistics: _Address = None
    #: A JSON line has `time`, `level` and `message`, and may have `pod`, `node`, `reason` and
    #: `exception`.
    log_format: Annotated[str, choice(*LOG_FORMATS)] = LOG_FORMATS[0]
    #: The least that is logged.
    log_level: Annotated[str, choice(*LOG_LEVELS)] = LOG_LEVELS[0]
    #: By which replicas elect a leader.
    lease: LeaseSettings = LeaseSettings()
