"""Who may do what, and the API as a client sees it."""

import json

import pytest

from rig.actors import Refused

pytestmark = pytest.mark.guest("v2", "v2-6.1", "v1")
JAIL = "0-1,4-5"
SOCKET = "/run/isolcpuset/daemon.sock"


def refusal(actor, expression):
    with pytest.raises(Refused) as caught:
        actor(expression)
    return caught.value.code


def test_a_root_pod_gets_its_own_grant_and_nothing_more(node):
    node.set_grants(a1="2-3", b2="6")
    victim, thief = node.container("a1"), node.container("b2")
    victim("daemon.join()")
    assert thief("os.getuid(), daemon.join().cpus") == [0, [6]]

    assert refusal(thief, "daemon.join(cpus=1)") == "PERMISSION_DENIED"
    assert refusal(thief, "daemon.join(groups=['other'])") == "INVALID_ARGUMENT"
    assert refusal(thief, "daemon.pin(2)") == "PERMISSION_DENIED"
    assert refusal(thief, "os.sched_setaffinity(0, [2])") == "EINVAL"
    for tid in (0, node.pid(victim)):
        for call in (f"join(threads=[{tid}])", f"leave(threads=[{tid}])", f"pin(6, thread={tid})"):
            assert refusal(thief, f"daemon.{call}") == "PERMISSION_DENIED"
    set_grants = "AdminStub(daemon._channel).SetGrants(pb.SetGrantsRequest())"
    assert refusal(thief, set_grants) == "UNIMPLEMENTED"
    assert [grant["holder"] for grant in thief("daemon.status()")["grants"]] == ["default/b2"]
    assert victim("masks()") == ["2-3"]

    neighbour = node.container("a1")
    assert refusal(neighbour, "daemon.join()") == "FAILED_PRECONDITION"
    assert neighbour("masks()") == [JAIL]


def test_a_container_cannot_ask_as_a_host_process(host):
    named = host.container(None, runtime="docker")
    unnamed = host.service(prefix=["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"])
    host.later(f"systemctl kill -s KILL {unnamed.unit}")
    for container in (named, unnamed):
        assert refusal(container, "daemon.join(cpus=1)") == "PERMISSION_DENIED"


@pytest.mark.guest("v2")
def test_a_cgroups_name_cannot_make_a_pod_of_a_user(node):
    node.set_grants(a1="2")
    user = node.service("User=nobody", "Delegate=yes")
    name = "x\r0::/kubepods.slice/kubepods-poda1.slice/c"
    folder = f"Path({f'/sys/fs/cgroup/system.slice/{user.unit}/{name}'!r})"
    user(f"{folder}.mkdir(parents=True), ({folder} / 'cgroup.procs').write_text('0')")
    assert refusal(user, "daemon.join()") == "INVALID_ARGUMENT"  # as for any host process
    assert refusal(user, "daemon.join(cpus=1)") == "PERMISSION_DENIED"


def test_host_processes_need_root_or_the_group_and_draw_on_the_reserve(node):
    node.set_grants()
    root = node.service()
    assert refusal(root, "daemon.join(cpus=1)") == "RESOURCE_EXHAUSTED"

    node.configure("hostReserve: 6-7\nhostGroup: users")
    stranger, member = (
        node.service("User=nobody"),
        node.service("User=nobody", "SupplementaryGroups=users"),
    )
    assert refusal(stranger, "daemon.join(cpus=1)") == "PERMISSION_DENIED"
    assert refusal(stranger, "set_grants([])") == "UNAVAILABLE"
    assert member("daemon.join(cpus=1).cpus") == [6]
    assert refusal(root, "Client().join(cpus=1)") == "RESOURCE_EXHAUSTED"
    assert "reserve" in node.set_grants(a1="7")["a1"]
    assert json.loads(node.run("isolcpuset topology --json").stdout)["isolated"] == "2-3"


def test_calls_can_be_repeated_and_watched(host):
    service, watcher = host.service(), host.service()
    watcher("globals().update(changes=daemon.watch())")
    assert watcher("next(changes).free") == "2-3,6-7"
    assert refusal(service, "daemon.join()") == "INVALID_ARGUMENT"
    assert refusal(service, "daemon.pin(2)") == "FAILED_PRECONDITION"
    assert refusal(service, "daemon.join(cpus=3)") == "RESOURCE_EXHAUSTED"

    service("globals().update(block=daemon.joined(cpus=1, numa=0))")
    first = service("block.__enter__()")
    assert service("daemon.join(cpus=1)") == first
    assert refusal(service, "daemon.join(cpus=2)") == "ALREADY_EXISTS"
    assert watcher("next(s.free for s in changes if s.grants)") == "6-7"
    service("block.__exit__(None, None, None), daemon.leave()")
    assert service("masks()") == [JAIL]
    assert watcher("next(s.free for s in changes if not s.grants)") == "2-3,6-7"


def test_a_join_waits_for_a_grant_that_is_on_its_way(node):
    pod = node.container("a1")
    assert refusal(pod, "daemon.join(wait=0.5)") == "NOT_FOUND"
    pod.send("daemon.join(wait=120).cpus")
    node.set_grants(a1="6")
    assert pod.receive() == [6]


@pytest.mark.guest("v2")
def test_grpcurl_works_through_reflection(node):
    grpcurl = f"grpcurl -plaintext unix://{SOCKET}"
    assert "isolcpuset.v1.Admin" not in node.run(f"{grpcurl} list").stdout
    assert "SERVING" in node.run(f"{grpcurl} grpc.health.v1.Health/Check").stdout
    assert json.loads(node.run(f"{grpcurl} isolcpuset.v1.Daemon/Status").stdout)["jailed"] == JAIL


def test_a_removed_socket_comes_back(node):
    node.run(f"rm {SOCKET}")
    node.wait(lambda: not node.run(f"test -S {SOCKET}", check=False).status, "the socket")
    assert node.status()["jailed"] == JAIL


FLOOD = f"""
import contextlib, socket
def flood():
    while True:
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as link:
            link.connect("{SOCKET}")
def hammer():
    while True:
        with contextlib.suppress(DaemonError):
            daemon.join(groups=["x" * 100_000])
held = [socket.socket(socket.AF_UNIX) for _ in range(500)]
for link in held:
    link.connect("{SOCKET}")
for job in (flood, hammer):
    threading.Thread(target=job, daemon=True).start()
"""


def test_one_callers_flood_does_not_starve_another(node):
    node.set_grants(a1="2", b2="6")
    loud, quiet = node.container("a1"), node.container("b2")
    assert refusal(loud, "daemon.join(groups=['x' * 100_000])") == "RESOURCE_EXHAUSTED"
    quiet("mask()")
    loud(f"exec({FLOOD!r}, globals())")
    assert quiet("daemon.join(wait=60).cpus") == [6]
    files = node.run("ls /proc/$(systemctl show -P MainPID isolcpuset)/fd | wc -l")
    assert int(files.stdout) < 500
