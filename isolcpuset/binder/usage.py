"""Who holds what, as metrics: by node pool, by namespace and by reservation."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from isolcpuset.placement.cache.cache import Cache
from isolcpuset.placement.cache.usage import Amounts, Usage, held_in, usage_of
from isolcpuset.placement.model.node import Node
from isolcpuset.serving.worker_thread import WorkerThread
from isolcpuset.topology.labels import PREFIX

MAX_POOLS, MAX_NAMESPACES = 32, 100
OTHERS = "(others)"  # no label's value and no namespace can be this
_SLICE = 200  # nodes or pods, between which the binder goes on with its work
_KINDS = {
    "cpus": ("cpus", "Isolated logical CPUs"),
    "gpus": ("gpus", "GPUs"),
    "rx": ("nic_receive_bits_per_second", "Bookable inbound NIC bandwidth"),
    "tx": ("nic_transmit_bits_per_second", "Bookable outbound NIC bandwidth"),
}


async def usage_metrics(cache: Cache, pool_label: str, worker: WorkerThread) -> list[Metric]:
    pools: defaultdict[str, Usage] = defaultdict(lambda: Usage(Counter(), Counter(), Counter()))
    for number, name in enumerate([node.name for node in cache.nodes()]):
        if (node := cache.node(name)) and (usage := usage_of(cache, node)):
            for total, own in zip(pools[_pool_of(node, pool_label)], usage, strict=True):
                total.update(own)
        if not number % _SLICE:
            await worker.pause()
    namespaces: defaultdict[str, list[Amounts]] = defaultdict(lambda: [Counter()])
    for number, pod in enumerate(cache.pods()):
        if pod.allocation and pod.namespace and not cache.is_assumed(pod.uid):
            namespaces[pod.namespace][0].update(held_in(pod.allocation))
        if not number % _SLICE:
            await worker.pause()
    return [
        *_families("pool", _largest(pools, MAX_POOLS), Usage._fields),
        *_families("namespace", _largest(namespaces, MAX_NAMESPACES), ["held"]),
        _reservations(cache),
    ]


def _pool_of(node: Node, label: str) -> str:
    if label:
        return node.labels.get(label) or "(none)"
    has_gpus = node.shape and node.shape.gpus
    return node.labels.get(f"{PREFIX}gpu-model") or ("gpu" if has_gpus else "cpu")


def _largest(all_of: Mapping[str, Sequence[Amounts]], most: int) -> dict[str, Sequence[Amounts]]:
    def size(name: str) -> tuple[int, int, str]:
        total = sum(all_of[name], Counter[str]())
        return -total["gpus"], -total["cpus"], name

    names = sorted(all_of, key=size)
    kept = {name: all_of[name] for name in names[:most]}
    if rest := [all_of[name] for name in names[most:]]:
        kept[OTHERS] = [sum(each, Counter[str]()) for each in zip(*rest, strict=True)]
    return kept


def _families(
    by: str, amounts: Mapping[str, Sequence[Amounts]], states: Sequence[str]
) -> Iterator[Metric]:
    for key, (suffix, meaning) in _KINDS.items():
        # Prometheus gives `namespace` to the binder's own, and would rename ours.
        labels = ["pod_namespace" if by == "namespace" else by, "state"]
        family = GaugeMetricFamily(
            f"isolcpuset_{by}_{suffix}", f"{meaning}, by {by}.", None, labels
        )
        for name, each in amounts.items():
            for state, amount in zip(states, each, strict=True):
                family.add_metric([name, state], amount[key])
        yield family


def _reservations(cache: Cache) -> Metric:
    meaning = "GPU partitions that each reservation wants, and holds."
    labels = ["reservation", "state"]
    family = GaugeMetricFamily("isolcpuset_reservation_partitions", meaning, None, labels)
    for reservation, held, *_ in cache.reservations.standings():
        family.add_metric([reservation.name, "wanted"], reservation.count)
        family.add_metric([reservation.name, "held"], held)
    return family
