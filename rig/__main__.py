"""`python -m rig`: a guest that lasts across shell commands."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import click

from isolcpuset.command import execute
from isolcpuset.errors import Error
from rig import CHECKOUT
from rig.cache import cache_dir
from rig.cluster import AGENT_UNIT, Cluster
from rig.control_plane import ControlPlane
from rig.debian import PACKAGES, debian_archive
from rig.guest import CURRENT, ISOLCPUS, KINDS, Guest
from rig.image import dependencies_disk
from rig.preflight import check_host
from rig.process import interrupt_on_sigterm, say, wait_for
from rig.shell import Shell
from rig.stock_cluster import StockCluster
from rig.tools import tool


@click.group("python -m rig")
def cli() -> None:
    """Keep a disposable guest, and run scripts in it.

    \b
    Example:
      python -m rig up && python -m rig run 'isolcpuset status' && python -m rig down
    """


@cli.command()
def build() -> None:
    """Build the layers of the cache that every guest needs, and boot nothing."""
    check_host()
    interrupt_on_sigterm()
    with ThreadPoolExecutor() as pool:
        tools = pool.submit(tool, "kubelet")
        list(pool.map(debian_archive, PACKAGES))
        tools.result()
        list(pool.map(dependencies_disk, PACKAGES))
    say(f"The guest's disks are ready, in {cache_dir()}")


@cli.command()
@click.option(
    "--kind", type=click.Choice(list(KINDS)), help=f"By default v2, or {CURRENT} with --cluster."
)
@click.option("--cluster", is_flag=True, help="Add control plane, kubelet, agent and binder.")
@click.option("--daemon/--no-daemon", default=True, help="Start the daemon at boot.")
@click.option("--isolcpus", default=ISOLCPUS, show_default=True, help="Empty for none.")
@click.option("--kernel-arg", "kernel_args", multiple=True, help="May be repeated.")
@click.option("--bare", is_flag=True, help="A stock server with GRUB: no unit, and no isolcpus.")
@click.option(
    "--image",
    type=click.Path(exists=True, dir_okay=False, path_type=Path, resolve_path=True),
    help="A stock cluster, whose node has this image's archive and nothing else of ours.",
)
@click.option("--foreground", is_flag=True, help="Stay until interrupted.")
def up(
    kind: str | None,
    cluster: bool,
    daemon: bool,
    isolcpus: str,
    kernel_args: tuple[str, ...],
    bare: bool,
    image: Path | None,
    foreground: bool,
) -> None:
    """Boot a guest, and leave it running."""
    if bare + cluster + bool(image) > 1:
        raise click.UsageError("give only one of --bare, --cluster and --image")
    check_host()
    if _keeper():
        raise Error("a guest is already up", hint="stop it with `python -m rig down`")
    if not foreground:
        _detach()
        return
    kind = kind or (CURRENT if cluster or image else "v2")
    interrupt_on_sigterm()
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane()) if cluster or image else None
        port = plane.port if plane else None
        guest = stack.enter_context(
            Guest(
                kind,
                isolcpus="" if bare else isolcpus,
                kernel_args=kernel_args,
                daemon=daemon and not image,
                api_port=port,
                bare=bare,
                own_grub=bare,
                images=[image] if image else [],
            )
        )
        if plane:
            say("Starting the kubelet" + ", and importing the image (minutes)" * bool(image))
            stack.enter_context((StockCluster if image else Cluster)(plane, guest))
            kubeconfig, tools = (
                shlex.quote(str(p)) for p in (plane.kubeconfig, tool("helm").parent)
            )
            (guest.folder / "env").write_text(
                f'export KUBECONFIG={kubeconfig} PATH={tools}:"$PATH"'
            )
            say('For kubectl and helm: eval "$(python -m rig env)"')
        say(f"The guest is up; its console is {guest.folder}/console.log")
        stack.callback(_record().unlink, missing_ok=True)
        record = {"pid": os.getpid(), "started": _start_time(os.getpid()), "in": str(guest.folder)}
        draft = _record().with_suffix(".new")
        draft.write_text(json.dumps(record))
        draft.replace(_record())
        while True:
            guest.check_alive()
            time.sleep(2)


@cli.command()
@click.argument("script", default="-")
@click.option("--timeout", default=300.0, show_default=True, help="Seconds.")
def run(script: str, timeout: float) -> None:
    """Run SCRIPT, or standard input, with bash as root in the guest."""
    text = sys.stdin.read() if script == "-" else script
    result = _shell().run(f"exec 2>&1; {text}", timeout=timeout, check=False)  # to keep their order
    click.echo(result.stdout, nl=False)
    sys.exit(result.status)


@cli.command()
@click.option("--restart/--no-restart", default=True, help="Restart the daemon and the agent.")
def sync(restart: bool) -> None:
    """Copy the checkout's code and units into the guest."""
    shell = _shell()
    shell.sync(restart=restart)
    if restart:
        shell.run(f"systemctl try-restart {AGENT_UNIT}", check=False)  # absent without --cluster


@cli.command()
def env() -> None:
    """Print the variables with which kubectl and helm reach the guest's cluster."""
    if not (file := _shell().folder / "env").exists():
        raise Error("the guest has no cluster", hint="boot it with --cluster or --image")
    click.echo(file.read_text())


@cli.command()
def reboot() -> None:
    """Reboot a guest that was booted with --bare, and wait until it is up."""
    if not (shell := _shell()).has_grub:
        raise Error("this guest would not come back", hint="boot one with --bare")
    shell.reboot()


@cli.command()
def down() -> None:
    """Stop the guest and all that came with it."""
    if keeper := _keeper():
        os.kill(keeper[0], signal.SIGTERM)
        wait_for(lambda: _start_time(keeper[0]) is None, "the guest to stop", timeout=30)


def _detach() -> None:
    log = cache_dir() / "up.log"
    with log.open("wb") as output:
        keeper = subprocess.Popen(
            [sys.executable, "-m", "rig", *sys.argv[1:], "--foreground"],
            cwd=CHECKOUT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    interrupt_on_sigterm()
    say("Booting")
    try:
        with log.open(errors="replace") as progress:

            def has_ended() -> bool:
                ended = bool(_keeper()) or keeper.poll() is not None
                click.echo(progress.read(), nl=False, err=True)
                return ended

            wait_for(has_ended, "the guest", timeout=3600)
    except BaseException:
        keeper.terminate()
        raise
    if keeper.returncode is not None:
        raise Error("the guest did not come up")


def _record() -> Path:
    return cache_dir() / "up.json"


def _keeper() -> tuple[int, Path] | None:
    """The process that holds the guest, and the guest's folder. Its start time rules out reuse."""
    try:
        record = json.loads(_record().read_text())
    except FileNotFoundError:
        return None
    alive = _start_time(record["pid"]) == record["started"]
    return (record["pid"], Path(record["in"])) if alive else None


def _start_time(pid: int) -> int | None:
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state == "Z" else int(fields[18])


def _shell() -> Shell:
    if keeper := _keeper():
        return Shell(keeper[1])
    raise Error("no guest is up", hint="boot one with `python -m rig up`")


if __name__ == "__main__":
    execute(cli)
