"""systemd, over D-Bus. It rewrites a unit's cgroup files on reload, so it must be told."""

import os
import time
from pathlib import Path
from typing import Any

from jeepney import DBusAddress, DBusErrorResponse, Properties, new_method_call
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg

from isolcpuset.errors import Error
from isolcpuset.topology.cpuset import CpuSet

RUNTIME_UNITS = Path("/run/systemd/system")
RUNTIME_PROPERTIES = Path("/run/systemd/system.control")
SECTIONS = ("Service", "Scope", "Socket", "Mount", "Swap")  # the unit types that hold tasks
_SUFFIXES = {f".{section.lower()}" for section in (*SECTIONS, "Slice")}
BUS_SOCKET = "/run/dbus/system_bus_socket"
_BUS = f"unix:path={BUS_SOCKET}"
_NAME = "org.freedesktop.systemd1"
_MANAGER = DBusAddress("/org/freedesktop/systemd1", _NAME, f"{_NAME}.Manager")
_GONE = {f"{_NAME}.NoSuchUnit", "org.freedesktop.DBus.Error.UnknownObject"}
_ENABLED = ["enabled", "enabled-runtime"]
_RUNNING = ["activating", "active", "reloading", "deactivating"]
_TIMEOUT = 30.0
_RETRY_SECONDS = 30.0
_UNLIMITED = 2**64 - 1


def running() -> bool:
    return RUNTIME_UNITS.is_dir()


def unit_of(group: Path) -> str | None:
    """The system unit that this cgroup is. One inside a delegated unit is not systemd's."""
    nested = any(parent.suffix in (".scope", ".service") for parent in group.parents)
    return group.name.removeprefix("_") if group.suffix in _SUFFIXES and not nested else None


def is_delegated(group: Path) -> bool:
    try:
        return os.getxattr(group, "trusted.delegate") == b"1"
    except OSError:
        return False


def has_properties(group: Path) -> bool:
    """Whether systemd keeps run-time settings for this cgroup's unit, which outlive a stop."""
    return group.suffix == ".service" and (RUNTIME_PROPERTIES / f"{unit_of(group)}.d").exists()


class Systemd:
    """Connects when first needed, and again after the bus restarts."""

    def __init__(self) -> None:
        self._connection: Any = None
        self._silent_until = 0.0

    def allow_cpus(self, unit: str, cpus: CpuSet) -> None:
        mask = cpus.bits.to_bytes((cpus.bits.bit_length() + 7) // 8, "little")
        self._set(unit, "AllowedCPUs", ("ay", mask))

    def allowed_cpus(self, unit: str) -> CpuSet:
        found = self._call(new_method_call(_MANAGER, "GetUnit", "s", (unit,)))
        if not found:
            return CpuSet()
        address = DBusAddress(found[0], _NAME, f"{_NAME}.{unit.rpartition('.')[2].title()}")
        reply = self._call(Properties(address).get("AllowedCPUs"))
        return CpuSet.from_bits(int.from_bytes(reply[0][1], "little") if reply else 0)

    def limit_cpu_time(self, unit: str, cpus: float | None) -> None:
        usec = _UNLIMITED if cpus is None else round(cpus * 1_000_000)
        self._set(unit, "CPUQuotaPerSecUSec", ("t", usec))

    def is_enabled_or_running(self, unit: str) -> bool:
        files = new_method_call(_MANAGER, "ListUnitFilesByPatterns", "asas", (_ENABLED, [unit]))
        loaded = new_method_call(_MANAGER, "ListUnitsByPatterns", "asas", (_RUNNING, [unit]))
        return bool(self._call(files)[0] or self._call(loaded)[0])

    def reload(self) -> None:
        self._call(new_method_call(_MANAGER, "Reload"))

    def restart_if_running(self, unit: str) -> None:
        self._call(new_method_call(_MANAGER, "TryRestartUnit", "ss", (unit, "replace")))

    def _set(self, unit: str, name: str, value: tuple[str, object]) -> None:
        until_reboot = True
        body = (unit, until_reboot, [(name, value)])
        self._call(new_method_call(_MANAGER, "SetUnitProperties", "sba(sv)", body))

    def _call(self, message: Any) -> Any:
        """The reply's body, or None if the unit is gone."""
        if time.monotonic() < self._silent_until:  # or each step of a plan would wait in turn
            raise Error("systemd does not answer on the system bus", hint="check dbus")
        while True:
            fresh = self._connection is None
            try:
                self._connection = self._connection or open_dbus_connection(
                    _BUS, auth_timeout=_TIMEOUT
                )
                return unwrap_msg(self._connection.send_and_get_reply(message, timeout=_TIMEOUT))
            except DBusErrorResponse as error:
                if error.name in _GONE or error.name == f"{_NAME}.UnitMasked":
                    return None
                raise Error(f"systemd refused: {' '.join(map(str, error.data))}") from error
            except OSError as error:
                self._connection = None
                if isinstance(error, TimeoutError):
                    self._silent_until = time.monotonic() + _RETRY_SECONDS
                if fresh or isinstance(error, TimeoutError):
                    raise Error(
                        f"cannot reach systemd on the system bus: {error}",
                        hint="install and start dbus",
                    ) from error
