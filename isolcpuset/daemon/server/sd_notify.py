"""Readiness, the watchdog and the journal, when systemd started us."""

import logging
import os

from isolcpuset.command import log_to_stderr
from isolcpuset.errors import Error


def start_logging() -> None:
    if "NOTIFY_SOCKET" not in os.environ:
        log_to_stderr()
        return
    try:
        from systemd.journal import JournalHandler
    except ImportError:
        raise Error(
            "systemd waits to hear that the daemon is ready, but systemd-python is not installed",
            hint="install the extra `isolcpuset[systemd]`, or the package python3-systemd",
        ) from None
    handler = JournalHandler(SYSLOG_IDENTIFIER="isolcpuset")
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[handler])


def notify(message: str) -> None:
    if "NOTIFY_SOCKET" in os.environ:
        from systemd.daemon import notify as send

        send(message)


def watchdog_seconds() -> float | None:
    usec = os.environ.get("WATCHDOG_USEC", "")
    return int(usec) / 1e6 if usec.isdigit() else None
