"""`isolcpuset explain`."""

import difflib
from collections.abc import Sequence
from pathlib import Path

import click

from isolcpuset.cli.cluster.explain_facts import explain
from isolcpuset.cli.cluster.explain_text import report
from isolcpuset.cli.cluster.sources import read_source, source_options
from isolcpuset.command import json_option, print_json, printable
from isolcpuset.errors import InputError
from isolcpuset.manifests.config import load_config
from isolcpuset.manifests.pods import PodManifest


@click.command("explain")
@click.argument("pod")
@click.option("-n", "--namespace", metavar="NAME", help="The pod's namespace.")
@source_options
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
    namespace, name = _split(pod, namespace)
    loaded = load_config(config)
    objects = read_source(kubeconfig, nodes, pods)
    facts = explain(_find(objects.pods, namespace, name), objects, loaded)
    if as_json:
        print_json(facts)
    else:
        click.echo("\n".join(map(printable, report(facts))))


def _split(pod: str, namespace: str | None) -> tuple[str | None, str]:
    *prefix, name = parts = pod.split("/")
    if prefix[1:] or not all(parts):
        raise InputError(f"{pod!r} is not a pod's name", hint="write NAME or NAMESPACE/NAME")
    if prefix and namespace not in (None, *prefix):
        raise InputError(f"{pod!r} is not in the namespace {namespace!r}", hint="leave out -n")
    return prefix[0] if prefix else namespace, name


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
