"""The real nfd-worker and nfd-master, for one Node of a control plane."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import psutil

from isolcpuset.errors import Error
from rig.control_plane import ControlPlane
from rig.process import Child, wait_for

T = TypeVar("T")

VARIABLE = "ISOLCPUSET_NFD"
NAMESPACE = "node-feature-discovery"
CRDS = "nfd-api-crds.yaml"
# NFD listens on every address, and has no option against it. It only logs an invalid port.
_NO_PORT = "-port=-1"
_WORKER = {"core": {"featureSources": ["local"], "labelSources": ["local"], "sleepInterval": "1s"}}


def release() -> Path | None:
    """The folder with NFD's programs and CRDs, if the user has named one."""
    if not (named := os.environ.get(VARIABLE)):
        return None
    folder = Path(named).resolve()
    for name in ("nfd-worker", "nfd-master", CRDS):
        if not (folder / name).is_file():
            raise Error(f"{VARIABLE}: {folder} has no {name}", hint="see docs/tasks/develop.md")
    return folder


def install(plane: ControlPlane, release: Path) -> None:
    """NFD's CRDs and namespace. They stay, so give it a control plane of its own."""
    plane.kubectl("create", "--filename", release / CRDS)
    plane.kubectl("wait", "--for=condition=Established", "--timeout=120s", "crd", "--all")
    plane.create_service_account("default", NAMESPACE)


class Nfd:
    """Both programs run in `folder`, and the worker reads nothing but `features_dir`.

    `settings` are nfd-master's. The Node must exist, and the worker must have been linked to look
    for `features.d` in its working directory: NFD has no option for that path.
    """

    def __init__(
        self,
        plane: ControlPlane,
        release: Path,
        node: str,
        folder: Path,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        self.node, self.features_dir = node, folder / "features.d"
        self._plane, self._release, self._folder = plane, release, folder
        self._configs = {"nfd-master": settings or {}, "nfd-worker": _WORKER}
        self._children: list[Child] = []

    def __enter__(self) -> Nfd:
        self.features_dir.mkdir()
        with ExitStack() as stack:
            for program, config in self._configs.items():
                self._children.append(child := self._start(program, config))
                stack.callback(child.kill)
            self.wait(self._gave_up_listening, "NFD to start")
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def wait(self, probe: Callable[[], T | None], what: str) -> T:
        def checked() -> T | None:
            for child in self._children:
                child.check()
            return probe()

        return wait_for(checked, f"{what} (NFD's logs are in {self._folder})", timeout=120)

    def listening(self) -> list[object]:
        """The addresses on which either program takes connections."""
        return [
            link.laddr
            for child in self._children
            for link in psutil.Process(child.process.pid).net_connections()
            if link.status == psutil.CONN_LISTEN
        ]

    def _gave_up_listening(self) -> bool:
        if addresses := self.listening():
            raise Error(f"NFD listens on {addresses} in spite of {_NO_PORT}")
        return all("invalid port" in child.log.read_text() for child in self._children)

    def _start(self, program: str, config: Mapping[str, object]) -> Child:
        path = self._folder / f"{program}.conf"
        path.write_text(json.dumps(config))
        return Child(
            *("env", f"--chdir={self._folder}", self._release / program),
            *(f"-config={path}", f"-kubeconfig={self._plane.kubeconfig}", _NO_PORT),
            log=self._folder / f"{program}.log",
            env={
                "PATH": os.environ["PATH"],
                "NODE_NAME": self.node,
                "KUBERNETES_NAMESPACE": NAMESPACE,
            },
        )
