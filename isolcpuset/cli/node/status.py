"""`isolcpuset status`."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import click

from isolcpuset.command import columns, json_option
from isolcpuset.errors import Error
from isolcpuset.rpc import daemon_pb2 as pb
from isolcpuset.rpc.channel import DaemonError
from isolcpuset.rpc.client import Client


@click.command("status")
@click.option("--watch", is_flag=True, help="Go on, and print again after each change.")
@click.option("--prometheus", is_flag=True, help="Print metrics, as for a textfile collector.")
@json_option
def command(watch: bool, prometheus: bool, as_json: bool) -> None:
    """Show who holds which isolated CPUs.

    Exits with 0 exactly when the daemon is serving, with the jail built. A grant's IDLE CPUs are
    siblings that nobody may use, and its JOINED ones are those that a task is on. `Swept` counts
    the tasks that the daemon has tried to move into the jail, and `Repairs` drift undone.

    \b
    Example:
      isolcpuset status --json
    """
    if prometheus:
        if watch or as_json:
            raise click.UsageError("--prometheus goes with neither --watch nor --json")
        _print_metrics()
        return
    with Client() as daemon:
        for status in daemon.watch() if watch else [daemon.status()]:
            if as_json:
                click.echo(json.dumps(_document(status), indent=None if watch else 2))
            else:
                click.echo("\n".join(_lines(status)))


def _print_metrics() -> None:
    from isolcpuset.rpc.metrics import daemon_metrics, exposition

    try:
        with Client() as daemon:
            status = next(daemon.watch(timeout=10))  # unlike `status`, this scans no tasks
    except DaemonError:
        click.echo(exposition(daemon_metrics(None, up=False)), nl=False)
        raise
    if not status.HasField("sweep"):
        raise Error("a container is told only of its own grant", hint="run this beside the daemon")
    click.echo(exposition(daemon_metrics(status, up=True)), nl=False)


def _document(message: Any) -> dict[str, Any]:
    """Unlike protobuf's own JSON, this keeps empty fields, and 64-bit numbers as numbers."""

    def plain(value: Any) -> Any:
        if isinstance(value, str | int):
            return value
        if isinstance(value, Mapping):
            return dict(value)
        return _document(value) if hasattr(value, "ListFields") else list(map(plain, value))

    return {f.json_name: plain(getattr(message, f.name)) for f in message.DESCRIPTOR.fields}


def _lines(status: pb.StatusReply) -> Iterator[str]:
    """Plain columns: this also serves as a probe, which should not pay for importing rich."""
    facts = {"Isolated": status.isolated, "Jailed": status.jailed}
    if status.HasField("sweep"):  # a container is told less
        sweep = status.sweep
        facts["Free"] = status.free or "none"
        if status.host_reserve:
            facts["Host reserve"] = status.host_reserve
        if status.leaving:
            facts["Leaving"] = status.leaving
        if status.max_realtime:
            facts["Realtime"] = f"up to priority {status.max_realtime}"
        facts["Swept"] = (
            f"{sweep.moved} moved, {sweep.unmovable} unmovable, {sweep.vanished} vanished"
        )
        facts["Repairs"] = str(status.repairs)
        facts["Handover"] = _handover(status)
    for name, value in (facts | {"Mode": status.mode}).items():
        yield f"{click.style(name.ljust(13), bold=True)}{value}"

    yield ""
    rows = [
        (g.holder, g.cpus or "-", g.idle or "-", g.joined or "-", _containers(g) or "-")
        for g in status.grants
    ]
    headings = "HOLDER", "CPUS", "IDLE", "JOINED", "CONTAINERS"
    yield from columns([headings, *rows], gap=3) if rows else ["No grants."]
    for label, colour, notes in (
        ("broken", "red", [fault.detail for fault in status.health.faults]),
        ("intruder", "red", status.intruders),
        ("warning", "yellow", status.warnings),
        ("unused", "yellow", [note for grant in status.grants for note in _unused(grant)]),
        ("not in full", "yellow", status.missing),
    ):
        for note in notes:
            yield f"{click.style(label, fg=colour)}: {note}"


def _containers(grant: pb.Grant) -> str:
    return ", ".join(f"{each.name} ({' '.join(each.groups)})" for each in grant.containers)


def _unused(grant: pb.Grant) -> Iterator[str]:
    for group in grant.groups:
        if group.name in grant.unused:
            who = f"container {group.container} has not" if group.container else "nothing has"
            yield f"{grant.holder}: {who} started on CPUs {group.cpus} of group {group.name}"


def _handover(status: pb.StatusReply) -> str:
    if not status.runtime:
        return "no runtime is connected (only containers need one)"
    return f"through {status.runtime}" + (", without GPUs" if status.handover == "no-cdi" else "")
