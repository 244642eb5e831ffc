import asyncio
import http.client
import json
import logging
import signal
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from isolcpuset.binder import lease_loop
from isolcpuset.errors import InputError
from isolcpuset.serving.address import Address
from isolcpuset.serving.logs import JsonFormatter, TextFormatter
from isolcpuset.serving.probes import probes
from rig.control_plane import free_ports
from rig.process import wait_for
from tests.kube.sandbox import sandbox_in


def get(port, path):
    link = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        link.request("GET", path)
        answer = link.getresponse()
        return answer.status, answer.read().decode()
    except ConnectionRefusedError:
        return None, ""
    finally:
        link.close()


def samples(port):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {s.name: s.value for family in families for s in family.samples if not s.labels}


def test_probes_answer_while_the_main_loop_is_stuck_and_say_so(monkeypatch):
    monkeypatch.setattr(lease_loop, "STUCK_SECONDS", 0.3)

    async def scenario():
        async with lease_loop.LeaseLoop() as side:
            server = probes(
                Address("127.0.0.1", 0),
                health=lambda: None if side.main_loop_turns() else "stuck",
                readiness=lambda: "listing",
                scrape=None,
            )
            async with side.enter(server) as (_, port):
                wait_for(lambda: get(port, "/healthz") == (503, "stuck\n"), "a stall", timeout=60)
                while await asyncio.to_thread(get, port, "/readyz") != (503, "listing\n"):
                    await asyncio.sleep(0.05)

    asyncio.run(asyncio.wait_for(scenario(), 120))


def test_a_taken_port_is_refused():
    async def listen(port):
        async with probes(Address("127.0.0.1", port), health=None, readiness=None, scrape=None):
            pass

    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="in use"):
        asyncio.run(listen(taken.getsockname()[1]))


def test_a_record_is_one_line_whatever_it_quotes():
    facts = {"msg": "said %s", "args": ("a\n\x1b\ud800",), "levelname": "INFO", "pod": "n/p"}
    record = logging.makeLogRecord(facts | {"created": 61.25, "msecs": 250})
    assert TextFormatter().format(record) == "1970-01-01T00:01:01.250Z INFO said a???"
    assert json.loads(JsonFormatter().format(record).encode()) == {
        "time": "1970-01-01T00:01:01.250Z",
        "level": "INFO",
        "message": "said a\n\x1b\ud800",
        "pod": "n/p",
    }


def test_a_leader_counts_and_a_standby_is_ready_to_follow_it(control_plane, tmp_path):
    with sandbox_in(control_plane, tmp_path) as box:
        config = tmp_path / "binder.yaml"
        config.write_text(f"binder: {{lease: {{namespace: {box.name}, seconds: 3600}}}}")
        flags = "--kubeconfig", control_plane.kubeconfig, "--config", config, "--log-format=json"

        def start(port):
            child = box.start("isolcpuset.cli.main", "binder", *flags, f"--listen=127.0.0.1:{port}")
            box.wait(lambda: get(port, "/readyz")[0] == 200, "readiness")
            return child

        first, second = free_ports(2)
        box.add_node()
        box.add_pod("a", "cpus: 1")
        leader = start(first)
        box.wait(lambda: samples(first)["isolcpuset_scheduling_seconds_count"], "a Binding")
        standby = start(second)
        assert [samples(port)["isolcpuset_leader"] for port in (first, second)] == [1, 0]
        assert box.stop(leader, signal.SIGTERM) == 0
        box.wait(lambda: samples(second)["isolcpuset_nodes"], "the standby to read the nodes")
        assert box.stop(standby, signal.SIGINT) == 0
    lines = [line for log in tmp_path.glob("*.log") for line in log.read_text().splitlines()]
    assert [json.loads(line)["message"] for line in lines].count("won the Lease") == 2
