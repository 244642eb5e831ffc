"""What the binder counts, for Prometheus. No label carries a user's text."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

_DECISION_BUCKETS = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5)
_WAIT_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)
_POD_STATES = ("ready", "parked", "binding", "preempting")


class _State(Collector):
    def __init__(self) -> None:
        self.read: Callable[[], Mapping[str, int]] = dict

    def collect(self) -> Iterator[GaugeMetricFamily]:
        state = self.read()
        yield GaugeMetricFamily("isolcpuset_nodes", "Nodes known.", state.get("nodes", 0))
        pods = GaugeMetricFamily("isolcpuset_pending_pods", "Unbound pods.", labels=["state"])
        for name in _POD_STATES:
            pods.add_metric([name], state.get(name, 0))
        yield pods


class Metrics:
    """Outlives each term of leadership, so that counters never go back."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._state = _State()
        registry.register(self._state)
        decisions = Histogram(
            "isolcpuset_decision_seconds",
            "Time to place or refuse a pod.",
            ["result"],
            buckets=_DECISION_BUCKETS,
            registry=registry,
        )
        self._decisions = {result: decisions.labels(result) for result in ("placed", "refused")}
        self._waits = Histogram(
            "isolcpuset_scheduling_seconds",
            "Time from first seeing a pod to its Binding.",
            buckets=_WAIT_BUCKETS,
            registry=registry,
        )

        def counter(name: str, meaning: str) -> Counter:
            return Counter(f"isolcpuset_{name}", meaning, registry=registry)

        self.bind_failures = counter("bind_failures", "Failed Bindings.")
        self.conflicts = counter("bind_conflicts", "Bindings that lost to a change of their pod.")
        self.evictions = counter("evictions", "Pods preempted.")
        self.terms = counter("terms", "Times the Lease was won.")
        self.unfenced = counter("unfenced_pods", "Pods that a new leader had to set aside.")
        self._errors = counter("object_errors", "Unexpected failures, each on one object.")
        self._leader = Gauge("isolcpuset_leader", "1 while this replica leads.", registry=registry)

    def observe(self, result: str, seconds: float) -> None:
        if result == "failed":
            self._errors.inc()
        else:
            (self._waits if result == "bound" else self._decisions[result]).observe(seconds)

    def watch_state(self, read: Callable[[], Mapping[str, int]]) -> None:
        """`read` is called at each scrape, on the event loop. It replaces the one before."""
        self._state.read = read

    def watch_leader(self, leading: Callable[[], bool]) -> None:
        self._leader.set_function(leading)
