"""Running scripts in a booted guest, over its serial port."""

import gzip
import json
import shlex
import socket
import uuid
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from isolcpuset.errors import Error
from rig import grub
from rig.image import site_packages
from rig.overlay import DAEMON_UNIT, PACKAGES, overlay_archive
from rig.process import tail, wait_for

_GRACE_SECONDS = 60


class GuestCrashed(Error):
    """The guest panicked or hung, which says nothing about what was being tested."""


@dataclass(frozen=True)
class Result:
    status: int  # 124 after a timeout
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


class Shell:
    """Runs one script at a time, so put long ones in the background with `systemd-run`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def run(
        self, script: str, *, timeout: float = 300, check: bool = True, stdin: bytes = b""
    ) -> Result:
        """Run bash as root. With `check`, the first failing command ends it and raises."""
        prelude = "set -e; " if check else ""
        result = self._exchange(prelude + script, timeout, stdin)
        if check and result.status:
            raise Error(f"in the guest, status {result.status} from: {script}\n{result.output}")
        return result

    def put(self, path: str, content: str | bytes, *, mode: int = 0o644) -> None:
        data = content.encode() if isinstance(content, str) else content
        target = shlex.quote(str(PurePosixPath(path)))
        self.run(f"install -D -m {mode:o} /dev/stdin {target}", stdin=data)

    def sync(self, *, restart: bool = True) -> None:
        """Bring the checkout's code and units in again, and restart the daemon if it is enabled."""
        suite = self.run(". /etc/os-release; printf $VERSION_CODENAME").stdout
        script = f"cd /{site_packages(suite)}; rm -rf {' '.join(PACKAGES)}; tar -xzmC /"
        if restart:
            script += f"""
                systemctl daemon-reload
                if systemctl -q is-enabled {DAEMON_UNIT}; then
                    systemctl reset-failed {DAEMON_UNIT}; systemctl restart {DAEMON_UNIT}
                fi"""
        self.run(script, stdin=gzip.compress(overlay_archive(suite, daemon=False), 1))

    @property
    def has_grub(self) -> bool:
        return (self.folder / grub.DISK).exists()

    def reboot(self) -> None:
        """Only a bare guest can. It keeps what was written to its disks."""
        console = self.folder / "console.log"
        restarts = console.read_bytes().count(b"reboot: Restarting system")
        self.run("systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl reboot")
        wait_for(
            lambda: console.read_bytes().count(b"reboot: Restarting system") > restarts,
            "the guest to shut down",
            timeout=300,
        )
        self.run("systemctl is-system-running --wait", timeout=360, check=False)
        if self.has_grub:
            self.run(grub.MOUNT)

    def journal(self, unit: str) -> str:
        return self.run(f"journalctl -o cat -n 40 -u {shlex.quote(unit)}", check=False).stdout

    def _exchange(self, script: str, timeout: float, stdin: bytes) -> Result:
        token = uuid.uuid4().hex
        request = {"id": token, "script": script, "timeout": timeout}
        request["stdin"] = b64encode(stdin).decode()
        cause = "QEMU ended"
        try:
            with socket.socket(socket.AF_UNIX) as link, link.makefile() as replies:
                link.settimeout(timeout + _GRACE_SECONDS)
                link.connect(str(self.folder / "shell"))
                link.sendall(f"\n{json.dumps(request)}\n".encode())
                for line in replies:
                    if token in line and line.endswith("\n"):  # others are late, or cut short
                        reply = json.loads(line)
                        return Result(reply["status"], reply["stdout"], reply["stderr"])
        except OSError as error:
            cause = str(error)
        raise self._crashed(cause)

    def _crashed(self, cause: str) -> GuestCrashed:
        console = tail(self.folder / "console.log")
        return GuestCrashed(f"the guest stopped answering ({cause}); its console ends:\n{console}")
