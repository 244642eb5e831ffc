"""What /readyz and /metrics say. Both come from memory: no scrape reaches the daemon."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily, Metric

from agent.condition import Condition
from agent.monitor import Monitor
from agent.sync import Sync
from isolcpuset.rpc.metrics import daemon_metrics, exposition, gauges


@dataclass(frozen=True)
class Probes:
    sync: Sync
    monitor: Monitor
    condition: Condition

    async def scrape(self) -> bytes:
        return exposition(self._metrics())

    def unready(self) -> str | None:
        if not self.sync.listed:
            return "the node's pods are not listed yet"
        if not self.monitor.up:
            return "no daemon answers"
        return None if self.sync.handed_over else "the daemon has not taken the grants yet"

    def _metrics(self) -> Iterator[Metric]:
        yield from daemon_metrics(self.monitor.status, up=self.monitor.up)
        meaning = "Pods' grants, as of the daemon's last answer."
        yield gauges("isolcpuset_agent_grants", meaning, "state", self.sync.tally)
        verdict, failing = self.condition.verdict, self.condition.failing
        for name, meaning, value in (
            ("ready", "1 while /readyz passes.", not self.unready()),
            ("isolation_broken", "1 while isolation is broken.", bool(verdict and verdict.broken)),
            ("condition_failing", "1 while the Node's condition cannot be kept.", failing),
        ):
            yield GaugeMetricFamily(f"isolcpuset_agent_{name}", meaning, value)
