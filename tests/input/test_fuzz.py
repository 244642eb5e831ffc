import json

import pytest

from isolcpuset.errors import InputError
from tests.input import fuzz
from tests.input.capped import capped
from tests.input.parsers import parsers


@pytest.mark.parametrize(
    ("count", "seed"), [(200, 0), pytest.param(2500, 1, marks=pytest.mark.full)]
)
def test_no_mutant_gives_a_traceback_or_a_hang(tmp_path, count, seed):
    done = capped("tests.input.fuzz", count, seed, mebibytes=1024, seconds=60 + count // 10)
    assert done.returncode == 0, done.stderr
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    assert [report["parser"] for report in reports] == list(parsers(tmp_path))
    assert [report for report in reports if report["failures"]] == []
    assert [report for report in reports if "read" not in report] == []  # mutants get deep


def test_the_fuzzer_tells_a_refusal_from_a_bug_and_a_hang(monkeypatch):
    def refuse(text):
        raise InputError(text)

    def spin(_):
        while True:
            pass

    monkeypatch.setattr(fuzz, "SLOW", 0.01)
    assert fuzz.outcome(refuse, "x") == "refused"
    assert fuzz.outcome(int, "x").startswith("ValueError")
    assert fuzz.outcome(spin, "x").startswith("Hang")
