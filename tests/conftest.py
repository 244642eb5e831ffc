import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol
from hypothesis import HealthCheck, settings

from rig.control_plane import ControlPlane
from rig.guest import BOOT_ATTEMPTS, CURRENT, KINDS, GuestCrashed
from rig.pool import GuestPool
from rig.preflight import guests_that_fit
from rig.process import interrupt_on_sigterm
from rig.stock_cluster import StockCluster
from tests.kube.sandbox import sandbox_in

CPUS_A_GUEST = 2
ADDRESS = re.compile(r" at 0x\w+")  # of a function, which differs between workers
POOL = pytest.StashKey[GuestPool]()
FAILURES = pytest.StashKey[list[BaseException]]()

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Third-party captures, which their licences keep out of this repository."""
    path = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("the third-party captures (../shared/data) are absent")
    return path


@pytest.fixture(scope="session")
def control_plane():
    """One etcd and kube-apiserver for each worker. Tests remove what they create."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def sandbox(control_plane, tmp_path):
    with sandbox_in(control_plane, tmp_path) as sandbox:
        yield sandbox


@pytest.fixture
def guest(request, kind):
    """A booted guest, shared with other tests: leave it as you found it.

    `@pytest.mark.guest("v2", "v1", daemon=False)` names the kinds, and options of `Guest`.
    """
    return request.config.stash[POOL].guest(kind, **guest_options(request.node))


@pytest.fixture
def cluster(request, kind):
    """The same guest as a node of the whole chain. Pods are deleted after each test."""
    cluster = request.config.stash[POOL].cluster(kind, **guest_options(request.node))
    yield cluster
    if not crashed(request.node):
        cluster.delete(*cluster.pod_names())


@pytest.fixture
def stock_cluster(request, guest):
    """The guest as a node that has our image and nothing else of ours. It is not used again."""
    pool = request.config.stash[POOL]
    try:
        with StockCluster(pool.plane, guest) as cluster:
            yield cluster
    finally:
        pool.close()


@pytest.fixture
def own_guest(request, kind):
    """For a test that boots its guest through `python -m rig up`. No other runs meanwhile."""
    request.config.stash[POOL].close()
    assert rig("run", "true").returncode, "stop your guest with `python -m rig down` first"
    yield
    rig("down")


def rig(*arguments):
    return subprocess.run([sys.executable, "-m", "rig", *arguments], capture_output=True)


def uses_guest(test):
    return not {"guest", "cluster", "own_guest"}.isdisjoint(test.fixturenames)


def guest_options(item):
    marker = item.get_closest_marker("guest")
    return marker.kwargs if marker else {}


def crashed(item):
    return any(isinstance(error, GuestCrashed) for error in item.stash[FAILURES])


def pytest_configure(config):
    interrupt_on_sigterm()
    config.stash[POOL] = GuestPool()
    config.add_cleanup(config.stash[POOL].close)


def pytest_generate_tests(metafunc):
    if not uses_guest(metafunc):
        return
    if not any(mark.args[0] == "kind" for mark in metafunc.definition.iter_markers("parametrize")):
        marker = metafunc.definition.get_closest_marker("guest")
        kinds = marker.args if marker and marker.args else ["v2"]
        everywhere = metafunc.definition.get_closest_marker("essential")
        long = [[] if kind in ("v2", CURRENT) or everywhere else pytest.mark.full for kind in kinds]
        metafunc.parametrize(
            "kind", [pytest.param(k, marks=m) for k, m in zip(kinds, long, strict=True)]
        )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark tests by their fixtures, order them, and group those that share a worker."""
    at_once = max(1, min(guests_that_fit(), (os.cpu_count() or 1) // CPUS_A_GUEST))
    for item in items:
        if "control_plane" in item.fixturenames:
            item.add_marker("apiserver")
        if uses_guest(item) and not item.get_closest_marker("guest"):
            item.add_marker("guest")
    items.sort(key=position)
    machines = list(dict.fromkeys(machine(item) for item in items if uses_guest(item)))
    for item in items:
        if uses_guest(item):
            group = f"guest{machines.index(machine(item)) % at_once}"
        else:
            group = item.nodeid.partition("::")[0]  # for the file's fixtures
        item.add_marker(pytest.mark.xdist_group(group))


def machine(item):
    """Equal for the tests that can share a boot."""
    kind = list(KINDS).index(item.callspec.params["kind"])
    return kind, "".join(
        ADDRESS.sub("", repr(each)) for each in sorted(guest_options(item).items())
    )


def position(item):
    """The slowest first, so that workers end together. Each machine boots once."""
    if not uses_guest(item):
        return (1, not item.get_closest_marker("full"), not item.get_closest_marker("apiserver"))
    return (0, machine(item), "cluster" in item.fixturenames)


def pytest_runtest_makereport(item, call):
    if call.excinfo:
        item.stash.setdefault(FAILURES, []).append(call.excinfo.value)


def pytest_runtest_protocol(item, nextitem):
    """Run a test again on a new guest, but only if a crash was all that went wrong."""
    if not item.get_closest_marker("guest"):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for _ in range(BOOT_ATTEMPTS):
        failures = item.stash[FAILURES] = []
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        if not crashed(item):
            break
        item.config.stash[POOL].close()
        if not all(isinstance(error, GuestCrashed) for error in failures):
            break
        warning = pytest.PytestWarning(f"{item.nodeid}: {failures[0]}")
        item.config.issue_config_time_warning(warning, stacklevel=1)
    if not (nextitem and nextitem.get_closest_marker("guest")):
        item.config.stash[POOL].close()
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True
