"""The assessor on the real API server, and the extender under the real kube-scheduler."""

import json
import os
import sys
from contextlib import ExitStack
from itertools import product

import numpy as np
import pytest

from benchmarks.extender import fetch
from isolcpuset.extender import assessor, usage
from isolcpuset.placement.plugins.objectives import NAMES
from rig.control_plane import free_ports
from rig.process import Child
from rig.tools import tool
from tests.placement.plugins.test_objectives import naive

pytestmark = pytest.mark.apiserver

CAPACITY, LOADS = (32, 256), [(0, 0), (8, 32), (14, 96)]
ARRIVALS = [(2, 24), (16, 96), (2, 24)]


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start(name, *argv, **environ):
            child = Child(*argv, log=tmp_path / f"{name}.log", env=os.environ | environ)
            stack.callback(lambda: print(child.log.read_text()))
            stack.callback(child.kill)
            return child

        yield start


EXTENDER = sys.executable, "-m", "isolcpuset", "extender"


def start_assessor(sandbox, start):
    options = "--assess", "--kubeconfig", sandbox.kubeconfig_with(usage.RIGHTS + assessor.RIGHTS)
    return start("assessor", *EXTENDER, *options, ANNOTATE_FREQ="1", LOG_LEVEL="DEBUG")


def add_node(sandbox, suffix, case="", ready="True"):
    name = f"{sandbox.name}-{suffix}"
    offers = {"cpu": "32", "memory": "256Gi", "pods": "110", "nvidia.com/gpu": "1"}
    status = {"allocatable": offers, "conditions": [{"type": "Ready", "status": ready}]}
    metadata = {"name": name, "labels": {"test": sandbox.name, "case": case}}
    sandbox.create("/api/v1/nodes", {"metadata": metadata, "status": status})
    return name


def add_pod(sandbox, name, size, extra=None, **spec):
    limits = {"cpu": str(size[0]), "memory": f"{size[1]}Gi"} | (extra or {})
    containers = [{"name": "main", "image": "none", "resources": {"limits": limits}}]
    sandbox.add_pod(name, containers=containers, schedulerName="pigeon", **spec)


def annotations(sandbox, node):
    return sandbox.plane.request("GET", f"/api/v1/nodes/{node}")["metadata"].get("annotations", {})


def test_the_assessor_counts_bound_unfinished_pods_and_writes_only_changes(sandbox, start):
    node, unready = add_node(sandbox, "a"), add_node(sandbox, "b", ready="False")
    extra = {"nvidia.com/gpu": "2", "ephemeral-storage": "1Ki"}
    add_pod(sandbox, "pending", (2, 24), extra, nodeName=node)
    add_pod(sandbox, "ending", (8, 32), nodeName=node)
    add_pod(sandbox, "unbound", (1, 1))
    sandbox.terminate_pod("ending")
    child = start_assessor(sandbox, start)
    requested = {"cpu": 10_000, "memory": 56 << 30, "pods": 2, "gpu": 2, "ephemeral-storage": 1024}
    free = {"cpu": 22_000, "memory": 200 << 30, "pods": 108, "gpu": 0, "ephemeral-storage": 0}
    expected = {f"requested-{k}": str(v) for k, v in requested.items()}
    expected |= {f"free-{k}": str(v) for k, v in free.items()}
    assert sandbox.wait(lambda: child.check() or annotations(sandbox, node), "a round") == expected
    sandbox.wait(lambda: child.log.read_text().count("annotated 0 nodes") >= 2, "idle rounds")
    sandbox.finish_pod("pending")
    sandbox.wait(lambda: annotations(sandbox, node)["requested-cpu"] == "8000", "the change")
    assert annotations(sandbox, unready) == {}


def best(objective, seen, loads):
    """The nodes that may score 10, of those that kube-scheduler finds feasible."""
    pod = np.array(seen[-1])
    feasible = [n for n, load in enumerate(loads) if (load + pod <= CAPACITY).all()]
    used = loads[feasible].T
    capacity = np.array([CAPACITY] * len(feasible), float).T
    fleets = [used + np.outer(pod, here) for here in np.eye(len(feasible))]
    values = np.array([naive(objective, 2, 0, np.array(seen), f, capacity) for f in fleets])
    return {feasible[n] for n in np.flatnonzero(values - values.min() <= np.ptp(values) / 18)}


def test_kube_scheduler_places_pods_as_each_objective_predicts(sandbox, start, tmp_path):
    cases = list(product(NAMES, (True, False)))
    kubeconfig, ports = sandbox.kubeconfig_with(usage.RIGHTS), free_ports(len(cases))
    children, entries, nodes = [start_assessor(sandbox, start)], [], []
    for n, ((objective, cached), port) in enumerate(zip(cases, ports, strict=True)):
        options = ("--kubeconfig", kubeconfig) if cached else ()
        environ = {"POLICY_OBJECTIVE": objective, "HTTP_PORT": str(port)}
        children.append(start(f"extender{n}", *EXTENDER, *options, **environ))
        # One scheduler serves all cases: an extender sees only pods that ask for its resource.
        entries.append(
            {
                "urlPrefix": f"http://127.0.0.1:{port}/scheduler",
                "filterVerb": "predicates/always_true",
                "prioritizeVerb": "priorities/pigeon-holing",
                "weight": 10,
                "nodeCacheCapable": cached,
                "managedResources": [{"name": f"test.io/case{n}", "ignoredByScheduler": True}],
            }
        )
        nodes.append([add_node(sandbox, f"{n}-{k}", str(n)) for k in range(len(LOADS))])
        for node, load in zip(nodes[n][1:], LOADS[1:], strict=True):
            add_pod(sandbox, node, load, nodeName=node)
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(sandbox.plane.kubeconfig)},
        "leaderElection": {"leaderElect": False},
        "profiles": [
            {"schedulerName": "pigeon", "plugins": {"score": {"disabled": [{"name": "*"}]}}}
        ],
        "extenders": entries,
    }
    (tmp_path / "stock").write_text(json.dumps(config))
    argv = tool("kube-scheduler"), "--secure-port=0", "--config", tmp_path / "stock"
    children.append(start("stock", *argv))

    def wait(probe, what):
        return sandbox.wait(lambda: any(c.check() for c in children) or probe(), what)

    def assessed():
        return all(
            annotations(sandbox, node).get("requested-cpu") == str(load[0] * 1000)
            for node, load in zip(np.ravel(nodes), loads.reshape(-1, 2), strict=True)
        )

    def placed():
        found = {name: pod["spec"].get("nodeName") for name, pod in sandbox.all_pods().items()}
        return all(found.values()) and found

    wait(lambda: all(fetch(f"http://127.0.0.1:{port}/readyz") for port in ports), "the extenders")
    assert fetch(f"http://127.0.0.1:{ports[0]}/version").startswith("isolcpuset ")
    loads = np.array([LOADS] * len(cases))
    for step, size in enumerate(ARRIVALS):
        wait(assessed, "the annotations")
        for n in range(len(cases)):
            own = {f"test.io/case{n}": "1"}
            add_pod(sandbox, f"p{n}-{step}", size, own, nodeSelector={"case": str(n)})
        found = wait(placed, "the pods to be bound")
        for n, (objective, cached) in enumerate(cases):
            chosen = nodes[n].index(found[f"p{n}-{step}"])
            assert chosen in best(objective, ARRIVALS[: step + 1], loads[n]), (objective, cached)
            loads[n, chosen] += size
    assert len({str(each) for each in loads}) == len(NAMES), "the objectives should differ"
