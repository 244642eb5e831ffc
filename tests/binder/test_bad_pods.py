"""Whatever is wrong with one pod or node, the real binder goes on binding the others."""

import itertools
import json
import random
import signal
from contextlib import suppress

import pytest
from msgspec.structs import replace

from benchmarks.hard import EIGHT_NUMA, HARD_REQUEST, affinity, allocation_leaving, spread
from rig.control_plane import ApiError, ControlPlane, free_ports
from tests.binder.test_preemption import hold
from tests.binder.test_probes import samples
from tests.input.samples import TAGGED_REQUESTS
from tests.kube.sandbox import (
    ALL_GPUS,
    ALLOCATION,
    NETWORKED,
    REQUEST,
    gpus,
    pod_manifest,
    sandbox_in,
)

pytestmark = pytest.mark.apiserver

WIDER_REQUEST = f"groups: {[{'cpus': cpus} for cpus in (8, 9, 10, 11, 12, 13, 14, 8)]}"
WIDER_ROOM = 14, 15, 14, 15, 14, 15, 14, 4
WITH_MACS = replace(
    NETWORKED,
    nics=tuple(replace(nic, mac=f"02:00:00:00:00:0{n}") for n, nic in enumerate(NETWORKED.nics)),
)


@pytest.fixture
def own_sandbox(tmp_path):
    """On a control plane of its own, since a pod that cannot be written cannot be removed."""
    with ControlPlane() as plane, suppress(ApiError), sandbox_in(plane, tmp_path) as sandbox:
        yield sandbox


def add_hard_nodes(sandbox, pool, count, *room):
    """Their sums suffice for a request, and it takes a long search to see that it does not fit."""
    rng = random.Random(count)
    for n in range(count):
        node = sandbox.add_node(f"{pool}-{n}", {"pool": pool}, machine=EIGHT_NUMA)
        held = {ALLOCATION: allocation_leaving(rng, *room)}
        sandbox.add_pod(f"on-{pool}-{n}", None, held, nodeName=node)


def add_largest_pod(sandbox, name):
    """It leaves no room under etcd's limit for a write, so not even for being deleted."""

    def stored(size):
        containers = [{"name": "main", "image": "none", "args": ["x" * size]}]
        spec = {"containers": containers, "schedulerName": "isolcpuset"}
        try:
            return sandbox.plane.request("POST", sandbox.pods, pod_manifest(name, **spec))
        except ApiError as error:
            if "too large" not in error.message:
                raise
            return None

    assert any(map(stored, range(1_572_400, 1_570_000, -16)))


def test_with_every_kind_of_bad_pod_present_a_plain_one_is_bound_by_two_leaders(own_sandbox):
    sandbox, (port,) = own_sandbox, free_ports(1)
    ordinary = sandbox.add_node("ordinary", {"pool": "ordinary"})
    add_hard_nodes(sandbox, "hard", 200)
    add_hard_nodes(sandbox, "wider", 6, WIDER_ROOM)
    empty = sandbox.add_node("wider-empty", {"pool": "wider"}, machine=EIGHT_NUMA)
    for name, request in TAGGED_REQUESTS.items():
        sandbox.add_pod(name, None, {REQUEST: request})
        sandbox.add_pod(f"{name}-bound", None, {REQUEST: request}, nodeName="x", schedulerName="y")
    sandbox.add_pod("search", None, {REQUEST: HARD_REQUEST}, nodeSelector={"pool": "hard"})
    sandbox.add_pod("hidden", None, {REQUEST: WIDER_REQUEST}, nodeSelector={"pool": "wider"})
    sandbox.add_pod("spread", **spread(750))
    sandbox.add_pod("terms", **affinity(3000))
    add_largest_pod(sandbox, "largest")

    def bind_plain(name):
        sandbox.add_pod(name, "gpus: 1", nodeSelector={"pool": "ordinary"})
        sandbox.wait_event(name, "Scheduled", ordinary)

    first = sandbox.start_binder(lease_seconds=15)
    bind_plain("before")
    sandbox.wait_event("hidden", "Scheduled", empty)
    sandbox.wait_event("search", "FailedScheduling", "not fully searched")
    sandbox.wait_event("spread", "FailedScheduling", "750 affinity terms and topology spread")
    sandbox.wait_event("terms", "FailedScheduling", "the limit is 100")
    for name in TAGGED_REQUESTS:
        sandbox.wait_event(name, "FailedScheduling", "tag")

    sandbox.stop(first, signal.SIGKILL)
    second = sandbox.start_binder(lease_seconds=15, listen=f"127.0.0.1:{port}")
    bind_plain("after")
    sandbox.wait_event("largest", "FailedScheduling", "set aside after a change of leader")
    counted = samples(port)
    assert counted["isolcpuset_unfenced_pods_total"] == counted["isolcpuset_terms_total"] == 1
    assert counted["isolcpuset_object_errors_total"] == 0
    assert "lost the Lease" not in first.log.read_text() + second.log.read_text()


def add_template(sandbox, name, request, **spec):
    body = {"metadata": {"name": name}, "data": {"app.cfg": "mac={{ main.nic[0].mac }}"}}
    sandbox.create(f"/api/v1/namespaces/{sandbox.name}/configmaps", body)
    volumes = [{"name": "cfg", "configMap": {"name": name}}]
    annotations = {"isolcpuset.io/config-type": "template"}
    sandbox.add_pod(name, f"{request}, nics: [{{rx: 1G}}]", annotations, volumes=volumes, **spec)


def test_a_node_that_cannot_fill_in_a_template_gives_way_to_the_next(sandbox):
    sandbox.add_node("a", machine=NETWORKED)
    second = sandbox.add_node("b", machine=WITH_MACS)
    add_template(sandbox, "p", "cpus: 1")
    sandbox.start_binder()
    assert sandbox.wait_bound("p")[0] == second
    assert "mac=02:00" in sandbox.pod("p")["metadata"]["annotations"]["isolcpuset.io/config"]


def test_a_node_is_tried_again_when_a_nic_with_a_mac_comes_free(sandbox):
    machine = replace(WITH_MACS, nics=(WITH_MACS.nics[0], NETWORKED.nics[1]))
    hold(sandbox, sandbox.add_node(machine=machine), "beside-the-mac", range(4))
    add_template(sandbox, "p", "gpus: 1")
    sandbox.start_binder()
    sandbox.wait_event("p", "FailedScheduling", "give no MAC for ens1")
    sandbox.remove_pod("beside-the-mac")
    assert sandbox.wait_bound("p")[1]["groups"][0]["nics"][0]["name"] == "ens0"


def test_nobody_is_evicted_from_a_node_until_it_can_fill_in_the_template(sandbox):
    node = sandbox.add_node(machine=NETWORKED)
    hold(sandbox, node, "victim", range(8))
    add_template(sandbox, "urgent", "gpus: 1", priorityClassName=sandbox.add_priority(10))
    proxy = sandbox.start_proxy()
    sandbox.start_binder(proxy.kubeconfig)
    sandbox.wait_event("urgent", "FailedScheduling", "give no MAC")
    sandbox.settle()
    assert not proxy.writes("/eviction")
    sandbox.relabel_node(node, WITH_MACS)
    sandbox.wait_event("victim", "Preempted")


def test_a_pod_that_keeps_changing_backs_off_and_gets_what_it_asked_last(sandbox):
    sandbox.add_node()
    proxy, (port,), edits = sandbox.start_proxy(), free_ports(1), itertools.count(1)

    def edit_first(call):
        if "/restless/binding" in call.path and (count := next(edits)) < 4:
            request = f"groups: [{{gpus: {count + 1}}}]"
            sandbox.patch_pod("restless", {"metadata": {"annotations": {REQUEST: request}}})
        return False

    proxy.hold(edit_first)
    sandbox.add_pod("restless", "gpus: 1")
    sandbox.start_binder(proxy.kubeconfig, listen=f"127.0.0.1:{port}")
    assert len(gpus(sandbox.wait_bound("restless")[1])) == 4
    sandbox.wait_event("restless", "FailedScheduling", "keeps changing")
    assert samples(port)["isolcpuset_bind_conflicts_total"] >= 3


@pytest.mark.parametrize("allocation_too", [False, True])
def test_a_holder_that_never_decodes_keeps_its_hardware(sandbox, allocation_too):
    node = sandbox.add_node()
    groups = [{"gpus": [{"index": n} for n in range(4)]}]
    held = "garbled" if allocation_too else json.dumps({"version": 1, "groups": groups})
    sandbox.add_pod("holder", "gpus: 4", {ALLOCATION: held}, nodeName=node, hostNetwork=True)
    sandbox.add_pod("greedy", ALL_GPUS)
    proxy = sandbox.start_proxy()  # a later API, in which a field has another type
    proxy.rewrite = lambda line: line.replace(b'"hostNetwork":true', b'"hostNetwork":"Always"')
    binder = sandbox.start_binder(proxy.kubeconfig)
    sandbox.wait_event("greedy", "FailedScheduling", "unreadable" if allocation_too else "GPU")
    assert f"cannot read {sandbox.name}/holder" in binder.log.read_text()
    sandbox.remove_pod("holder")
    sandbox.wait_bound("greedy")
