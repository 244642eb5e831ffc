"""Each `isolcpuset` command that the README shows is run, and its pod is placed."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.examples.manual import EXAMPLES, README, blocks, commands

# Only these run on the machine that runs the tests. They change nothing on it.
READ_ONLY = {"simulate", "topology", "labels", "pick", "--help", "--version"}


def verb(command):
    """None for the other programs, and for a bare `isolcpuset`."""
    program, *arguments = command.argv
    if program != "isolcpuset" or not arguments:
        return None
    return "--help" if arguments[1:] == ["--help"] else arguments[0]


def shown(verbs, page=README):
    return [command for command in commands(page.read_text()) if verb(command) in verbs]


def isolcpuset(*arguments, folder):
    argv = [sys.executable, "-m", "isolcpuset", *arguments]
    result = subprocess.run(argv, cwd=folder, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_every_command_has_a_place_to_run():
    known = shown(READ_ONLY)
    assert [str(c) for c in commands(README.read_text()) if c not in known] == []


@pytest.mark.parametrize("page", [README, EXAMPLES / "README.md"], ids=["project", "examples"])
def test_the_read_only_commands(page, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    assert shown(READ_ONLY, page)
    for command in shown(READ_ONLY, page):
        printed = isolcpuset(*command.argv[1:], folder=tmp_path)
        assert printed, command
        if command.output:
            (tmp_path / command.output).write_text(printed)


def test_two_of_its_pod_are_placed_each_under_one_switch(tmp_path):
    (text,) = blocks(README.read_text(), "yaml")
    (tmp_path / "pods.yaml").write_text(f"{text}---\n{text.replace('name: trainer', 'name: b')}")
    files = "--nodes", EXAMPLES / "multi-gpu/nodes.yaml", "--pods", "pods.yaml"
    placed = json.loads(isolcpuset("simulate", *files, "--json", folder=tmp_path))["placements"]
    groups = [each["allocation"]["groups"][0] for each in placed]
    assert [(each["align"], len(each["gpus"])) for each in groups] == [("pcie", 2)] * 2
