"""Where a report gets its nodes, pods and settings: a cluster, files, or files over a cluster."""

import asyncio
import gc
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache, wraps
from pathlib import Path
from typing import Any

import click

from isolcpuset.command import warn
from isolcpuset.errors import InputError
from isolcpuset.manifests.config import Config, load_config, parse_config
from isolcpuset.manifests.files import Dump, Objects, Policy, Surrounding, read_dump, resolve
from isolcpuset.manifests.nodes import NodeManifest
from isolcpuset.manifests.pods import PodManifest

_FILE = click.Path(path_type=Path)
kubeconfig_option = click.option(
    "--kubeconfig",
    type=_FILE,
    metavar="FILE",
    help="Default: $KUBECONFIG, else the pod's service account, else ~/.kube/config.",
)
config_option = click.option("--config", type=_FILE, metavar="FILE", help="The binder's settings.")
_OPTIONS = (
    click.option(
        "--nodes",
        metavar="FILE",
        multiple=True,
        help="Nodes, or a capture or report as .tar.gz; - is standard input. May be repeated.",
    ),
    click.option(
        "--pods",
        metavar="FILE",
        multiple=True,
        help="Pods and workloads. May be repeated: a later object replaces an earlier one.",
    ),
    click.option("--live", is_flag=True, help="Read the cluster, and lay any files over it."),
    kubeconfig_option,
    click.option("--context", metavar="NAME", help="One of the kubeconfig's contexts."),
    click.option(
        "--config",
        type=_FILE,
        metavar="FILE",
        help="The binder's settings. Default: for a cluster, those of its running binder.",
    ),
)


@dataclass(frozen=True)
class Source:
    nodes: tuple[str, ...]
    pods: tuple[str, ...]
    live: bool
    kubeconfig: Path | None
    context: str | None
    config: Path | None

    @property
    def names_cluster(self) -> bool:
        return bool(self.live or self.kubeconfig or self.context)

    @property
    def has_files(self) -> bool:
        return bool(self.nodes or self.pods)

    @property
    def paths(self) -> list[str]:
        return [*self.nodes, *self.pods, *([str(self.config)] if self.config else [])]

    def read(self) -> tuple[Objects, Config]:
        """With no file, it is the cluster."""
        if self.pods and not (self.nodes or self.names_cluster):
            hint = "add --nodes FILE, or --live for the cluster's"
            raise InputError("--pods and some nodes go together", hint=hint)
        gc.set_threshold(200_000)  # or else walking a large dump's objects takes most of the time
        config, dumps = load_config(self.config), self._files()
        if self.names_cluster or not self.has_files:
            try:
                cluster, running = asyncio.run(self._cluster())
            except InputError as error:
                if self.names_cluster:
                    raise
                hint = f"{error.hint}; with no cluster, give --nodes FILE"
                raise InputError(error.message, hint=hint) from error
            config, dumps = running or config, [cluster, *dumps]
        objects = resolve(dumps)
        warn(f"skipped {count} of kind {kind}" for kind, count in objects.others.items())
        warn(f"you may not list {each}, so none are taken to exist" for each in objects.unread)
        warn(f"no PriorityClass {n}, so its pods have priority 0" for n in objects.unknown_classes)
        return objects, config

    def _files(self) -> list[Dump]:
        read = cache(_read)  # a file may be named twice, and a pipe can be read only once
        dumps = []
        for path in self.nodes:
            if not (dump := read(path)).every(NodeManifest):
                hint = "make it with `kubectl get nodes -o yaml` or `isolcpuset nodes`"
                raise InputError(f"{path} holds no Node", hint=hint)
            if path in self.pods:
                dump = Dump(dump.only(lambda each: isinstance(each, NodeManifest)).known)
            elif self.pods:
                if dump.every(PodManifest):
                    warn([f"the pods in {path} are left out; to count them, add --pods {path}"])
                dump = dump.only(lambda each: isinstance(each, NodeManifest | Surrounding | Policy))
            dumps.append(dump)
        for path in self.pods:
            rest = (dump := read(path)).only(lambda each: not isinstance(each, NodeManifest))
            if path not in self.nodes and dump.every(NodeManifest):
                if not rest.known:
                    hint = "give it to --nodes, and --pods a file of pods"
                    raise InputError(f"{path} holds nodes and no Pod", hint=hint)
                warn([f"the nodes in {path} are left out; to count them, add --nodes {path}"])
            dumps.append(rest)
        return dumps

    async def _cluster(self) -> tuple[Dump, Config | None]:
        from isolcpuset.kube.client import Client  # files need no aiohttp
        from isolcpuset.kube.errors import Forbidden
        from isolcpuset.kube.published_settings import read_settings
        from isolcpuset.kube.snapshot import read_cluster

        async with Client(self.kubeconfig, self.context) as client:
            cluster, why = await read_cluster(client), "no running binder shows its settings"
            if self.config:
                return cluster, None
            try:
                if found := await read_settings(client):
                    return cluster, parse_config(found[1], f"the settings on the Lease {found[0]}")
            except Forbidden:
                why = "you may not list leases, where the binder shows its settings"
            except InputError as error:
                why = error.message
        warn([f"{why}, so the defaults are used; give --config FILE for others"])
        return cluster, None


def _read(path: str) -> Dump:
    if not path.endswith((".tar.gz", ".tgz")):
        return read_dump(path)
    from isolcpuset.cli.cluster.replay import replay  # other files need no discovery

    return replay(path)


def source_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command is given them as `source`."""

    @wraps(command)
    def with_source(**options: Any) -> None:
        source = Source(**{each.name: options.pop(each.name) for each in fields(Source)})
        command(source=source, **options)

    decorated: Callable[..., None] = with_source
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def check_output(flag: str, path: str, inputs: list[str]) -> None:
    if path == "-":
        raise InputError("standard output carries the report", hint=f"give {flag} a file name")
    if any(Path(path).resolve() == Path(each).resolve() for each in inputs):
        raise InputError(f"{flag} would overwrite the input {path}", hint="name another file")
