"""The alert rules and the dashboard, under Prometheus's own tool."""

import asyncio
import json
import re

import pytest
import yaml
from prometheus_client import generate_latest

from isolcpuset.binder.metrics import Metrics
from isolcpuset.binder.usage import usage_metrics
from isolcpuset.manifests.config import parse_config
from isolcpuset.placement.cache.cache import Cache
from isolcpuset.rpc import daemon_pb2 as pb
from isolcpuset.rpc.metrics import daemon_metrics, exposition
from isolcpuset.serving.worker_thread import WorkerThread
from rig import tools
from rig.accounts import DEPLOY
from rig.process import run
from tests.agent.scraping import AGENT_SERIES, samples
from tests.placement.machines import node, pod

RESERVATION = "reservations: [{name: r, size: 8, count: 1, namespaces: [a]}]"
ALERTS = DEPLOY / "monitoring" / "alerts.yaml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
PANELS = json.loads((DEPLOY / "monitoring" / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]

# Each series, a sample a minute. An upgrade takes the daemon and the leader away for a moment.
SOUND = {
    'isolcpuset_daemon_faults{kind="intruder"}': "0x90",
    "isolcpuset_daemon_up": "1x86 0 0 0 0",
    "isolcpuset_agent_ready": "1x86 0 0 0 0",
    'isolcpuset_agent_grants{state="accepted"}': "3x90",
    'isolcpuset_agent_grants{state="refused"}': "0x90",
    "isolcpuset_agent_condition_failing": "0x90",
    "isolcpuset_daemon_repairs_total": "0+1x90",
    'isolcpuset_daemon_guarantee_missing{guarantee="jail"}': "0x90",
    "isolcpuset_daemon_disturbed_pods": "0x87 1 1 1",
    "isolcpuset_leader": "1x88 0 0",
    "isolcpuset_bind_failures_total": "0x85 1x4",
    "isolcpuset_settings_refused": "0x88 1 1",
    'isolcpuset_reservation_partitions{reservation="r",state="held"}': "1x80 0x9",
}
AILING = [
    ("IsolationBroken", {'isolcpuset_daemon_faults{kind="intruder"}': "0x89 1"}),
    ("DaemonDown", {"isolcpuset_daemon_up": "0x90", "isolcpuset_agent_ready": "0x90"}),
    ("AgentNotReady", {"isolcpuset_daemon_up": "1x90", "isolcpuset_agent_ready": "0x90"}),
    ("GrantRefused", {'isolcpuset_agent_grants{state="refused"}': "1x90"}),
    ("ConditionFailing", {"isolcpuset_agent_condition_failing": "1x90"}),
    ("ConstantRepairs", {"isolcpuset_daemon_repairs_total": "0+6x90"}),
    ("CpusDisturbed", {"isolcpuset_daemon_disturbed_pods": "1x90"}),
    ("GuaranteeMissing", {'isolcpuset_daemon_guarantee_missing{guarantee="jail"}': "1x90"}),
    ("NoLeader", {"isolcpuset_leader": "0x90"}),
    ("NoLeader", {"isolcpuset_leader": "1x10 stale"}),
    ("BindingsFail", {"isolcpuset_bind_failures_total": "0+1x90"}),
    ("SettingsRefused", {"isolcpuset_settings_refused": "1x90"}),
    (
        "ReservationEmpty",
        {'isolcpuset_reservation_partitions{reservation="r",state="held"}': "0x90"},
    ),
]


def promtool(folder, verb, document):
    (file := folder / "input.yaml").write_text(yaml.safe_dump(document))
    return run(tools.promtool(), verb, "rules", file)


@pytest.mark.parametrize(("alert", "changes"), [(None, {}), *AILING])
def test_each_trouble_fires_its_own_alert_and_no_other(tmp_path, alert, changes):
    expected = [{"labels": f'{{alertname="Isolcpuset{alert}"}}', "value": 1}] if alert else []
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    case = {
        "interval": "1m",
        "input_series": [{"series": s, "values": v} for s, v in (SOUND | changes).items()],
        "promql_expr_test": [{"expr": firing, "eval_time": "90m", "exp_samples": expected}],
    }
    assert "SUCCESS" in promtool(tmp_path, "test", {"rule_files": [str(ALERTS)], "tests": [case]})


def test_every_alert_is_tried():
    assert {rule["alert"] for rule in RULES} == {f"Isolcpuset{alert}" for alert, _ in AILING}


def test_the_dashboards_queries_parse(tmp_path):
    queries = [query.replace("$__rate_interval", "5m") for query in QUERIES]
    rules = [{"record": f"query{n}", "expr": query} for n, query in enumerate(queries)]
    checked = promtool(tmp_path, "check", {"groups": [{"name": "dashboard", "rules": rules}]})
    assert f"{len(rules)} rules found" in checked


def test_they_name_only_series_that_are_served():
    status = pb.StatusReply(health=pb.Health(), handover="true")
    status.disturbances.add(holder='a"\n[1]', group="main")
    metrics, cache = Metrics(), Cache(parse_config(RESERVATION, "").placement)
    cache.set_node(node())
    cache.confirm(pod(allocation='{"version": 1, "groups": [{"cpus": "0"}]}', nodeName="n"))
    metrics.usage = asyncio.run(usage_metrics(cache, "", WorkerThread("test")))
    text = exposition(daemon_metrics(status, up=True)) + generate_latest(metrics.registry)
    served = {*samples(text.decode()), *AGENT_SERIES}
    asked = " ".join([*QUERIES, *(rule["expr"] for rule in RULES)])
    assert set(re.findall(r"isolcpuset_\w+", asked)) <= {s.partition("{")[0] for s in served}
    assert set(SOUND) <= served


def test_handover_has_series_only_from_a_daemon_that_knows_of_it():
    def served(**status):
        found = samples(exposition(daemon_metrics(pb.StatusReply(**status), up=True)).decode())
        ours = [series for series in found if re.search("handovers|runtime", series)]
        return {series.removeprefix("isolcpuset_daemon_"): found[series] for series in ours}

    assert served() == {}
    assert served(handover="false")["runtime_connected"] == 0
    assert served(handover="true", runtime="containerd 2.1.4", handovers={"handed": 3}) == {
        "runtime_connected": 1,
        'handovers_total{result="handed"}': 3,
        'handovers_total{result="refused"}': 0,
        'handovers_total{result="missed"}': 0,
    }
