"""The tests run from the checkout, where a file that the wheel leaves out would not be missed."""

import json
import os
import re
import subprocess
import sys
import zipfile

import pytest

from rig import CHECKOUT
from rig.container import copy_source
from rig.image import setup_cfg
from rig.overlay import PACKAGES
from rig.releases import wheel_of
from tests.examples.manual import PAGES

VERSION = setup_cfg()["metadata"]["version"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy_source(folder := tmp_path_factory.mktemp("source"))
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """It is built from the sdist."""
    return wheel_of(source, tmp_path_factory.mktemp("dist"))


def test_the_wheel_holds_every_file_of_the_packages(source, wheel):
    paths = (path for name in PACKAGES for path in (source / name).rglob("*") if path.is_file())
    with zipfile.ZipFile(wheel) as archive:
        assert {str(path.relative_to(source)) for path in paths} <= set(archive.namelist())


def test_the_chart_and_the_manual_name_this_version():
    named = re.compile(r"(?:isolcpuset(?:-image)?[-:]|ersion: |image\.tag=)(\d+\.\d+\.\d+)")
    for path in (CHECKOUT / "deploy/helm/isolcpuset/Chart.yaml", *PAGES):
        assert set(named.findall(path.read_text())) <= {VERSION}, path


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.full)])
def test_it_works_outside_the_checkout(origin, wheel, tmp_path):
    def run(*argv):
        environment = os.environ | {"PYTHONPATH": ""}
        result = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result

    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = sys.executable, "-m", "pip", "--python", "venv/bin/python"
    run(*pip, "install", "--no-compile", wheel if origin == "wheel" else f"git+{CHECKOUT.as_uri()}")
    program = "venv/bin/isolcpuset"
    assert VERSION in run(program, "--version").stdout
    assert json.loads(run(program, "simulate", "--json").stdout)["summary"]["placed"]
    cpus = json.loads(run(program, "topology", "--json").stdout)["cpus"]
    if not (others := [str(cpu["id"]) for cpu in cpus if cpu["core"] != cpus[0]["core"]]):
        pytest.skip("a machine of one core has none to isolate")
    plan = run(program, "daemon", "--dry-run", "--isolated", ",".join(others))
    assert re.search(r"jailed .*: [1-9]\d* steps", plan.stderr)
