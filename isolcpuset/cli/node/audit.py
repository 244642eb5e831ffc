"""`isolcpuset audit`."""

import re
from collections import Counter

import click

from isolcpuset.checks.audit import Finding, audit
from isolcpuset.cli.node import audit_watch
from isolcpuset.command import json_option, print_json, printable
from isolcpuset.daemon.state.pools import in_force
from isolcpuset.topology.cpuset import CpuSet

_COLOURS = {"movable": "red", "pending": "yellow", "unmovable": "dim", "allowed": "green"}
_NAMED = 3  # holders in a row


@click.command("audit")
@click.option(
    "--isolated", metavar="LIST", help="The CPUs to audit.  [default: the daemon's, or isolcpus=]"
)
@click.option(
    "--allow",
    multiple=True,
    metavar="PATTERN",
    help="A task name or cgroup that belongs there, for workloads pinned by other means.",
)
@click.option(
    "--watch", is_flag=True, help="Go on, and count what disturbs each granted group instead."
)
@click.option(
    "--interval",
    type=click.IntRange(1, 86400),
    metavar="SECONDS",
    help="With --watch: between two reports.  [default: 2]",
)
@click.option("--count", type=click.IntRange(1), metavar="N", help="With --watch: stop after N.")
@json_option
def command(
    isolated: str | None,
    allow: tuple[str, ...],
    watch: bool,
    interval: int | None,
    count: int | None,
    as_json: bool,
) -> None:
    """Name everything else that can run or fire on an isolated CPU.

    It only reads, and needs no daemon. Exits with 1 if something there could be moved away.

    \b
    Examples:
      isolcpuset audit --isolated 4-15 --allow '/system.slice/vpp.service'
      isolcpuset audit --watch
    """
    if not watch and (interval or count):
        raise click.UsageError("--interval and --count go with --watch")
    if watch and allow:
        raise click.UsageError("--allow does not go with --watch")
    pools = in_force(isolated)
    if watch:
        audit_watch.watch(pools.isolated & pools.online, interval or 2, count, as_json=as_json)
        return
    findings = audit(pools.isolated & pools.online, pools.jailed & pools.online, allow)
    counts = Counter(finding.verdict for finding in findings)
    if as_json:
        report = {
            "isolated": pools.isolated,
            "clean": not counts["movable"],
            "findings": [
                {key: value for key, value in vars(finding).items() if value is not None}
                for finding in findings
            ],
        }
        print_json(report)
    else:
        _draw(findings)
        click.echo(
            f"CPUs {pools.isolated}: {counts['movable']} movable intruders,"
            f" {counts['pending']} pending, {counts['unmovable']} unmovable."
        )
    raise SystemExit(1 if counts["movable"] else 0)


def _draw(findings: list[Finding]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # A row for each thing to act on; the hundreds of per-CPU threads share a few.
    rows: dict[tuple[object, ...], list[Finding]] = {}
    for f in sorted(findings, key=lambda f: list(_COLOURS).index(f.verdict)):
        rows.setdefault((f.verdict, f.kind, f.remedy, f.cgroup), []).append(f)
    table = Table("Verdict", "Kind", "What", "CPUs", "Remedy", box=box.SIMPLE_HEAD, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for alike in rows.values():
        first = alike[0]
        table.add_row(
            Text(first.verdict, _COLOURS[first.verdict]),
            first.kind,
            Text(_describe(alike)),
            str(CpuSet.union(finding.cpus for finding in alike)),
            Text(first.remedy),
        )
    if rows:
        Console().print(table)


def _describe(alike: list[Finding]) -> str:
    first = alike[0]
    if len(alike) == 1:
        text = first.name if first.id is None else f"{first.name} [{first.id}]"
    else:
        families = Counter(
            re.sub(r"/.*", "", f.name) if f.cgroup is None else f.name for f in alike
        )
        text = ", ".join(name if n == 1 else f"{name} ({n})" for name, n in families.items())
    if first.cgroup:
        text += f" in {first.owner or (f'pod {first.pod}' if first.pod else first.cgroup)}"
    if holders := sorted({holder for finding in alike for holder in finding.disturbs or ()}):
        more = f" and {len(holders) - _NAMED} more" if holders[_NAMED:] else ""
        text += f", on the CPUs of {', '.join(holders[:_NAMED])}{more}"
    return printable(text)
