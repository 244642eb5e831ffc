"""Every state that a namespace's pods pass through, read without any of the binder's code."""

import json
import threading
import time
from collections import Counter
from http.client import HTTPException

from rig.control_plane import ApiError
from tests.kube.sandbox import ALLOCATION


def holdings(pod):
    """(node, kind, name) for each CPU, GPU and VF of a pod."""
    if not (node := pod["spec"].get("nodeName")):
        return []
    held = []
    for group in json.loads(pod["metadata"]["annotations"][ALLOCATION])["groups"]:
        for span in filter(None, group.get("cpus", "").split(",")):
            first, _, last = span.partition("-")
            held += [(node, "cpu", n) for n in range(int(first), int(last or first) + 1)]
        held += [(node, "gpu", gpu["index"]) for gpu in group.get("gpus", [])]
        held += [(node, "vf", nic["vf"]) for nic in group.get("nics", [])]
    return held


class History:
    """`follow` runs in a thread until `done` is set."""

    def __init__(self, sandbox):
        self._plane, self._path = sandbox.plane, sandbox.pods
        self.version = int(self._plane.request("GET", self._path)["metadata"]["resourceVersion"])
        self.pods = {}  # by name; replaced, never changed, so that other threads may read it
        self.given = {}  # to each pod that was ever bound
        self.held_twice = []
        self.done = threading.Event()

    def follow(self):
        while not self.done.is_set():
            try:
                self._watch()
            except (OSError, HTTPException, ApiError):  # the server is restarting
                time.sleep(0.1)

    def _watch(self):
        path = f"{self._path}?watch=1&timeoutSeconds=2&resourceVersion={self.version}"
        for event in self._plane.stream(path):
            item = event["object"]
            if event["type"] == "ERROR":
                if item["code"] == 410:
                    self._step()
                return
            name = item["metadata"]["name"]
            pods = self.pods | {name: item}
            if event["type"] == "DELETED":
                del pods[name]
            self._see(pods, int(item["metadata"]["resourceVersion"]))

    def _step(self):
        """A restarted server cannot replay what it missed, but etcd still has each revision."""
        path = f"{self._path}?resourceVersionMatch=Exact&resourceVersion={self.version + 1}"
        items = self._plane.request("GET", path)["items"]
        self._see({pod["metadata"]["name"]: pod for pod in items}, self.version + 1)

    def _see(self, pods, version):
        for name, pod in pods.items():
            if name not in self.given and "nodeName" in pod["spec"]:
                self.given[name] = holdings(pod)
        holders = Counter(item for name in pods for item in self.given.get(name, ()))
        self.held_twice += [(version, item) for item, count in holders.items() if count > 1]
        self.pods, self.version = pods, version
