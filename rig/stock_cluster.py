"""A cluster before isolcpuset is installed: stock controllers, and a node with the image."""

from __future__ import annotations

from contextlib import ExitStack

from rig.accounts import NAMESPACE
from rig.chart import helm
from rig.cluster import Cluster
from rig.control_plane import GUEST_ADDRESS, GUEST_PORT, SERVICE_ADDRESS, Json
from rig.guest import NODE
from rig.overlay import busybox_image
from rig.process import Child
from rig.qemu import IMAGE_DISKS
from rig.tools import tool


class StockCluster(Cluster):
    """Needs a guest booted with `images` and `daemon=False`."""

    def __enter__(self) -> StockCluster:
        with ExitStack() as stack:
            self._programs = [
                self._start(stack, "kube-scheduler"),
                self._start(
                    stack,
                    "kube-controller-manager",
                    f"--root-ca-file={self.plane.folder}/tls.crt",
                    f"--service-account-private-key-file={self.plane.folder}/sa.key",
                    f"--flex-volume-plugin-dir={self.plane.folder}/volumes",
                    "--node-monitor-grace-period=10m",  # an emulated kubelet can fall behind
                ),
            ]
            self._start_node()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def helm(self, *arguments: object) -> str:
        return helm(*arguments, f"--namespace={NAMESPACE}", kubeconfig=self.plane.kubeconfig)

    def label(self, key: str, value: str | None) -> None:
        self.plane.request("PATCH", f"/api/v1/nodes/{NODE}", {"metadata": {"labels": {key: value}}})

    def own_pods(self, component: str) -> list[Json]:
        selector = f"labelSelector=app.kubernetes.io/component={component}"
        listed = self.plane.request("GET", f"/api/v1/namespaces/{NAMESPACE}/pods?{selector}")
        return list(listed["items"])

    def wait_for_ready(self, component: str, *, other_than: Json | None = None) -> Json:
        old = other_than and other_than["metadata"]["uid"]

        def ready() -> Json | None:
            for pod in self.own_pods(component):
                conditions = {c["type"]: c["status"] for c in pod["status"].get("conditions", ())}
                if conditions.get("Ready") == "True" and pod["metadata"]["uid"] != old:
                    return pod
            return None

        return self.wait(ready, f"the pod {component} to be ready", timeout=600, every=1)

    def _start(self, stack: ExitStack, name: str, *options: str) -> Child:
        common = (
            "--secure-port=0",
            "--leader-elect=false",
            f"--kubeconfig={self.plane.kubeconfig}",
        )
        child = Child(tool(name), *common, *options, log=self.plane.folder / f"{name}.log")
        stack.callback(child.kill)
        return child

    def _start_node(self) -> None:
        self.guest.start_kubelet(self.plane)
        # What kube-proxy would do for the API server's Service.
        service = f"-d {SERVICE_ADDRESS} -p tcp -j DNAT --to {GUEST_ADDRESS}:{GUEST_PORT}"
        self.guest.run(
            f"""
            iptables -t nat -A PREROUTING {service}
            iptables -t nat -A OUTPUT {service}
            iptables -t nat -A POSTROUTING -d {GUEST_ADDRESS} -j MASQUERADE
            for disk in - {IMAGE_DISKS}; do ctr -n k8s.io images import $disk; done
            """,
            stdin=busybox_image(self.guest.suite),
            timeout=900,
        )
        self.wait(self._node_is_ready, "the node to be Ready")

    def _diagnosis(self) -> str:
        logs = self.guest.run(f"tail -n 15 /var/log/pods/{NAMESPACE}_*/*/*.log", check=False)
        return self.plane.kubectl("get", "pods,events", "--all-namespaces") + logs.output
