"""Child processes that never outlive us, and waiting for what they do."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

from isolcpuset.errors import Error

T = TypeVar("T")


class Child:
    """A background process, with its output appended to a log.

    The kernel kills it when the *thread* that started it ends, so start it from a lasting one.
    It has a session of its own: Ctrl-C reaches only us, and we stop children in order.
    """

    def __init__(self, *argv: object, log: Path, env: Mapping[str, str] | None = None) -> None:
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                _tied(argv, "KILL"),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def check(self) -> None:
        if not self.alive:
            status = self.process.returncode
            raise Error(f"{self.log.stem} exited with status {status}:\n{tail(self.log)}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def run(*argv: object, hint: str = "", env: Mapping[str, str] | None = None) -> str:
    """Run a program to its end and return its standard output."""
    with subprocess.Popen(
        _tied(argv, "TERM"),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=env,
        text=True,
        errors="replace",
    ) as process:
        try:
            output, errors = process.communicate()
        except BaseException:
            _terminate_tree(process.pid)
            process.communicate()
            raise
    if process.returncode:
        name, said = Path(str(argv[0])).name, _last_lines(errors or output)
        raise Error(f"{name} failed with status {process.returncode}:\n{said}", hint=hint)
    return output


def wait_for(probe: Callable[[], T | None], what: str, *, timeout: float, every: float = 0.1) -> T:
    """The first true value that `probe` returns."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise Error(f"waited {timeout:g} s for {what}")
        time.sleep(every)
    return value


def interrupt_on_sigterm() -> None:
    """Make SIGTERM and SIGHUP unwind the stack as Ctrl-C does, so that cleanups run."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def tail(log: Path) -> str:
    return _last_lines(log.read_text(errors="replace")) if log.exists() else ""


def _terminate_tree(pid: int) -> None:
    """mmdebstrap removes its files on SIGTERM, but only once its children have ended."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # sudo relays it instead
                process.terminate()


def _last_lines(text: str) -> str:
    return "\n".join(text.splitlines()[-30:])


def _tied(argv: tuple[object, ...], death_signal: str) -> list[str]:
    return ["setpriv", "--pdeathsig", death_signal, *map(str, argv)]
