"""On the real API server, under NFD's own CRD."""

import asyncio
from contextlib import suppress

import pytest
import yaml

from isolcpuset.kube.client import Client
from isolcpuset.topology.labels import decode, encode
from nfd_hooks.cluster import NodeFeature
from rig.control_plane import ApiError
from rig.process import wait_for
from tests.nfd_hooks.running import add_nic, hook, move_nic_into_a_pod, parse, recompressed
from tests.topology.machines import giant

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
FEATURES = "/apis/nfd.k8s-sigs.io/v1alpha1/namespaces/default/nodefeatures"
OURS = f"{FEATURES}/isolcpuset-featured"
NODE = {"metadata": {"name": "featured"}}


@pytest.fixture
def publish(control_plane, tree):
    def publish(namespace="default", kubeconfig=control_plane.kubeconfig):
        where = ["--node-feature", "featured", "--namespace", namespace]
        return hook("--root", tree.root, *where, "--kubeconfig", kubeconfig)

    control_plane.request("POST", "/api/v1/nodes", NODE)
    yield publish
    control_plane.request("DELETE", "/api/v1/nodes/featured")


@pytest.fixture
def crd(control_plane, shared_data):
    def served():
        with suppress(ApiError):
            return control_plane.request("GET", FEATURES)

    documents = yaml.safe_load_all((shared_data / "crds/nfd-api-crds.yaml").read_text())
    [crd] = [d for d in documents if d and d["spec"]["names"]["kind"] == "NodeFeature"]
    control_plane.request("POST", CRDS, crd)
    wait_for(served, "the CRD to be served", timeout=60)
    yield
    control_plane.kubectl("delete", "crd", crd["metadata"]["name"])


def test_a_missing_crd_is_named(publish):
    result = publish()
    assert result.returncode == 1
    assert "has no NodeFeature CRD" in result.stderr


@pytest.mark.usefixtures("crd")
def test_a_missing_namespace_or_right_is_named(control_plane, publish):
    assert "has no namespace 'absent'" in publish("absent").stderr
    refused = publish(kubeconfig=control_plane.service_account_kubeconfig("no-features"))
    control_plane.request("DELETE", "/api/v1/namespaces/default/serviceaccounts/no-features")
    assert refused.returncode == 1
    assert "get, create and patch on nodefeatures" in refused.stderr


@pytest.mark.usefixtures("crd")
def test_it_holds_exactly_our_labels_and_belongs_to_the_node(control_plane, publish, tree):
    async def publish_twice():
        async with Client(control_plane.kubeconfig) as client:
            sets = recompressed(encode(giant())), encode(giant())
            feature = NodeFeature(None, "default", "featured")
            return [await feature.write(client, each) for each in sets]

    assert asyncio.run(publish_twice()) == [True, False]
    assert decode(control_plane.request("GET", OURS)["spec"]["labels"]) == giant()

    add_nic(tree)
    control_plane.request("PATCH", OURS, {"spec": {"labels": {"stray": "1"}}})
    assert publish().returncode == 0
    feature = control_plane.request("GET", OURS)
    assert feature["spec"]["labels"] == parse(hook("--root", tree.root).stdout)
    assert feature["metadata"]["labels"] == {"nfd.node.kubernetes.io/node-name": "featured"}

    move_nic_into_a_pod(tree)
    assert publish().stderr == ""
    assert control_plane.request("GET", OURS) == feature

    control_plane.request("DELETE", "/api/v1/nodes/featured")
    uid = control_plane.request("POST", "/api/v1/nodes", NODE)["metadata"]["uid"]
    assert publish().returncode == 0
    assert control_plane.request("GET", OURS)["metadata"]["ownerReferences"] == [
        {"apiVersion": "v1", "kind": "Node", "name": "featured", "uid": uid}
    ]
