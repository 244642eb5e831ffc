"""One guest at a time, kept for as long as its users want the same machine."""

from contextlib import ExitStack
from typing import Any

from rig.cluster import Cluster
from rig.control_plane import ControlPlane
from rig.guest import Guest
from rig.preflight import check_host


class GuestPool:
    def __init__(self) -> None:
        self._stack = ExitStack()
        self._guest: Guest | None = None
        self._cluster: Cluster | None = None
        self._wanted: object = None

    def guest(self, kind: str, **options: Any) -> Guest:
        """The running guest if it was booted alike, else a new one. Options are `Guest`'s."""
        if not (self._guest and self._guest.alive and self._wanted == (kind, options)):
            self.close()
            check_host()
            # The port is wired at boot, so each guest gets a control plane, and one of its own:
            # a binder there must not see other tests' nodes and pods.
            self.plane = self._stack.enter_context(ControlPlane())
            guest = Guest(kind, api_port=self.plane.port, **options)
            self._guest = self._stack.enter_context(guest)
            self._wanted = (kind, options)
        return self._guest

    def cluster(self, kind: str, **options: Any) -> Cluster:
        """The same guest, made a node on first use."""
        guest = self.guest(kind, **options)
        if not self._cluster:
            self._cluster = self._stack.enter_context(Cluster(self.plane, guest))
        return self._cluster

    def close(self) -> None:
        self._guest = self._cluster = None
        self._stack.close()
