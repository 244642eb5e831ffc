"""A pod's daemon, on a node that the systemd unit may own."""

import fcntl
import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from isolcpuset.host import units
from isolcpuset.rpc.paths import PRIVATE_DIR

log = logging.getLogger(__name__)

SERVICE = "isolcpuset.service"
_POLL_SECONDS = 10


def unit_owns_node(systemd: units.Systemd) -> bool:
    """An enabled unit counts while it is stopped, so that restarting it hands nothing over."""
    return units.running() and systemd.is_enabled_or_running(SERVICE)


def wait_for_turn() -> None:
    systemd = units.Systemd()
    if not unit_owns_node(systemd):
        return
    log.info("%s owns this node, with its own settings; standing by", SERVICE)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    while unit_owns_node(systemd):
        time.sleep(_POLL_SECONDS)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    log.info("%s is gone; taking over", SERVICE)


@contextmanager
def keeping_folders() -> Iterator[None]:
    """Tells `uninstall` that a pod has the daemon's folders mounted, and would not see new ones."""
    PRIVATE_DIR.mkdir(mode=0o700, exist_ok=True)
    with _locked(fcntl.LOCK_SH):
        yield


def folders_are_kept() -> bool:
    try:
        with suppress(FileNotFoundError), _locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
            pass
    except BlockingIOError:
        return True
    return False


@contextmanager
def _locked(operation: int) -> Iterator[None]:
    descriptor = os.open(PRIVATE_DIR, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)
