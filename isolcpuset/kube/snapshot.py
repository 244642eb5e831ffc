"""A cluster's nodes and pods, read once."""

from collections import Counter
from pathlib import Path

from isolcpuset.kube.client import Client
from isolcpuset.kube.watch import Watch
from isolcpuset.manifests.files import Objects
from isolcpuset.manifests.nodes import NodeManifest
from isolcpuset.manifests.pods import PodManifest


async def read_cluster(kubeconfig: Path | str | None) -> Objects:
    """Finished pods are included. Objects that cannot be read are counted in `others`."""
    async with Client(kubeconfig) as client:
        nodes = await Watch(client, "/api/v1/nodes", NodeManifest).list_all()
        pods = await Watch(client, "/api/v1/pods", PodManifest).list_all()
    unreadable = {"Node (unreadable)": nodes.unreadable, "Pod (unreadable)": pods.unreadable}
    others = Counter({kind: len(items) for kind, items in unreadable.items() if items})
    return Objects(nodes.items, pods.items, others)
