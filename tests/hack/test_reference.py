"""The reference is what the code says, and its schemas agree with the readers."""

import json
import os
import re
import shutil
import subprocess
import sys

import jsonschema
import pytest
import yaml

from hack.reference import pages, source
from isolcpuset.api import events
from isolcpuset.api.gang import parse_gang
from isolcpuset.api.request import parse_request
from isolcpuset.daemon.state import config as daemon
from isolcpuset.errors import InputError
from isolcpuset.manifests.config import parse_config
from rig import CHECKOUT
from rig.overlay import PACKAGES

READERS = {
    "request": parse_request,
    "gang": parse_gang,
    "binder": lambda text: parse_config(text, ""),
    "daemon": daemon.parse,
}
METRIC = 'self.evictions = counter("evictions"'
FLAG = '@click.option("--watch"'


def test_it_is_up_to_date():
    assert [path.name for path in pages.outdated()] == [], "run `make reference`"


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("cli/node/status.py", FLAG, f'@click.option("--new")\n{FLAG}', "commands.md"),
        ("binder/metrics.py", METRIC, f'counter("new", "New."); {METRIC}', "metrics.md"),
        (
            "api/annotations.py",
            "\nANNOTATIONS",
            '#: Pod: new.\nN = "isolcpuset.io/new"\nANNOTATIONS',
            "annotations.md",
        ),
        (
            "api/annotations.py",
            "\nANNOTATIONS",
            'N = "isolcpuset.io/new"\nANNOTATIONS',
            "has no meaning",
        ),
        (
            "api/gang.py",
            "    rails: Flag",
            "    new: Flag = False\n    rails: Flag",
            "has no meaning",
        ),
    ],
    ids=["flag", "metric", "annotation", "bare annotation", "bare key"],
)
def test_an_addition_outdates_it(file, old, new, said, tmp_path):
    for name in (*PACKAGES, "hack", "rig", "docs", "deploy"):
        shutil.copytree(CHECKOUT / name, tmp_path / name)
    path = tmp_path / "isolcpuset" / file
    path.write_text(path.read_text().replace(old, new, 1))
    argv, environment = [sys.executable, "-m", "hack.reference"], os.environ | {"PYTHONPATH": ""}
    result = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert said in result.stdout + result.stderr


def test_every_event_and_metric_in_the_source_is_listed():
    """Also one that is sent by a literal, or served only in some state."""
    sent = re.compile(
        r"""(?:\.(?:warn|warning|normal)|\bEvent|_tell_node)\([^,()"]+,\s*"([A-Z]\w+)","""
    )
    texts = [path.read_text() for name in PACKAGES for path in (CHECKOUT / name).rglob("*.py")]
    assert {name for text in texts for name in sent.findall(text)} <= set(
        map(str, vars(events).values())
    )
    listed = (pages.FOLDER / "metrics.md").read_text()
    named = {text for _, text in source.strings() if re.fullmatch(r"isolcpuset_\w+", text)}
    assert named
    assert {name for name in named if f"`{name}" not in listed} == set()


@pytest.mark.parametrize(
    ("name", "text", "is_valid"),
    [
        ("request", "groups: [{cpus: 2, nics: [{rx: 15G, tx: 2.5}], hugepages: {1Gi: 4Gi}}]", True),
        ("request", "{groups: [{gpus: 1, count: 8, align: pcie}], helpers: {cpus: 1}}", True),
        ("request", "groups: [{cpu: 2}]", False),
        ("request", "groups: [{cpus: -1}]", False),
        ("request", "groups: [{cpus: 1, align: socket}]", False),
        ("request", "groups: [{cpus: 1, container: Main}]", False),
        ("gang", "{size: 4, within: example.com/rack, rails: true}", True),
        ("gang", "size: 0", False),
        (
            "binder",
            "{version: 1, networks: off, binder: {listen: ':80', lease: {seconds: 9}}}",
            True,
        ),
        ("binder", "{partitionTables: {a: [[0, 1]]}, networks: {definition: '{nic}'}}", True),
        ("binder", "reservations: [{name: a, size: 8, namespaces: [a]}]", False),
        ("binder", "nicShare: 2", False),
        ("daemon", "{isolated: 4-15, hostReserve: 4, hostGroup: 100, maxRealtime: 50}", True),
        ("daemon", "reconcileSeconds: 0", False),
        ("daemon", "isolate: 4-15", False),
    ],
)
def test_a_schema_agrees_with_its_reader(name, text, is_valid):
    schema = json.loads((pages.FOLDER / f"schemas/{name}.json").read_text())
    jsonschema.Draft7Validator.check_schema(schema)
    assert jsonschema.Draft7Validator(schema).is_valid(yaml.safe_load(text)) == is_valid
    if is_valid:
        READERS[name](text)
    else:
        with pytest.raises(InputError):
            READERS[name](text)
