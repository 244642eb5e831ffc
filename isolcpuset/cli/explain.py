"""`isolcpuset explain`."""

from __future__ import annotations

import difflib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from isolcpuset.command import json_option, printable
from isolcpuset.errors import InputError

if TYPE_CHECKING:
    from isolcpuset.manifests.files import Objects
    from isolcpuset.manifests.pods import PodManifest

_FILE = click.Path(path_type=Path)


@click.command("explain")
@click.argument("pod")
@click.option("-n", "--namespace", metavar="NAME", help="The pod's namespace.")
@click.option(
    "--kubeconfig",
    type=_FILE,
    metavar="FILE",
    help="Default: $KUBECONFIG, else the pod's service account, else ~/.kube/config.",
)
@click.option("--nodes", metavar="FILE", help="Read nodes from a file; - is standard input.")
@click.option("--pods", metavar="FILE", help="Read pods from a file, which may be the same.")
@click.option("--config", type=_FILE, metavar="FILE", help="The binder's settings.")
@json_option
def command(
    *,
    pod: str,
    namespace: str | None,
    kubeconfig: Path | None,
    nodes: str | None,
    pods: str | None,
    config: Path | None,
    as_json: bool,
) -> None:
    """Say why a pod is where it is, or why it waits.

    POD is NAME or NAMESPACE/NAME. For a waiting pod, shows the nodes that come closest and the
    cheapest eviction. Nothing is changed, and the exit status is 0 whether or not the pod fits.

    \b
    Example:
      isolcpuset explain radio/uplink-0
      isolcpuset explain uplink-0 --nodes nodes.yaml --pods pods.yaml --json
    """
    # `isolcpuset --help` loads this module, and has no use for the matcher.
    from isolcpuset.cli.explain_facts import explain
    from isolcpuset.cli.explain_text import report
    from isolcpuset.manifests.config import load_config

    namespace, name = _split(pod, namespace)
    settings = load_config(config).placement
    objects = _read(kubeconfig, nodes, pods)
    for kind, count in objects.others.items():
        click.echo(printable(f"warning: skipped {count} of kind {kind}"), err=True)
    facts = explain(_find(objects.pods, namespace, name), objects, settings)
    click.echo(json.dumps(facts, indent=2) if as_json else "\n".join(map(printable, report(facts))))


def _split(pod: str, namespace: str | None) -> tuple[str | None, str]:
    *prefix, name = parts = pod.split("/")
    if prefix[1:] or not all(parts):
        raise InputError(f"{pod!r} is not a pod's name", hint="write NAME or NAMESPACE/NAME")
    if prefix and namespace not in (None, *prefix):
        raise InputError(f"{pod!r} is not in the namespace {namespace!r}", hint="leave out -n")
    return prefix[0] if prefix else namespace, name


def _read(kubeconfig: Path | None, nodes: str | None, pods: str | None) -> Objects:
    from isolcpuset.manifests.files import Objects, read_objects

    if nodes is None and pods is None:
        import asyncio

        from isolcpuset.kube.snapshot import read_cluster

        return asyncio.run(read_cluster(kubeconfig))
    if kubeconfig:
        raise InputError("--kubeconfig does not go with files", hint="read a cluster, or files")
    if nodes is None or pods is None:
        raise InputError("--nodes and --pods go together", hint="give both, or read a cluster")
    node_file = read_objects(nodes)
    if not node_file.nodes:
        raise InputError(f"{nodes} holds no Node", hint="make it with `kubectl get nodes -o yaml`")
    if pods == nodes:
        return node_file
    pod_file = read_objects(pods)
    return Objects(node_file.nodes, pod_file.pods, node_file.others + pod_file.others)


def _find(pods: Sequence[PodManifest], namespace: str | None, name: str) -> PodManifest:
    """A name with no namespace is that of the only such pod."""
    keys = {f"{pod.metadata.namespace}/{pod.metadata.name}": pod for pod in pods}
    namesakes = sorted(key for key, pod in keys.items() if pod.metadata.name == name)
    found = [key for key in namesakes if namespace in (None, keys[key].metadata.namespace)]
    if len(found) == 1:
        return keys[found[0]]
    if found:
        raise InputError(
            f"{len(found)} pods are named {name!r}",
            hint=printable(f"give the namespace, as in {' or '.join(found[:3])}"),
        )
    close = difflib.get_close_matches(name, {pod.metadata.name for pod in pods})
    near = [key for each in close for key, pod in keys.items() if pod.metadata.name == each][:3]
    hint = f"did you mean {' or '.join(near)}?" if near else "`kubectl get pods -A` lists them"
    where = f" in the namespace {namespace!r}" if namespace else ""
    raise InputError(f"no pod is named {name!r}{where}", hint=printable(hint))
