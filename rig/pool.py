"""One guest at a time, kept for as long as its users want the same machine."""

from contextlib import ExitStack
from typing import Any

from rig.cluster import Cluster
from rig.control_plane import ControlPlane, reserved_port
from rig.guest import Guest
from rig.preflight import check_host


class GuestPool:
    def __init__(self) -> None:
        self._stack = ExitStack()
        self._guest: Guest | None = None
        self._plane: ControlPlane | None = None
        self._cluster: Cluster | None = None
        self._wanted: object = None

    def guest(self, kind: str, **options: Any) -> Guest:
        """The running guest if it was booted alike, else a new one. Options are `Guest`'s."""
        if not (self._guest and self._guest.alive and self._wanted == (kind, options)):
            self.close()
            check_host()
            port = self._stack.enter_context(reserved_port())  # it is wired at boot
            guest = Guest(kind, api_port=port, **options)
            self._guest = self._stack.enter_context(guest)
            self._wanted = (kind, options)
        return self._guest

    @property
    def plane(self) -> ControlPlane:
        """The running guest's own, started on first use: a binder must not see others' pods."""
        assert self._guest
        if not self._plane:
            self._plane = self._stack.enter_context(ControlPlane(self._guest.api_port))
        return self._plane

    def cluster(self, kind: str, **options: Any) -> Cluster:
        """The same guest, made a node on first use."""
        guest = self.guest(kind, **options)
        if not self._cluster:
            self._cluster = self._stack.enter_context(Cluster(self.plane, guest))
        return self._cluster

    def close(self) -> None:
        self._guest = self._plane = self._cluster = None
        self._stack.close()
