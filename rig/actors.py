"""Processes in the guest that call the daemon on command, so that Python starts only once."""

from __future__ import annotations

import json
import shlex
from collections.abc import Sequence
from typing import Any

from rig.shell import Shell

FOLDER = "/run/actors"
PROGRAM = "/usr/local/sbin/rig-actor"


class Refused(Exception):
    """An actor's expression raised. `code` is a gRPC status, an errno or an exception's name."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code


class Actor:
    """Call it with a Python expression; `rig-actor` defines the names that it may use."""

    def __init__(self, guest: Shell, name: str) -> None:
        self.guest, self.name = guest, name
        self.folder = f"{FOLDER}/{name}"
        self.command = [PROGRAM, self.folder]
        self.unit = f"actor-{name}.service"
        guest.run(
            f"rm -rf {self.folder}; mkdir -p {self.folder}; mkfifo -m 666 {self.folder}/{{in,out}}"
        )

    def start(self, *properties: str, prefix: Sequence[str] = ()) -> Actor:
        """As an ordinary service, with these unit properties."""
        options = [f"--unit={self.unit}", *(f"--property={p}" for p in properties)]
        self.guest.run(shlex.join(["systemd-run", "-qG", *options, *prefix, *self.command]))
        return self

    def __call__(self, expression: str) -> Any:
        self.send(expression)
        return self.receive()

    def send(self, expression: str) -> None:
        self.guest.run(f"printf %s {shlex.quote(expression)} >{self.folder}/in", timeout=120)

    def receive(self) -> Any:
        answer = json.loads(self.guest.run(f"cat {self.folder}/out", timeout=360).stdout)
        if "code" in answer:
            raise Refused(answer["code"], answer["message"])
        return answer["value"]
