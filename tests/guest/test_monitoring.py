"""From a task that the daemon cannot move, to the pod's event, the Node and the metrics."""

import pytest

from rig.cluster import AGENT_KUBECONFIG, AGENT_UNIT, pod_manifest
from rig.guest import NODE
from tests.agent.scraping import samples

PORT = 9189
INTRUDERS = 'isolcpuset_daemon_faults{kind="intruder"}'
ONE_CPU = "groups: [{name: main, cpus: 1}]"


def scrape(guest):
    request = r"printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3"
    answer = guest.run(f"exec 3<>/dev/tcp/127.0.0.1/{PORT} && {request} && cat <&3", check=False)
    return samples(answer.stdout.replace("\r", "").partition("\n\n")[2])


@pytest.mark.full
@pytest.mark.guest("v2")
def test_an_intruder_that_stays_closes_the_node_until_it_is_gone(cluster):
    def condition(status):
        found = {c["type"]: c for c in cluster.node()["status"]["conditions"]}
        assert found["Ready"]["status"] == "True"
        ours = found.get("IsolationBroken", {})
        return ours.get("status") == status and ours

    guest = cluster.guest
    guest.run(f"""
        systemctl stop {AGENT_UNIT}
        systemd-run -q --unit={AGENT_UNIT} -p Restart=on-failure isolcpuset-agent \\
            --node {NODE} --kubeconfig {AGENT_KUBECONFIG} --listen 127.0.0.1:{PORT}
    """)
    cluster.create(pod_manifest("victim", request=ONE_CPU))
    cluster.wait_for_allocation("victim")
    assert not condition("True")

    # Its CPUs wait in the pool until it joins. No mask can get a task out of there.
    pid = guest.run("""
        setsid sleep 1d &>/dev/null &
        echo $! | tee /sys/fs/cgroup/isolcpuset/pool/cgroup.procs
    """).stdout.strip()
    try:
        broken = cluster.wait(lambda: condition("True"), "the condition", timeout=120)
        assert (broken["reason"], f"sleep[{pid}]" in broken["message"]) == ("Intruder", True)
        told = cluster.wait_for_event("victim", "IsolationBroken")
        assert ("without a grant" in told, "sleep" in told) == (True, False)
        served = scrape(guest)
        printed = samples(guest.run("isolcpuset status --prometheus").stdout)
        for found in (served, printed):
            assert (found[INTRUDERS], found['isolcpuset_daemon_grants{holder="pod"}']) == (1, 1)
        assert served["isolcpuset_agent_isolation_broken"] == 1

        cluster.create(pod_manifest("next", request=ONE_CPU))
        assert "broken isolation" in cluster.wait_for_event("next", "FailedScheduling")
    finally:
        guest.run(f"kill {pid}")
    cluster.wait(lambda: condition("False"), "the condition to clear", timeout=120)
    cluster.wait_for_event("victim", "IsolationRestored")
    cluster.wait_for_allocation("next")
    served = scrape(guest)
    assert (served[INTRUDERS], served["isolcpuset_agent_ready"]) == (0, 1)
