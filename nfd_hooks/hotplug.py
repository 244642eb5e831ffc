"""Wait for hardware to change, by the kernel's own uevents, which need no udevd."""

import logging
import time
from collections.abc import Callable
from typing import Any

log = logging.getLogger(__name__)

# A driver's bind and unbind, and each new VF, are events of the PCI device.
SUBSYSTEMS = ("cpu", "memory", "node", "pci", "net", "infiniband")
QUIET_SECONDS = 2.0
PATIENCE_SECONDS = 30.0


class Uevents:
    """Listens from its creation, so a change made during a discovery is not missed."""

    def __init__(self) -> None:
        self._monitor = _listen()

    def wait(self, seconds: float) -> bool:
        """Whether hardware changed within that time. Returns at the first sign."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if self._monitor is None:
                time.sleep(left)
                continue
            try:
                device = self._monitor.poll(left)
            except OSError:
                # The socket overflowed, so events were lost, and pyudev never clears the error.
                self._monitor = _listen()
                return True
            # Every pod brings a veth, and none of them is hardware.
            if device is not None and not device.device_path.startswith("/devices/virtual/"):
                return True
        return False


def wait_for_round(
    changed: Callable[[float], bool], interval: float, clock: Callable[[], float] = time.monotonic
) -> None:
    """Return after the interval, or once a change has settled, or has gone on for too long."""
    if not changed(interval):
        return
    deadline = clock() + PATIENCE_SECONDS
    while (left := deadline - clock()) > 0 and changed(min(left, QUIET_SECONDS)):
        pass


def _listen() -> Any:
    try:
        import pyudev  # a single run has no use for it

        monitor = pyudev.Monitor.from_netlink(pyudev.Context(), source="kernel")
        for subsystem in SUBSYSTEMS:
            monitor.filter_by(subsystem)
        monitor.start()
    except (ImportError, OSError) as error:
        log.warning(
            "cannot follow hot-plug, so changes show only at each interval: %s; "
            "it needs libudev and a netlink socket",
            error,
        )
        return None
    return monitor
