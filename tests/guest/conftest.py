import hashlib
import shlex
import uuid

import pytest

from rig.actors import Actor
from rig.process import wait_for

CONFIG = "/etc/isolcpuset/config.yaml"
STATE = "/run/isolcpuset-private/state.json"


class Node:
    """A guest whose daemon is driven directly, with no kubelet."""

    def __init__(self, guest):
        self.guest, self.run, self.kind = guest, guest.run, guest.kind
        self.cleanups = []
        if self.run("systemctl -q is-active observer", check=False).status:
            observer = Actor(guest, "observer")
            observer.unit = "observer.service"
            guest.observer = observer.start()
        self.observer = guest.observer

    def status(self):
        return self.observer("Client().status()")

    def grants(self):
        return {grant["cpus"]: grant for grant in self.status()["grants"]}

    def wait(self, probe, what):
        return wait_for(probe, what, timeout=90, every=0.3)

    def wait_until_free(self, cpus="2-3,6-7"):
        self.wait(lambda: self.status()["free"] == cpus, f"CPUs {cpus} to be free")

    def read(self, path):
        return self.run(f'printf %s "$(<{path})"').stdout

    def mask(self, pid):
        return self.observer(f"mask({pid})")

    def refuses(self, cpus):
        """Whether the kernel refuses these CPUs to a new process."""
        return "Invalid argument" in self.run(f"taskset -c {cpus} true", check=False).stderr

    def cpuset_of(self, pid):
        root = "/sys/fs/cgroup/cpuset" if self.kind == "v1" else "/sys/fs/cgroup"
        return root + self.read(f"/proc/{pid}/cpuset")

    def later(self, script):
        self.cleanups.append(script)

    def service(self, *properties, prefix=()):
        actor = Actor(self.guest, uuid.uuid4().hex[:8]).start(*properties, prefix=prefix)
        self.later(f"systemctl stop {actor.unit}")
        return actor

    def container(self, pod, *properties, runtime="cri-containerd"):
        """A process in the cgroups that a runtime would make, and in a PID namespace."""
        actor = Actor(self.guest, uuid.uuid4().hex[:8])
        actor.unit = f"{runtime}-{hashlib.sha256(actor.name.encode()).hexdigest()}.scope"
        options = [f"--property={p}" for p in ("Delegate=yes", "TimeoutStopSec=1", *properties)]
        if pod:
            options.append(f"--slice=kubepods-pod{pod}.slice")
            self.later("systemctl stop kubepods.slice")
        start = ["systemd-run", "-qG", "--scope", f"--unit={actor.unit}", *options]
        argv = [*start, "unshare", "--pid", "--fork", "--mount-proc", *actor.command]
        self.run(f"setsid {shlex.join(argv)} &>/dev/null &")
        self.later(f"systemctl kill -s KILL {actor.unit}")
        return actor

    def pid(self, actor):
        return int(self.run(f"pgrep -nf '^/usr/bin/python3 .*/{actor.name}$'").stdout)

    def set_grants(self, **pods):
        """Each pod's UID is its name. Give its CPUs, or its groups' CPUs by name."""
        messages = [
            {
                "uid": uid,
                "namespace": "default",
                "name": uid,
                "groups": [
                    {"name": name, "cpus": cpus}
                    for name, cpus in ({"main": asked} if isinstance(asked, str) else asked).items()
                ],
            }
            for uid, asked in pods.items()
        ]
        return self.observer(f"set_grants({messages})")

    def configure(self, text):
        self.guest.put(CONFIG, text)
        self.later(f"rm {CONFIG}; systemctl restart isolcpuset")
        self.run("systemctl restart isolcpuset")

    def kill_daemon(self):
        """It stays down until `start_daemon`."""
        self.later("systemctl start isolcpuset")
        self.run("systemctl kill -s KILL isolcpuset; systemctl stop isolcpuset")

    def start_daemon(self):
        self.run("systemctl start isolcpuset || { journalctl -o cat -n 20 -u isolcpuset; false; }")

    def forget_the_agent(self):
        """Once it has heard from an agent, the daemon keeps its CPUs for pods."""
        if '"hasAgent":true' in self.read(STATE):
            self.run(f"systemctl stop isolcpuset; rm {STATE}; systemctl start isolcpuset")

    def close(self):
        # reset-failed also forgets restarts, which the unit limits.
        self.run("\n".join(["systemctl reset-failed", *reversed(self.cleanups)]), check=False)
        if any(grant["pod_uid"] for grant in self.status()["grants"]):
            self.set_grants()
        self.wait_until_free()


@pytest.fixture
def node(guest):
    node = Node(guest)
    yield node
    if guest.alive:
        node.close()
        log = guest.run("journalctl -o cat -t isolcpuset --cursor-file=/run/cursor").stdout
        print(log)
        assert "Traceback" not in log


@pytest.fixture
def host(node):
    """The same, where host processes may take any isolated CPU."""
    node.forget_the_agent()
    return node
