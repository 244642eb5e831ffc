"""Whose a cgroup is, going by the names that the kubelet and the runtimes give."""

import re
from dataclasses import dataclass

# Anchored, so that nobody passes for a pod by naming a cgroup inside one delegated to them.
_POD = re.compile(
    r"""
    (?:/(?!user\.slice)[^/]+\.slice)*?                                   # the systemd driver
    /(?:[^/]+-)?kubepods(?:-burstable|-besteffort)?-pod([0-9a-f_]+)\.slice(?=/|$)
    |
    (?:/(?![0-9a-f]{64}/)[^/.]+)*?                                       # the cgroupfs driver
    /kubepods(?:/burstable|/besteffort)?/pod([0-9a-f-]+)(?=/|$)
    """,
    re.VERBOSE,
)
# cri-containerd-ID.scope, crio-ID.scope, docker-ID.scope, libpod-ID.scope, crio-ID or plain ID.
_CONTAINER = re.compile(r"(?<!conmon)[-:/]([0-9a-f]{64})(?:\.scope)?(?=/|$)")


@dataclass(frozen=True)
class Owner:
    pod_uid: str | None = None
    pod_cgroup: str | None = None
    container: str | None = None


def owner_of(cgroup: str) -> Owner:
    found = _CONTAINER.search(cgroup)
    container = found[1] if found else None
    if pod := _POD.match(cgroup):
        return Owner((pod[1] or pod[2]).replace("_", "-"), pod[0], container)
    return Owner(container=container)
