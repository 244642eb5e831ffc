"""Repairs that keep failing in a real kernel, and mistakes that are only a pod's."""

import json

import pytest

pytestmark = [pytest.mark.guest("v2"), pytest.mark.full]
STATE = "/run/isolcpuset-private/state.json"
DROP_IN = "/run/systemd/system/irqbalance.service.d/11-isolcpuset.conf"


def faults(node):
    return [f"{fault['kind']}: {fault['detail']}" for fault in node.status()["health"]["faults"]]


def test_what_cannot_be_written_is_a_fault_and_other_repairs_go_on(host):
    host.configure("reconcileSeconds: 0.1")
    holder = host.service()
    holder("daemon.join(cpus=1)")
    host.later(f"rmdir {STATE} {DROP_IN}")
    host.run(f"rm {STATE}; mkdir {STATE}; systemctl stop {holder.unit}")
    host.wait(lambda: any(STATE in fault for fault in faults(host)), "a fault of the save")

    host.run(f"until mkdir {DROP_IN}; do rm {DROP_IN}; done")
    host.wait(lambda: any(DROP_IN in fault for fault in faults(host)), "a fault of the drop-in")
    assert [fault.partition(":")[0] for fault in faults(host)] == ["cpuset"] * 2
    jail, mask = "/sys/fs/cgroup/init.scope/cpuset.cpus", "/proc/irq/default_smp_affinity"
    host.run(f"echo 0-7 >{jail}; echo ff >{mask}")
    host.wait(lambda: (host.read(jail), host.read(mask)) == ("0-1,4-5", "33"), "the repairs")

    host.run(f"rmdir {STATE} {DROP_IN}")
    host.wait(lambda: not faults(host), "the faults to clear")
    assert host.status()["free"] == "2-3,6-7"


def test_a_pods_own_mistake_is_told_once_and_does_not_close_the_node(node):
    node.configure("reconcileSeconds: 0.1")
    nested, good = node.container("a1"), node.container("b2")
    assert (nested("mask()"), good("mask()")) == ("0-1,4-5",) * 2
    cgroup = node.cpuset_of(node.pid(nested))
    node.run(f"""
        setsid sleep 1d &>/dev/null &
        mkdir {cgroup}/own; echo $! >{cgroup}/own/cgroup.procs
    """)

    def offer(uid, cpus, container=None, gpu=0):
        group = {"name": "main", "cpus": cpus}
        whole = json.dumps({"version": 1, "groups": [group | {"gpus": [{"index": gpu}]}]})
        moved = container.unit.removesuffix(".scope")[-64:] if container else ""
        names = {"uid": uid, "namespace": "default", "name": uid}
        return names | {"groups": [group], "allocation": whole, "auto_join_container": moved}

    offers = [offer("a1", "2", nested), offer("b2", "3", good, gpu=1), offer("c3", "6")]
    assert node.observer(f"set_grants({offers})") == {"c3": "GPU 0 is held by default/a1"}
    assert good("masks()") == ["3"]

    # A repair of this mask shows that another check has been made.
    mask = "/proc/irq/default_smp_affinity"
    node.run(
        f"for _ in 1 2 3 4; do echo ff >{mask}; until grep -q 33 {mask}; do sleep 0.2; done; done"
    )
    health = node.status()["health"]
    assert (health["faults"], {p["pod_uid"] for p in health["pod_problems"]}) == ([], {"a1"})
    log = node.run("journalctl -o cat _PID=$(systemctl show -P MainPID isolcpuset)").stdout
    assert log.count("default/a1: cannot") == 1
