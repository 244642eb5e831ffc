"""deploy/webhook.yaml on the real API server, with the real kube-scheduler."""

import json
from pathlib import Path

import pytest

from rig.control_plane import ApiError
from rig.process import Child, wait_for
from rig.tools import tool
from tests.kube.sandbox import node_manifest, pod_manifest
from tests.webhook.running import registered, webhook

TYPE, GROUP = "volcano.sh/nodetype", "volcano.sh/resource-group"
DEFAULT = "default-scheduler"


@pytest.fixture
def server(control_plane, tmp_path):
    config = Path(__file__).with_name("volcano-admission.conf")
    with (
        webhook(control_plane.folder, tmp_path / "webhook.log", config) as server,
        registered(control_plane, server.url),
    ):
        yield server


@pytest.fixture
def scheduler(control_plane, tmp_path):
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(control_plane.kubeconfig)},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": DEFAULT}, {"schedulerName": "volcano"}],
    }
    (config := tmp_path / "scheduler.json").write_text(json.dumps(settings))
    argv = tool("kube-scheduler"), "--secure-port=0", "--config", config
    child = Child(*argv, log=tmp_path / "kube-scheduler.log")
    yield child
    child.kill()


def dry_run(plane, namespace, *args, **spec):
    manifest = pod_manifest("pod", *args, **{"schedulerName": DEFAULT} | spec)
    return plane.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", manifest)


def test_volcanos_three_cases_land_on_their_nodes(sandbox, scheduler, server):
    plane = sandbox.plane
    plane.create_service_account("default", "mng-ns-1")

    def nodes(case, first, second, **spec):
        for name, kind, own in (("node1", first, spec), ("node2", second, {})):
            labels = {"case": case} | ({TYPE: kind} if kind else {})
            sandbox.create("/api/v1/nodes", node_manifest(f"{case}-{name}", labels, **own))

    def lands(case, name, annotations=None, namespace=sandbox.name):
        path = f"/api/v1/namespaces/{namespace}/pods"
        own = {"schedulerName": DEFAULT, "nodeSelector": {"case": case}}
        sandbox.create(path, pod_manifest(name, None, annotations, **own))

        def bound():
            scheduler.check()
            spec = plane.request("GET", f"{path}/{name}")["spec"]
            return spec if "nodeName" in spec else None

        spec = wait_for(bound, f"{name} to be bound", timeout=120)
        node = spec["nodeName"].removeprefix(f"{case}-")
        return node, spec["schedulerName"], spec["nodeSelector"].get(TYPE), "affinity" in spec

    nodes("one", "management", None, taints=[{"key": "management-taint", "effect": "NoSchedule"}])
    assert lands("one", "managed", namespace="mng-ns-1") == ("node1", DEFAULT, "management", False)
    assert lands("one", "plain") == ("node2", DEFAULT, None, False)
    nodes("two", "cpu", "gpu")
    assert lands("two", "cpu", {GROUP: "cpu"}) == ("node1", "volcano", "cpu", False)
    assert lands("two", "gpu", {GROUP: "gpu"}) == ("node2", "volcano", "gpu", False)
    nodes("three", "fixed", None)
    master = {f"{GROUP}-job-role": "master"}
    assert lands("three", "master", master) == ("node1", "volcano", None, True)
    assert lands("three", "other")[1:] == (DEFAULT, None, False)


def test_a_request_is_completed_once_or_denied(control_plane, server):
    request = "cpus: 1, gpus: 1, hugepages: {2Mi: 4Mi}"
    pod = dry_run(control_plane, "default", request)
    spec = pod["spec"]
    assert (spec["schedulerName"], pod["status"]["qosClass"]) == ("isolcpuset", "BestEffort")
    assert spec["containers"][0]["resources"]["limits"] == {"hugepages-2Mi": "4Mi"}
    assert dry_run(control_plane, "default", request, **spec)["spec"] == spec
    with pytest.raises(ApiError, match=r"denied.*request: groups\[0\]\.cpu: unknown key"):
        dry_run(control_plane, "default", "cpu: 1")
    # The server has made these hugepages the pod's own limit before the webhook sees it.
    some = {"limits": {"hugepages-2Mi": "2Mi", "memory": "1Gi"}}
    containers = [{"name": "main", "image": "none", "resources": some}]
    whole = {"limits": {"memory": "1Gi"}}
    pod = dry_run(control_plane, "default", request, containers=containers, resources=whole)
    assert pod["spec"]["resources"]["limits"]["hugepages-2Mi"] == "4Mi"


def test_with_no_replica_only_pods_with_a_request_are_refused(control_plane, server):
    server.kill()
    for namespace in ("isolcpuset", "kube-system", "default"):
        control_plane.create_service_account("default", namespace)
        assert dry_run(control_plane, namespace)["spec"]["schedulerName"] == DEFAULT
        with pytest.raises(ApiError, match=r'failed calling webhook "requests\.isolcpuset\.io"'):
            dry_run(control_plane, namespace, "cpus: 1")


def test_only_join_auto_passes_the_baseline_level(sandbox, server):
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    name, plane = f"{sandbox.name}-baseline", sandbox.plane
    plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    plane.create_service_account("default", name)
    pod = dry_run(plane, name, "cpus: 1", {"isolcpuset.io/join": "auto"})
    assert pod["spec"]["schedulerName"] == "isolcpuset"
    with pytest.raises(ApiError, match="hostPath volumes"):
        dry_run(plane, name, "cpus: 1")
