"""The binder's cache, rebuilt from a snapshot for `explain` and `fleet`."""

from msgspec.structs import replace

from isolcpuset.manifests.files import Objects
from isolcpuset.manifests.nodes import to_node
from isolcpuset.manifests.prepare import prepare
from isolcpuset.placement.cache.cache import Cache
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.model.settings import Settings


def keyed(pod: Pod) -> Pod:
    """Names are unique, while in a file a pod copied by hand keeps the UID of its original."""
    return replace(pod, uid=pod.key)


def cache_of(objects: Objects, settings: Settings) -> Cache:
    # A snapshot does not tell when a node last changed, so none counts as resting.
    cache = Cache(replace(settings, gpu_quiet_seconds=0))
    for node in objects.nodes:
        cache.set_node(to_node(node))
    for pod in objects.pods:
        if pod.spec.node_name:
            cache.confirm(keyed(prepare(pod)))
    return cache
