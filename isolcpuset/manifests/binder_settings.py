"""The `binder` section of the configuration: how the process runs, not where pods go."""

import re

from msgspec import Struct

from isolcpuset.manifests.pods import SCHEDULER_NAME
from isolcpuset.parsing.fields import Field
from isolcpuset.serving.address import Address, address

LOG_FORMATS = ("text", "json")
LOG_LEVELS = ("info", "debug", "warning", "error")
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DOMAIN = rf"{_LABEL}(\.{_LABEL})*"


class BinderSettings(Struct, frozen=True, kw_only=True):
    scheduler_names: tuple[str, ...] = (SCHEDULER_NAME,)
    preemption: bool = True
    listen: Address | None = None
    log_format: str = LOG_FORMATS[0]
    log_level: str = LOG_LEVELS[0]
    lease_name: str = "isolcpuset-binder"
    lease_namespace: str | None = None
    lease_seconds: int = 15
    statistics: Address | None = None


def binder_settings(section: Field) -> BinderSettings:
    default = BinderSettings()
    fields = section.record(
        "schedulerNames", "preemption", "listen", "statistics", "logFormat", "logLevel", "lease"
    )
    lease = fields["lease"].record("name", "namespace", "seconds")
    seconds = lease["seconds"].number(default.lease_seconds, least=2, most=3600)
    if seconds % 1:
        raise lease["seconds"].expected("whole seconds", hint="a Lease holds no fractions")
    listed = fields["schedulerNames"].items(limit=16, hint="write [isolcpuset, nhd-scheduler]")
    names = filter(None, (_name(item, _DOMAIN, 253) for item in listed))
    return BinderSettings(
        scheduler_names=tuple(names) or default.scheduler_names,
        preemption=fields["preemption"].value is None or fields["preemption"].flag(),
        listen=address(fields["listen"]),
        statistics=address(fields["statistics"]),
        log_format=fields["logFormat"].choice(LOG_FORMATS),
        log_level=fields["logLevel"].choice(LOG_LEVELS),
        lease_name=_name(lease["name"], _DOMAIN, 253) or default.lease_name,
        lease_namespace=_name(lease["namespace"], _LABEL, 63),
        lease_seconds=int(seconds),
    )


def _name(field: Field, pattern: str, limit: int) -> str | None:
    text = field.text()
    if text is not None and not (len(text) <= limit and re.fullmatch(pattern, text)):
        raise field.expected(
            "a Kubernetes name", hint=f"use up to {limit} lower-case letters, digits and dashes"
        )
    return text
