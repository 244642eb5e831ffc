"""Patches, as the jsonpatch package applies them."""

import json
import re
from base64 import b64decode
from pathlib import Path

import jsonpatch
import pytest
import yaml

from isolcpuset.errors import InputError
from isolcpuset.placement.model.settings import DEFAULTS, Settings
from isolcpuset.webhook.config import load_groups, parse_groups
from isolcpuset.webhook.groups import ResourceGroup
from isolcpuset.webhook.review import answer
from tests.placement.machines import container

GROUPS = load_groups(Path(__file__).with_name("volcano-admission.conf"))
DOCS = Path(__file__).parents[2] / "docs/reference/webhook.md"
TYPE, GROUP, REQUEST = "volcano.sh/nodetype", "volcano.sh/resource-group", "isolcpuset.io/request"
ASKS = {REQUEST: "groups: [{cpus: 1}]"}
PAGES = {REQUEST: "groups: [{hugepages: {2Mi: 4Mi, 1Gi: 1Gi}}, {hugepages: {2Mi: 6Mi}}]"}
TOLERATION = {"key": "management-taint", "operator": "Exists", "effect": "NoSchedule"}


def pod(annotations=None, **spec):
    return {
        "metadata": {"annotations": annotations},
        "spec": {"containers": [{"name": "a"}]} | spec,
    }


def respond(pod, namespace="default", groups=GROUPS, settings=DEFAULTS, **fields):
    request = {"uid": "u", "operation": "CREATE", "namespace": namespace, "object": pod} | fields
    review = {"apiVersion": "admission.k8s.io/v1", "request": request}
    return answer(json.dumps(review).encode(), groups, settings)["response"]


def mutated(pod, *args):
    """The patched spec, which a second call must leave alone."""
    response = respond(pod, *args)
    assert response["allowed"]
    patched = jsonpatch.apply_patch(pod, b64decode(response.get("patch", "W10=")).decode())
    assert "patch" not in respond(patched, *args)
    return patched["spec"]


def test_an_unexpected_failure_denies_only_a_pod_with_a_request(monkeypatch):
    monkeypatch.setattr(ResourceGroup, "apply", lambda *_: 1 / 0)
    denied, allowed = (respond(pod(asks), "mng-ns-1") for asks in (ASKS, {}))
    assert (denied["allowed"], denied["status"]["code"]) == (False, 500)
    assert (allowed["allowed"], allowed["warnings"]) == (True, [denied["status"]["message"]])
    assert "ZeroDivisionError" in denied["status"]["message"]


def test_other_pods_and_operations_are_left_alone():
    allowed = {"uid": "u", "allowed": True}
    assert respond(pod({GROUP: "management"})) == allowed  # its object replaces the default one
    assert respond(pod(ASKS), operation="UPDATE") == allowed
    assert respond({}, kind={"kind": "Binding"}) == allowed


def test_only_the_first_group_applies_and_it_wins_a_clash():
    own = {"nodeSelector": {TYPE: "x", "a": "b"}, "tolerations": [{"key": "own"}]}
    assert mutated(pod({GROUP: "gpu"}, schedulerName="own", **own), "mng-ns-1") == {
        "containers": [{"name": "a"}],
        "nodeSelector": {TYPE: "management", "a": "b"},
        "tolerations": [{"key": "own"}, TOLERATION],
        "schedulerName": "default-scheduler",
    }


def test_a_toleration_is_not_doubled():
    own = [TOLERATION | {"value": ""}]
    assert mutated(pod(tolerations=own), "mng-ns-1")["tolerations"] == own


@pytest.mark.parametrize("own", [{}, {"podAffinity": {}}])
def test_any_affinity_of_the_pod_stays(own):
    assert mutated(pod({f"{GROUP}-job-role": "master"}, affinity=own))["affinity"] == own


@pytest.mark.parametrize(("value", "hit"), [("a", 1), ("no", 1), ("b: c", 1), ("A", 0)])
def test_every_value_of_a_key_matches_and_scalars_keep_their_text(value, hit):
    groups = parse_groups("""resourceGroups:
      - object: {key: annotation, value: ["k: a", "k: no", "k: 'b: c'"]}
        labels: {v: 1.10, w: yes}\t# after a tab""")
    selector = mutated(pod({"k": value}), "default", groups).get("nodeSelector")
    assert selector == ({"v": "1.10", "w": "yes"} if hit else None)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("affinity: '{\"nodeAffinity\": '", "affinity: Input data was truncated"),
        ("affinity: '{\"nodeAffinity\": 3}'", "affinity.nodeAffinity: expected a mapping"),
        ("affinity: '{\"nodeAfinity\": {}}'", "did you mean nodeAffinity?"),
        ("label: {a: b}", "did you mean labels?"),
        ("labels: {a: b c}", "labels.a: expected a Kubernetes name"),
        ("object: {key: label}", "object.key: expected namespace or annotation"),
        ("object: {key: annotation, value: ['a:b']}", 'value[0]: expected "key: value"'),
        ("tolerations: [{key: a, operator: Exists, value: b}]", "Exists takes no value"),
        ("resourceGroup: again", "appears twice"),
        ("labels: a: b", "mapping values are not allowed"),
    ],
)
def test_a_bad_configuration_is_refused_with_line_and_cause(entry, cause):
    with pytest.raises(InputError, match=rf"^line 4: .*{re.escape(cause)}"):
        parse_groups(f"resourceGroups:\n- resourceGroup: a\n- resourceGroup: b\n  {entry}\n")


def test_a_configuration_of_comments_has_no_groups():
    assert parse_groups("#resourceGroups:\n") == ()


def test_the_documented_pod_is_what_the_webhook_makes():
    short, by_hand = map(yaml.safe_load, re.findall(r"(?s)```yaml\n(.*?)```", DOCS.read_text())[:2])
    assert mutated(short) == by_hand["spec"]


@pytest.mark.parametrize(
    ("annotations", "spec", "namespace", "scheduler"),
    [
        ({}, {"schedulerName": "default-scheduler"}, "default", "isolcpuset"),
        ({}, {"schedulerName": "own"}, "default", "own"),
        ({}, {"nodeName": "n"}, "default", None),
        ({GROUP: "gpu"}, {}, "default", "volcano"),
        ({}, {}, "mng-ns-1", "isolcpuset"),
    ],
)
def test_the_scheduler_name(annotations, spec, namespace, scheduler):
    assert mutated(pod(ASKS | annotations, **spec), namespace).get("schedulerName") == scheduler


def test_join_auto_mounts_nothing():
    spec = mutated(pod(ASKS | {"isolcpuset.io/join": " Auto"}))
    assert "volumes" not in spec
    assert set(spec["containers"][0]) == {"name", "env"}


def test_what_the_author_wrote_stays():
    own = {
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}],
        "volumeMounts": [{"name": "isolcpuset", "mountPath": "/run/isolcpuset/"}],
    }
    volumes = [{"name": "isolcpuset", "emptyDir": {}}]
    sent = pod(ASKS, containers=[{"name": "a"} | own], initContainers=[{}], volumes=volumes)
    spec = mutated(sent)
    assert spec["containers"][0]["volumeMounts"] == own["volumeMounts"]
    assert [v.get("value") for v in spec["containers"][0]["env"]] == ["all", None]
    assert [v["name"] for v in spec["volumes"]] == ["isolcpuset", "isolcpuset-1"]
    assert spec["initContainers"][0]["volumeMounts"][0]["name"] == "isolcpuset-1"
    (warning,) = respond(sent)["warnings"]
    assert "container a sets NVIDIA_VISIBLE_DEVICES" in warning


def test_the_joining_container_gets_the_hugepages_that_the_pod_lacks():
    first = {"name": "a", "resources": {"limits": {"hugepages-2Mi": "2Mi", "hugepages-1Gi": "2Gi"}}}
    second = {"name": "b", "resources": {"limits": {"hugepages-2Mi": "2Mi", "memory": "1Gi"}}}
    spec = mutated(pod(PAGES | {"isolcpuset.io/join-container": "b"}, containers=[first, second]))
    assert [container["resources"] for container in spec["containers"]] == [
        first["resources"],
        {"limits": {"hugepages-2Mi": "8Mi", "memory": "1Gi"}, "requests": {"hugepages-2Mi": "8Mi"}},
    ]


def test_a_pod_that_is_handed_everything_mounts_nothing_and_sees_no_gpu_by_its_variable():
    sent = pod({REQUEST: "groups: [{gpus: 1, container: a}]"})
    spec = mutated(sent)
    assert "volumes" not in spec
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in spec["containers"][0]["env"]
    assert "warnings" not in respond(sent)


@pytest.mark.parametrize(
    ("owner", "expected", "whole"),
    [("a", [None, "10Mi", "4Mi"], "14Mi"), ("b", [None, "6Mi", "4Mi"], "10Mi")],
)
def test_pages_that_are_for_a_named_container_serve_no_other_group(owner, expected, whole):
    def limits(amount):
        return {"resources": {"limits": {"hugepages-2Mi": amount}}}

    groups = [{"hugepages": {"2Mi": "4Mi"}, "container": name} for name in {owner, "b"}]
    asks = {REQUEST: json.dumps({"groups": [*groups, {"hugepages": {"2Mi": "6Mi"}}]})}
    containers = [{"name": "a"}, {"name": "b"} | limits("4Mi")]
    spec = mutated(
        pod(asks, initContainers=[{"name": "i"}], containers=containers, **limits("4Mi"))
    )
    owners = [*spec["initContainers"], *spec["containers"], spec]
    found = [each.get("resources", {}).get("limits", {}).get("hugepages-2Mi") for each in owners]
    assert found == [*expected, whole]


def test_an_init_containers_pages_are_free_again_for_the_default_container():
    groups = "groups: [{hugepages: {2Mi: 4Mi}, container: i}, {hugepages: {2Mi: 6Mi}}]"
    asks = {REQUEST: groups, "kubectl.kubernetes.io/default-container": "b"}
    parts = {"initContainers": [{"name": "i"}], "containers": [{"name": "a"}, {"name": "b"}]}
    spec = mutated(pod(asks, **parts, resources={"limits": {"hugepages-2Mi": "2Mi"}}))
    assert "resources" not in spec["containers"][0]
    owners = spec["initContainers"][0], spec["containers"][1], spec
    assert [each["resources"]["limits"]["hugepages-2Mi"] for each in owners] == [
        "4Mi",
        "6Mi",
        "6Mi",
    ]


@pytest.mark.parametrize(
    ("annotations", "named"),
    [
        ({REQUEST: "groups: [{cpus: 1, container: z}]"}, "no container 'z'; choose from a"),
        ({REQUEST: "groups: [{cpu: 1}]"}, "groups[0].cpu: unknown key; did you mean cpus?"),
        ({REQUEST: ""}, "the request asks for nothing"),
        ({"isolcpuset.io/join": "always"}, "isolcpuset.io/join: expected manual or auto"),
        ({"isolcpuset.io/join": "auto", "isolcpuset.io/join-container": "z"}, "choose from a"),
    ],
)
def test_a_malformed_request_is_denied(annotations, named):
    response = respond(pod(ASKS | annotations))
    assert not response["allowed"]
    assert named in response["status"]["message"]


def test_a_pod_that_names_our_resources_is_routed_and_otherwise_left_alone():
    asks = pod(containers=[container(cpu="2")])
    spec = mutated(asks)
    assert (spec["schedulerName"], spec["containers"]) == ("isolcpuset", asks["spec"]["containers"])
    assert mutated(pod(containers=[container(cpu="2")], schedulerName="v"))["schedulerName"] == "v"
    for limits in ({"gpu": "0"}, {"nvidia.com/gpu": "1"}):
        assert "patch" not in respond(pod(containers=[container(**limits)]))


def test_a_slip_is_a_warning_and_no_denial():
    typo = respond(pod({"isolcpuset.io/requests": "x"}))
    uneven = respond(pod(ASKS, containers=[container(cpu="2")]))
    assert (typo["allowed"], uneven["allowed"]) == (True, True)
    assert "did you mean isolcpuset.io/request?" in typo["warnings"][0]
    assert "asks for 1 CPUs, and the pod's resources for 2" in uneven["warnings"][0]


def test_with_counted_only_the_missing_resources_are_added_where_a_quota_sums_them():
    groups = "{cpus: 1, container: i}, {cpus: 2, gpus: 1, container: s}, {nics: [{}], gpus: 2}"
    asks = pod(
        {REQUEST: f"{{groups: [{groups}], helpers: {{cpus: 4}}}}"},
        initContainers=[container("i"), container("s", sidecar=True)],
        containers=[container(nic="1")],
    )
    settings = Settings(gpu_resource="example.com/gpu", counted_only=True)
    spec = mutated(asks, "default", GROUPS, settings)
    assert [c["resources"]["limits"] for c in (*spec["initContainers"], *spec["containers"])] == [
        {},
        {"isolcpuset.io/cpu": "2", "example.com/gpu": "1"},
        {"isolcpuset.io/cpu": "5", "example.com/gpu": "2", "isolcpuset.io/nic": "1"},
    ]
    assert "warnings" not in respond(asks, "default", GROUPS, settings)
