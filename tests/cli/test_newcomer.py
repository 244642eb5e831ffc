"""What a new user gets wrong first. Each answer says what to type next."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("staus", "`isolcpuset status`"),
        ("version", "`isolcpuset --version`"),
        ("simulate --nods x", "--nodes"),
        ("fleet", "--nodes FILE"),
        ("explain pod", "--nodes FILE"),
        ("defrag --for pod", "--nodes FILE"),
        ("binder", "--kubeconfig"),
        ("simulate --nodes report.tar.gz", "`isolcpuset topology --capture FILE`"),
    ],
)
def test_with_no_cluster_or_a_slip(line, advice, tmp_path):
    argv = [sys.executable, "-m", "isolcpuset", *line.split()]
    environment = {"KUBECONFIG": str(tmp_path / "absent")}
    result = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert advice in result.stderr.splitlines()[-1]
