"""Each tutorial, as one shell session in the checkout."""

import os
import re
import subprocess
from typing import NamedTuple

import pytest

from rig import CHECKOUT
from tests.examples.manual import blocks

MARK = "@@ status"


class Step(NamedTuple):
    command: str
    shown: list[str]  # lines that it prints, where `...` stands for anything


def steps_of(text):
    steps = []
    for block in blocks(text, "sh", "console"):
        for line in block.replace("\\\n", " ").splitlines():
            if line.startswith("$ ") or not block.startswith("$ "):
                steps.append(Step(line.removeprefix("$ "), []))
            else:
                steps[-1].shown.append(line)
    return steps


def follow(text):
    """The first step that does not do as the text says, with what it printed."""
    steps = steps_of(text)
    script = "".join(
        f"{step.command}\nstatus=$?; echo {MARK} $status\n"
        f"test $status = {int(step.command.endswith('# fails'))} || exit\n"
        for step in steps
    )
    environment = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    output = subprocess.run(
        ["bash", "-c", f"exec 2>&1 </dev/null\n{script}"],
        cwd=CHECKOUT,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
        timeout=3600,
    ).stdout
    print(output)
    results = re.findall(rf"(?s)(.*?){MARK} (\d+)\n", output)
    for step, (printed, status) in zip(steps, results, strict=True):
        patterns = (".*".join(map(re.escape, line.split("..."))) for line in step.shown)
        is_shown = all(re.search(f"(?m)^{pattern} *$", printed) for pattern in patterns)
        if not is_shown or int(status) != step.command.endswith("# fails"):
            return step.command, printed
    return None


@pytest.mark.full
@pytest.mark.parametrize("name", sorted(p.name for p in (CHECKOUT / "docs/tutorials").iterdir()))
def test_a_tutorial_does_as_it_says(name, own_guest):
    assert follow((CHECKOUT / "docs/tutorials" / name).read_text()) is None


@pytest.mark.parametrize(
    ("block", "fault"),
    [
        ("$ a=1\n$ echo $a 2 3\n1 ... 3\n$ false    # fails", None),
        ("$ echo 1\n2", ("echo 1", "1\n")),
        ("$ false\n$ true", ("false", "")),
        ("$ true    # fails", ("true    # fails", "")),
    ],
)
def test_a_step_that_goes_wrong_is_noticed(block, fault):
    assert follow(f"```console\n{block}\n```") == fault
