"""`isolcpuset report`."""

import json
import platform
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import click

from isolcpuset.command import warn
from isolcpuset.discovery import capture
from isolcpuset.discovery.machine import discover
from isolcpuset.discovery.redaction import Redaction
from isolcpuset.errors import Error, InputError
from isolcpuset.files import write_whole
from isolcpuset.host import sysfs

ROOT = Path("/")
FOLDER = "report"  # of the archive, beside the capture's sys/, proc/ and run/
CHECKS = "doctor", "status", "audit"
TIMEOUT_SECONDS = 120
_LIBRARIES = "isolcpuset", "grpcio", "msgspec", "nvidia-ml-py", "protobuf"
_PROGRAMS = "systemctl", "containerd", "crio", "kubelet"


@click.command("report")
@click.argument("file", default="isolcpuset-report.tar.gz")
def command(file: str) -> None:
    """Gather `doctor`, `status`, `audit`, versions and a capture into FILE, for a bug report.

    It only reads. MACs, GPU UUIDs and serial numbers are replaced or left out, and no settings,
    credentials, variables or command lines are read into it. It does name pods, tasks and cgroups.
    A check that fails is recorded too. `isolcpuset simulate --nodes FILE` replays the node.

    \b
    Example:
      sudo isolcpuset report
      kubectl -n isolcpuset exec POD -c daemon -- isolcpuset report - > report.tar.gz
    """
    if file == "-" and sys.stdout.isatty():
        raise InputError("the report is an archive, and this is a terminal", hint="add > FILE")
    files, log = {"versions.json": json.dumps(_versions(), indent=2)}, []
    for check in CHECKS:
        output, errors = _run(sys.executable, "-m", "isolcpuset", check, "--json")
        log.append(f"$ isolcpuset {check} --json\n{errors}")
        if output:
            files[f"{check}.json"] = output
        else:
            cause = errors.splitlines()[0].removeprefix("error: ")
            warn([f"`{check}` gave no answer, which the report records: {cause}"])
    with sysfs.recording() as journal:
        try:
            discover(ROOT)
        except Error as error:  # which is what a bug report most needs to show
            log.append(f"$ isolcpuset topology\n{error}")
        files["log.txt"] = "\n".join(log)
        more = {f"{FOLDER}/{name}": f"{text}\n".encode() for name, text in files.items()}
        archive = capture.packed(ROOT, journal, more, Redaction())
    if file == "-":
        click.echo(archive, nl=False)
    else:
        write_whole(file, archive)
        click.echo(
            f"saved {file}; `tar -xOf {shlex.quote(file)} {FOLDER}` shows its findings", err=True
        )


def _versions() -> dict[str, str | None]:
    """Without the host's name, which `uname` would give."""
    programs = {name: _run(name, "--version")[0].partition("\n")[0] or None for name in _PROGRAMS}
    return {
        **{name: metadata.version(name) for name in _LIBRARIES},
        "python": platform.python_version(),
        "kernel": f"{platform.release()} {platform.machine()}",
        **programs,
    }


def _run(*argv: str) -> tuple[str, str]:
    """Its output, and its errors with its exit status."""
    try:
        done = subprocess.run(
            argv, capture_output=True, text=True, errors="replace", timeout=TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return "", str(error)
    return done.stdout.strip(), f"{done.stderr}exit status {done.returncode}"
