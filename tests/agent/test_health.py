"""What the agent makes of the daemon's health: the Node's condition, events, probes and metrics."""

import re
import signal
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from isolcpuset.rpc import daemon_pb2 as pb
from isolcpuset.topology.labels import is_labelled
from tests.agent.scraping import AGENT_SERIES, samples
from tests.agent.stand_in import RIGHTS, add, allocation, start, wait_for_grants

pytestmark = pytest.mark.apiserver

NODE_RIGHTS = [*RIGHTS, ("get", "nodes"), ("patch", "nodes"), ("patch", "nodes/status")]
WATCHING = "--listen=127.0.0.1:0", "--grace=1"


@pytest.fixture
def node(sandbox):
    """Reads the agent's Node, which has our labels and one condition of the kubelet's."""
    status = {"conditions": [{"type": "Ready", "status": "True"}]}
    labels = {"isolcpuset.feature.node.kubernetes.io/topology": "v1", "rack": "7"}
    metadata = {"name": sandbox.name, "labels": labels}
    sandbox.create("/api/v1/nodes", {"metadata": metadata, "status": status})
    return lambda: sandbox.plane.request("GET", f"/api/v1/nodes/{sandbox.name}")


def conditions(node):
    return {c["type"]: (c["status"], c.get("reason")) for c in node()["status"]["conditions"]}


def wait_for_condition(sandbox, node, *wanted):
    sandbox.wait(lambda: conditions(node).get("IsolationBroken") == wanted, f"{wanted}")
    assert conditions(node)["Ready"] == ("True", None)


def get(sandbox, agent, path):
    served = sandbox.wait(lambda: re.search(r"probes on (\S+)", agent.log.read_text()), "a port")
    try:
        with build_opener(ProxyHandler({})).open(f"http://{served[1]}{path}") as reply:
            return reply.read().decode()
    except HTTPError as refusal:
        with refusal:
            return f"{refusal.code} {refusal.read().decode()}"


def test_a_fault_is_told_to_its_victim_and_closes_the_node_while_it_lasts(sandbox, daemon, node):
    grants = [
        pb.Grant(pod_uid=add(sandbox, name, allocation({"cpus": cpus})), cpus=cpus)
        for name, cpus in (("victim", "2"), ("bystander", "4"))
    ]
    daemon.status = pb.StatusReply(grants=grants, health=pb.Health())
    daemon.start()
    agent = start(sandbox, daemon, *WATCHING, rights=NODE_RIGHTS)
    sandbox.wait(lambda: get(sandbox, agent, "/readyz") == "ok\n", "readiness")
    assert "IsolationBroken" not in conditions(node)

    fault = pb.Fault(kind="intruder", detail="cannot keep secret[7] off CPUs 2", cpus="2")
    daemon.status = pb.StatusReply(grants=grants, health=pb.Health(intruders=1, faults=[fault]))
    wait_for_condition(sandbox, node, "True", "Intruder")
    sandbox.wait_event("victim", "IsolationBroken", "stays on CPUs 2")
    assert "secret" not in str(sandbox.events("victim"))
    served = samples(get(sandbox, agent, "/metrics"))
    assert {series for series in served if series.startswith("isolcpuset_agent")} == AGENT_SERIES
    assert served["isolcpuset_agent_isolation_broken"] == served["isolcpuset_daemon_intruders"] == 1
    assert served['isolcpuset_agent_grants{state="accepted"}'] == 2

    daemon.status = pb.StatusReply(grants=grants, health=pb.Health())
    wait_for_condition(sandbox, node, "False", "IsolationHolds")
    sandbox.wait_event("victim", "IsolationRestored")
    assert sandbox.events("bystander") == []


def test_a_pods_own_mistake_is_told_to_it_and_leaves_the_node_open(sandbox, daemon, node):
    problem = pb.Fault(kind="pod", detail="cannot move its container", pod_uid=add(sandbox, "p"))
    daemon.status = pb.StatusReply(health=pb.Health(pod_problems=[problem]))
    daemon.start()
    agent = start(sandbox, daemon, *WATCHING, rights=NODE_RIGHTS)
    sandbox.wait_event("p", "JoinFailed", problem.detail)
    assert samples(get(sandbox, agent, "/metrics"))["isolcpuset_agent_isolation_broken"] == 0


def test_a_daemon_that_stays_away_closes_the_node_and_leaving_tidies_it(sandbox, daemon, node):
    agent = start(sandbox, daemon, *WATCHING, rights=NODE_RIGHTS)
    wait_for_condition(sandbox, node, "True", "DaemonAway")
    assert get(sandbox, agent, "/readyz").startswith("503")
    assert get(sandbox, agent, "/healthz") == "ok\n"
    daemon.start()
    wait_for_condition(sandbox, node, "False", "IsolationHolds")
    sandbox.stop(agent, signal.SIGTERM)

    assert is_labelled(node()["metadata"]["labels"])
    assert sandbox.stop(start(sandbox, daemon, "--leave", rights=NODE_RIGHTS)) == 0
    assert node()["metadata"]["labels"] == {"rack": "7"}
    assert list(conditions(node)) == ["Ready"]


def test_without_the_right_to_the_condition_grants_still_flow(sandbox, daemon, node):
    add(sandbox, "p")
    agent = start(sandbox, daemon, *WATCHING)
    failing = "isolcpuset_agent_condition_failing"
    sandbox.wait(lambda: samples(get(sandbox, agent, "/metrics"))[failing], "the refusal")
    daemon.start()
    wait_for_grants(sandbox, daemon, "p")
