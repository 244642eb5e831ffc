"""This daemon and agent after, before and beside those of the first release."""

import io
import json
import shutil
import tarfile
from contextlib import contextmanager

import pytest

from isolcpuset.errors import Error
from rig.cluster import AGENT_KUBECONFIG, AGENT_UNIT, pod_manifest
from rig.container import copy_source
from rig.debian import BOOKWORM
from rig.guest import NODE
from rig.image import compile_for_guest
from rig.overlay import PACKAGES
from rig.releases import FIRST, source_of, wheel_of

pytestmark = pytest.mark.guest("v2")
FOLDER = "/var/lib/release"
AGENT = f"--node {NODE} --kubeconfig {AGENT_KUBECONFIG}"


@pytest.fixture(scope="session")
def release_source():
    try:
        return source_of(FIRST)
    except Error as error:
        pytest.skip(error.hint)


@pytest.fixture(scope="session")
def release_archive(release_source, tmp_path_factory):
    folder, archive = tmp_path_factory.mktemp("release"), io.BytesIO()
    for name in PACKAGES:
        shutil.copytree(release_source / name, folder / name)
    compile_for_guest(BOOKWORM, folder, "checked-hash")
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.add(folder, ".")
    return archive.getvalue()


@pytest.fixture
def released(guest, release_archive):
    """Runs the release's program in place of a unit's, for the length of a block."""
    if guest.run(f"test -d {FOLDER}", check=False).status:
        guest.run(f"mkdir {FOLDER}; tar -xzC {FOLDER}", stdin=release_archive)

    @contextmanager
    def run(command, *properties):
        options = " ".join(f"-p {each}" for each in (f"WorkingDirectory={FOLDER}", *properties))
        guest.run(f"systemd-run -qG --unit=released {options} python3 {command}")
        try:
            yield
        finally:
            guest.run("systemctl kill -s KILL released; systemctl stop released", check=False)

    return run


def test_the_releases_state_is_taken_over_and_can_be_handed_back(node, released):
    def holders():
        status = node.status()
        assert (status["warnings"], node.refuses("2-3,6-7")) == ([], True)
        assert (pod("masks()"), service("masks()")) == (["2"], ["6"])
        return {g["joined"]: (g["pod_uid"], g["groups"][0]["name"]) for g in status["grants"]}

    pod, service = node.container("a1"), node.service()
    node.kill_daemon()
    node.run("isolcpuset reset")
    with released("-m isolcpuset daemon", "Type=notify"):
        service("daemon.join(cpus=1, numa=1, wake_latency_us=10)")
        node.set_grants(a1={"rx": "2"})
        pod("daemon.join()")
        expected = holders()
        assert expected == {"2": ("a1", "rx"), "6": ("", "main")}
        assert "allocation" not in node.run("cat /run/isolcpuset-private/state.json").stdout

    node.start_daemon()
    assert holders() == expected
    group = {"name": "rx", "cpus": "2"}
    whole = json.dumps({"version": 1, "groups": [group | {"gpus": [{"index": 0}]}]})
    offer = {"uid": "a1", "groups": [group], "allocation": whole, "containers": [{"name": "c"}]}
    assert node.observer(f"set_grants([{offer}])") == {}

    node.kill_daemon()
    with released("-m isolcpuset daemon", "Type=notify"):
        assert holders() == expected
    node.start_daemon()


@pytest.mark.full
def test_agent_and_daemon_are_upgraded_apart(cluster, released):
    def run_pod(name):
        """Returns its allocation, as the daemon has it once the pod's container has been moved."""
        pod = pod_manifest(name, request="groups: [{name: main, cpus: 1}]")
        pod["metadata"]["annotations"]["isolcpuset.io/join"] = "auto"
        uid = cluster.create(pod)["metadata"]["uid"]
        cpus = cluster.wait_for_allocation(name)["groups"][0]["cpus"]
        cluster.wait_for_phase(name, "Running")

        def joined():
            return [
                g for g in cluster.status()["grants"] if (g["podUid"], g["joined"]) == (uid, cpus)
            ]

        return cluster.wait(joined, f"{name} to be moved")[0]["allocation"]

    guest = cluster.guest
    guest.run(f"systemctl stop {AGENT_UNIT}")
    try:
        with released(f"-c 'from agent.main import main; main()' {AGENT}"):
            assert run_pod("first") == ""
    finally:
        guest.run(
            f"systemd-run -q --unit={AGENT_UNIT} -p Restart=on-failure isolcpuset-agent {AGENT}"
        )
    cluster.wait(lambda: cluster.status()["grants"][0]["allocation"], "the whole allocation")

    guest.run("systemctl stop isolcpuset")
    try:
        with released("-m isolcpuset daemon", "Type=notify"):
            assert run_pod("second") == ""
            assert "too old to refuse a GPU" in guest.journal(AGENT_UNIT)
            assert all(grant["joined"] for grant in cluster.status()["grants"])
    finally:
        guest.run("systemctl start isolcpuset")


@pytest.mark.full
@pytest.mark.guest("v2", kernel_args=("rig.not_shared",))
def test_a_pod_of_the_first_release_keeps_its_cpus_through_install(
    cluster, release_source, tmp_path
):
    def install(source):
        """As the manual says, with the agent from the same wheel. Returns the unit and its pid."""
        wheel = wheel_of(source, tmp_path / f"{source.name}-dist")
        guest.put(f"/root/{wheel.name}", wheel.read_bytes())
        guest.run(
            f"""
            {venv}/bin/pip install --no-index --no-compile /root/{wheel.name}
            cd /; {venv}/bin/isolcpuset install
            systemctl stop {AGENT_UNIT}; systemctl reset-failed
            systemd-run -q --unit={AGENT_UNIT} {venv}/bin/isolcpuset-agent {AGENT}
            """,
            timeout=900,
        )
        unit = guest.run("cat /etc/systemd/system/isolcpuset.service").stdout
        assert f'"{venv}/bin/python3"' in unit
        return unit, guest.run("systemctl show -P MainPID isolcpuset").stdout

    def grant():
        return next((each for each in cluster.status()["grants"] if each["joined"]), None)

    guest, venv = cluster.guest, "/opt/isolcpuset"
    guest.run(f"systemctl stop {AGENT_UNIT} isolcpuset; isolcpuset reset")
    guest.run(f"systemd-run -q --unit={AGENT_UNIT} sleep infinity")
    guest.run(f"python3 -m venv --system-site-packages {venv}", timeout=900)
    old = install(shutil.copytree(release_source, tmp_path / "old"))
    watch = "while sleep 0.2; do grep Cpus_allowed_list /proc/self/status; done"
    command = ["isolcpuset", "run", "--", "sh", "-c", watch]
    cluster.create(pod_manifest("radio", command, request="groups: [{cpus: 2, smt: true}]"))
    cpus = cluster.wait_for_allocation("radio")["groups"][0]["cpus"]
    lines = len(cluster.wait_for_log("radio", "Cpus_allowed_list").splitlines())
    assert (grant()["joined"], grant()["allocation"]) == (
        cpus,
        "",
    )  # which only a newer agent sends

    copy_source(tmp_path / "new")
    new = install(tmp_path / "new")
    assert not set(old) & set(new)
    cluster.wait(lambda: grant()["allocation"], "the new daemon to have the whole allocation")
    assert grant()["joined"] == cpus
    seen = cluster.logs("radio").splitlines()
    assert len(seen) > lines
    assert {line.split()[-1] for line in seen} == {cpus}
    assert "Invalid argument" in guest.run(f"taskset -c {cpus} true", check=False).stderr
    guest.run("isolcpuset audit")
