"""One test's corner of the real control plane, and the programs that it runs against it."""

import json
import secrets
import sys
from contextlib import ExitStack, contextmanager

from isolcpuset.topology import labels
from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.topology.model import Cpu, Gpu, PciDevice, Topology
from rig.control_plane import ApiError
from rig.process import Child, wait_for

REQUEST = "isolcpuset.io/request"
ALLOCATION = "isolcpuset.io/allocation"
RBAC = "/apis/rbac.authorization.k8s.io/v1"

# Two NUMA nodes, each with 8 CPUs, of which 6 are isolated, and 4 GPUs.
MACHINE = Topology(
    cpus=tuple(Cpu(id=n, core=n, socket=n // 8, numa=n // 8) for n in range(16)),
    isolated=CpuSet.parse("2-7,10-15"),
    pci=tuple(PciDevice(f"0000:1{n}:00.0", "0302", "10de", numa=n // 4) for n in range(8)),
    gpus=tuple(Gpu(n, f"0000:1{n}:00.0", model="V100", uuid=f"GPU-{n}") for n in range(8)),
)


def node_manifest(name, extra_labels=None, **spec):
    return {
        "metadata": {"name": name, "labels": labels.encode(MACHINE) | (extra_labels or {})},
        "spec": spec,
        "status": {
            "allocatable": {"cpu": "4", "memory": "8Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def pod_manifest(name, request=None, annotations=None, **spec):
    asked = {REQUEST: f"groups: [{{name: main, {request}}}]"} if request else {}
    containers = [{"name": "main", "image": "none"}]
    return {
        "metadata": {"name": name, "annotations": asked | (annotations or {})},
        "spec": {"schedulerName": "isolcpuset", "containers": containers, **spec},
    }


@contextmanager
def sandbox_in(plane, folder):
    with ExitStack() as stack:
        yield Sandbox(plane, folder, stack)


class Sandbox:
    def __init__(self, plane, folder, stack):
        self.plane = plane
        self.name = f"test-{secrets.token_hex(4)}"
        self.pods = f"/api/v1/namespaces/{self.name}/pods"
        self._folder = folder
        self._stack = stack
        self._children = []
        plane.create_service_account("default", self.name)
        stack.callback(self.remove, self.pods)

    def create(self, path, body):
        self.plane.request("POST", path, body)
        self._stack.callback(self.remove, f"{path}/{body['metadata']['name']}")

    def remove(self, path):
        try:
            self.plane.request("DELETE", path, {"gracePeriodSeconds": 0})
        except ApiError as error:
            if error.status != 404:
                raise

    def add_node(self, suffix="a", extra_labels=None, **spec):
        name = f"{self.name}-{suffix}"
        extra_labels = {"test": self.name} | (extra_labels or {})
        self.create("/api/v1/nodes", node_manifest(name, extra_labels, **spec))
        return name

    def add_pod(self, name, request=None, annotations=None, **spec):
        spec["nodeSelector"] = {"test": self.name} | spec.get("nodeSelector", {})
        manifest = pod_manifest(name, request, annotations, **spec)
        return self.plane.request("POST", self.pods, manifest)["metadata"]["uid"]

    def patch_pod(self, name, patch):
        self.plane.request("PATCH", f"{self.pods}/{name}", patch)

    def patch_node(self, name, patch):
        self.plane.request("PATCH", f"/api/v1/nodes/{name}", patch)

    def remove_pod(self, name):
        self.remove(f"{self.pods}/{name}")

    def terminate_pod(self, name):
        """With no kubelet to stop it, a bound pod stays Terminating."""
        self.plane.request("DELETE", f"{self.pods}/{name}")

    def finish_pod(self, name):
        self.patch_pod(f"{name}/status", {"status": {"phase": "Succeeded"}})

    def bound(self):
        """The node and the allocation of each bound pod, by name."""
        return {
            pod["metadata"]["name"]: (node, json.loads(pod["metadata"]["annotations"][ALLOCATION]))
            for pod in self.plane.request("GET", self.pods)["items"]
            if (node := pod["spec"].get("nodeName"))
            and ALLOCATION in pod["metadata"].get("annotations", {})
        }

    def events(self, name, reason=None):
        events = self.plane.request("GET", f"/api/v1/namespaces/{self.name}/events")["items"]
        return [
            event
            for event in events
            if event["involvedObject"]["name"] == name and reason in (None, event["reason"])
        ]

    def wait_bound(self, name):
        return self.wait(lambda: self.bound().get(name), f"{name} to be bound")

    def wait_event(self, name, reason, text=""):
        def find():
            return next((e for e in self.events(name, reason) if text in e["message"]), None)

        return self.wait(find, f"a {reason} event on {name} that says {text!r}")

    def wait(self, probe, what):
        def checked():
            for child in self._children:
                child.check()
            return probe()

        return wait_for(checked, what, timeout=120, every=0.05)

    def kubeconfig_with(self, rights):
        """The credentials of an account that has these (verb, resource) rights and no others."""
        kubeconfig = self.plane.service_account_kubeconfig("program", self.name)
        rules = [{"apiGroups": [""], "verbs": [r[0]], "resources": [r[1]]} for r in rights]
        metadata = {"name": self.name}
        self.create(f"{RBAC}/clusterroles", {"metadata": metadata, "rules": rules})
        binding = {
            "metadata": metadata,
            "roleRef": {"kind": "ClusterRole", "name": self.name},
            "subjects": [{"kind": "ServiceAccount", "name": "program", "namespace": self.name}],
        }
        self.create(f"{RBAC}/clusterrolebindings", binding)
        return kubeconfig

    def start(self, module, *args):
        code = f"from {module} import main; main()"
        log = self._folder / f"{module}-{secrets.token_hex(2)}.log"
        child = Child(sys.executable, "-c", code, *args, log=log)
        self._children.append(child)
        self._stack.callback(lambda: print(log.read_text()))
        self._stack.callback(child.kill)
        return child

    def stop(self, child, signal=None):
        """Its exit status, after the signal or of its own accord."""
        self._children.remove(child)
        if signal:
            child.process.send_signal(signal)
        return child.process.wait(120)
