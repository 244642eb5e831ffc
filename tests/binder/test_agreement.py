"""The real binder and the real kube-scheduler judge the same pods, one scheduler after the other.

A scenario has one waiting pod and cannot see another scenario, so order and scores cannot matter.
"""

import json
import random
import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from isolcpuset.binder.rights import RIGHTS, lease_rights
from isolcpuset.placement.plugins.inter_pod_affinity import (
    AFFINITY,
    ANTI_AFFINITY,
    EXISTING_ANTI_AFFINITY,
)
from isolcpuset.placement.plugins.node_ports import PORTS
from isolcpuset.placement.plugins.pod_topology_spread import SKEW
from isolcpuset.placement.plugins.volumes import CLAIM_IN_USE
from rig.control_plane import ControlPlane
from rig.process import Child, wait_for
from rig.tools import tool
from tests.kube.sandbox import node_manifest, sandbox_in
from tests.placement.scenarios import NAMESPACES, Scenario, random_nodes

pytestmark = pytest.mark.apiserver

SCENARIOS = 240
PROBES = "/api/v1/namespaces/red/pods?labelSelector=probe"
DECIDING = (
    *(PORTS, AFFINITY, ANTI_AFFINITY, EXISTING_ANTI_AFFINITY, SKEW),
    *(CLAIM_IN_USE, "missing required label", "PersistentVolume's node affinity"),
    *("volume zone", "unbound", "not found", "untolerated taint", "Insufficient cpu"),
)


def create(plane, documents):
    def post(document):
        namespace = document["metadata"].get("namespace")
        scope = f"namespaces/{namespace}/" if namespace else ""
        plane.request("POST", f"/api/v1/{scope}{document['kind'].lower()}s", document)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(post, filter(None, documents)))


def populate(plane, rng):
    for name, labels in NAMESPACES.items():
        plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        plane.create_service_account("default", name)
    for name, labels, taints in random_nodes(rng):
        node = node_manifest(name, labels, taints=taints)
        node["status"]["allocatable"]["pods"] = "2000"
        plane.request("POST", "/api/v1/nodes", node)
    scenarios = [Scenario(rng, number) for number in range(SCENARIOS)]
    create(plane, [each for s in scenarios for each in (s.volume, s.claim, *s.running)])
    for meta in (pod["metadata"] for s in scenarios for pod in s.terminating):
        plane.request("DELETE", f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}")
    return scenarios


def verdicts(plane, scenarios, name, argv, log):
    """By probe, None if it was bound, else the reason."""
    for scenario in scenarios:
        scenario.probe["spec"]["schedulerName"] = name
        scenario.probe["metadata"]["labels"]["probe"] = "yes"
    create(plane, [scenario.probe for scenario in scenarios])

    def decided():
        child.check()
        found = {
            pod["metadata"]["name"]: None if pod["spec"].get("nodeName") else condition["message"]
            for pod in plane.request("GET", PROBES)["items"]
            for condition in pod["status"].get("conditions", ())
        }
        return found if len(found) == len(scenarios) else None

    child = Child(*argv, log=log)
    try:
        return wait_for(decided, f"{name} to judge every probe", timeout=120, every=0.5)
    finally:
        child.kill()
        plane.request("DELETE", PROBES, {"gracePeriodSeconds": 0})


def gist(message):
    """Less what follows the causes, and the two causes that isolcpuset words more fully."""
    if message is None:
        return None
    causes = re.split(r"\.(?: |$)", message)[0]
    return "unbound" if "unbound" in causes else re.sub(r"taint(\(s\)| \{.*?\})", "taint", causes)


def test_both_schedulers_bind_the_same_pods_and_give_the_same_reasons(tmp_path):
    # Claims and volumes have finalizers that nothing here removes, so the cluster is not shared.
    with ControlPlane() as plane, sandbox_in(plane, tmp_path) as sandbox:
        scenarios = populate(plane, random.Random(1))
        stock = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 5000, "burst": 5000},
            "leaderElection": {"leaderElect": False},
        }
        lease = {"name": "agreement", "namespace": "default"}
        (tmp_path / "stock").write_text(json.dumps(stock))
        (tmp_path / "ours").write_text(json.dumps({"version": 1, "binder": {"lease": lease}}))
        argv = tool("kube-scheduler"), "--secure-port=0", "--config", tmp_path / "stock"
        theirs = verdicts(plane, scenarios, "default-scheduler", argv, tmp_path / "stock.log")
        kubeconfig = sandbox.kubeconfig_with([*RIGHTS, *lease_rights("default", "agreement")])
        argv = sys.executable, "-c", "from isolcpuset.cli.main import main; main()", "binder"
        argv += "--kubeconfig", kubeconfig, "--config", tmp_path / "ours"
        ours = verdicts(plane, scenarios, "isolcpuset", argv, tmp_path / "ours.log")
    assert {n: (ours[n], why) for n, why in theirs.items() if gist(why) != gist(ours[n])} == {}
    refusals = list(filter(None, theirs.values()))
    decided = Counter(cause for why in refusals for cause in DECIDING if cause in why)
    print(len(refusals), "refused:", decided)
    assert set(decided) == set(DECIDING)
    assert SCENARIOS / 4 < len(refusals) < SCENARIOS * 3 / 4
