"""What the real binder writes on pods, and how little of it when many cannot be placed."""

import json
import math
import time

from tests.kube.sandbox import ALL_GPUS, NETWORKED, gpus

CROWD = 300
ROUNDS = 40


def scheduled(pod):
    conditions = pod["status"].get("conditions", [])
    return next((each for each in conditions if each["type"] == "PodScheduled"), {})


def test_the_condition_gives_the_reason_and_spares_other_conditions(sandbox):
    sandbox.add_node()
    sandbox.add_pod("holder", ALL_GPUS)
    sandbox.add_pod("waits", "gpus: 1")
    foreign = {"type": "example.com/quota", "status": "True"}
    sandbox.patch_pod("waits/status", {"status": {"conditions": [foreign]}})
    sandbox.start_binder()
    sandbox.wait(lambda: scheduled(sandbox.pod("waits")).get("reason") == "Unschedulable", "it")
    pod = sandbox.pod("waits")
    assert scheduled(pod)["status"] == "False"
    assert "GPU" in scheduled(pod)["message"]
    assert foreign["type"] in [each["type"] for each in pod["status"]["conditions"]]
    sandbox.remove_pod("holder")
    sandbox.wait_bound("waits")
    assert scheduled(sandbox.pod("waits"))["status"] == "True"


def test_a_crowd_neither_blocks_a_pod_nor_floods_the_server(sandbox):
    sandbox.add_node()
    high = sandbox.add_priority(10)
    for n in range(CROWD):
        # More than a NUMA node has. Whether CPUs or GPUs are named as short varies with the churn.
        sandbox.add_pod(f"crowd-{n}", f"gpus: 5, cpus: {1 + n % 12}", priorityClassName=high)
    proxy, start = sandbox.start_proxy(), time.monotonic()
    sandbox.start_binder(proxy.kubeconfig, lease_seconds=60)
    for n in range(ROUNDS):
        sandbox.add_pod(f"churn-{n}", ALL_GPUS if n % 2 else "cpus: 12, align: none")
        sandbox.wait(lambda n=n: sandbox.pod(f"churn-{n}")["spec"].get("nodeName"), "a Binding")
        sandbox.remove_pod(f"churn-{n}")

    def all_told():
        return all(
            scheduled(p).get("reason") == "Unschedulable" for p in sandbox.all_pods().values()
        )

    sandbox.wait(all_told, "the whole crowd to be told")
    # An answer to each pod in each round would be CROWD * ROUNDS of each. A pod may have five,
    # and then one for each doubling of the time that this has taken.
    seconds = time.monotonic() - start
    most = CROWD * (5 + math.log2(1 + seconds))
    assert CROWD <= len(proxy.writes("/status")) <= min(most, 200 + 50 * seconds)
    # A reason that comes back is one event: a POST that conflicts, and then a PATCH.
    events = [call for call in proxy.writes("/events") if call.method == "POST"]
    assert len(events) - ROUNDS <= min(most, 200 + 20 * seconds)
    assert not proxy.writes("/eviction")


def test_the_binding_carries_the_devices(sandbox):
    networks = "k8s.v1.cni.cncf.io/networks"
    sandbox.add_node("a", {"isolcpuset.io/gpu-partitions": "two-quads"}, machine=NETWORKED)
    sandbox.add_pod("p", "gpus: 2, nics: [{rx: 1G}]", {networks: "own"})
    sandbox.start_binder()
    _, allocation = sandbox.wait_bound("p")
    annotations = sandbox.pod("p")["metadata"]["annotations"]
    assert annotations["isolcpuset.io/gpus"] == ",".join(f"GPU-{n}" for n in gpus(allocation))
    minors = json.loads(annotations["alibabacloud.com/device-allocation"])
    assert minors == {"gpus": {"minor": gpus(allocation)}}
    own, added = json.loads(annotations[networks])
    assert own["name"] == "own"
    assert allocation["groups"][0]["nics"][0]["vf"] in json.dumps(added)
