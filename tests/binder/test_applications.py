"""Pods whose configuration is in a ConfigMap, through the real API server and binder."""

import libconf
import pytest

from isolcpuset.topology.cpuset import CpuSet
from tests.kube.sandbox import gpus
from tests.translators.nhd_example import DATA_PLANE, EXAMPLE, TRIAD, V, cores_of, server

pytestmark = pytest.mark.apiserver


def add(sandbox, name, text, *pod, **spec):
    path = f"/api/v1/namespaces/{sandbox.name}/configmaps"
    sandbox.create(path, {"metadata": {"name": name}, "data": {"app.cfg": text}})
    sandbox.add_pod(name, *pod, volumes=[{"name": "cfg", "configMap": {"name": name}}], **spec)


def test_nhds_example_and_a_template_are_bound_and_filled_in(sandbox):
    taint = {"key": f"{V}nhd_scheduler", "value": "allow", "effect": "NoSchedule"}
    sandbox.add_node("bare", machine=server(), taints=[taint])
    wired = sandbox.add_node("wired", DATA_PLANE, machine=server(), taints=[taint])
    spec = {"schedulerName": "nhd-scheduler", "tolerations": [taint]}
    template = {"isolcpuset.io/config-type": "template"}
    add(sandbox, "typo", "\n{{ main.cpsu }}", "cpus: 1", template, tolerations=[taint])
    add(sandbox, "plain", "cpu={{ main.cpus }}", "cpus: 1", template, tolerations=[taint])
    add(sandbox, "demod", EXAMPLE, None, TRIAD, **spec)
    sandbox.start_binder(schedulerNames=["isolcpuset", "nhd-scheduler"])

    node, allocation = sandbox.wait_bound("demod")
    written = sandbox.pod("demod")["metadata"]["annotations"]
    data, helper, misc = cores_of(libconf.loads(written[f"{V}nhd_config"]))
    (group,) = allocation["groups"]
    assert node == wired
    assert sorted([*data, helper]) == list(CpuSet.parse(group["cpus"]))
    assert misc == list(CpuSet.parse(allocation["helpers"]["cpus"]))
    assert [int(written[f"{V}nhd_gpu_devices.nvidia{n}"]) for n in (0, 1)] == gpus(allocation)
    assert written["k8s.v1.cni.cncf.io/networks"] == "{name}@{name}".format(**group["nics"][0])

    cpus = sandbox.wait_bound("plain")[1]["groups"][0]["cpus"]
    assert sandbox.pod("plain")["metadata"]["annotations"]["isolcpuset.io/config"] == f"cpu={cpus}"
    sandbox.wait_event("typo", "FailedScheduling", "line 2: unknown placeholder")
    assert "typo" not in sandbox.bound()
