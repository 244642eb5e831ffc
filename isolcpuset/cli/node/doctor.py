"""`isolcpuset doctor`."""

from pathlib import Path

import click

from isolcpuset.checks import doctor
from isolcpuset.checks.check import Check
from isolcpuset.command import json_option, print_json, printable
from isolcpuset.daemon.state import config as settings
from isolcpuset.daemon.state.pools import in_force
from isolcpuset.errors import InputError
from isolcpuset.install.boot.saved import running_arguments

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command("doctor")
@click.option("--isolated", metavar="LIST", help="The CPUs that you mean to isolate.")
@click.option(
    "--config",
    "config_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help=f"The daemon's settings.  [default: {settings.DEFAULT_FILE}]",
)
@json_option
def command(isolated: str | None, config_file: Path | None, as_json: bool) -> None:
    """Check that this node can isolate CPUs and hand over GPUs, and recommend kernel arguments.

    It only reads. Exits with 1 if a check fails; warnings do not count.

    \b
    Example:
      isolcpuset doctor --isolated 4-15
    """
    config = settings.load(config_file)
    if isolated is None and config.isolated is not None:
        isolated = str(config.isolated)
    try:
        pools = in_force(isolated)
        checks, arguments = list(doctor.examine(pools, config)), doctor.kernel_arguments(pools)
    except InputError as error:
        if isolated is not None:
            raise
        checks, arguments = list(doctor.check_boot_plan()), ""
        # Until a plan is in force, its own remedy is the one to follow.
        remedy = "" if any(check.result != "ok" for check in checks[:1]) else error.hint
        checks.append(Check("isolated CPUs", "failed", error.message, remedy))
    failed = any(check.result == "failed" for check in checks)
    if as_json:
        report = {"ok": not failed, "checks": list(map(vars, checks)), "kernelArguments": arguments}
        print_json(report)
    else:
        for check in checks:
            result = click.style(check.result.ljust(8), fg=_COLOURS[check.result])
            click.echo(f"{result}{click.style(check.name, bold=True)}: {printable(check.detail)}")
            if check.remedy:
                click.echo(f"{'':8}-> {check.remedy}")
        if not set(arguments.split()) <= set(running_arguments(Path("/"))):
            click.echo(f"\nRecommended kernel arguments:\n  {arguments}")
    raise SystemExit(int(failed))
