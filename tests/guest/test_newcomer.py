"""The node's commands without root, and without a daemon. Each answer says what to type next."""

NOBODY = "cd /tmp; setpriv --reuid=nobody --regid=nogroup --clear-groups isolcpuset"


def answer(node, command):
    result = node.run(command, check=False)
    print(command, result.output)
    assert (result.status in (1, 2), "Traceback" in result.stderr) == (True, False)
    return result.stderr.splitlines()[-1]


def test_without_root(host):
    for line in ("daemon", "install", "uninstall", "reset", "tune --apply", "tune --undo"):
        assert "sudo" in answer(host, f"{NOBODY} {line}")
    for line in ("run --cpus 1 -- true", "jitter --seconds 1"):
        assert "sudo" in answer(host, f"{NOBODY} {line}")
    for line in ("status", "topology", "daemon --dry-run", "audit", "report"):
        assert host.run(f"{NOBODY} {line}").output
    assert "cgroups" in host.run(f"{NOBODY} doctor", check=False).stdout


def test_without_a_daemon(host):
    host.kill_daemon()
    try:
        for line in ("status", "run --cpus 1 -- true", "jitter --seconds 1"):
            assert "`sudo isolcpuset install`" in answer(host, f"isolcpuset {line}")
    finally:
        host.start_daemon()
