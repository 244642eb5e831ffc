"""`isolcpuset tune`."""

import os
import signal
from dataclasses import asdict
from pathlib import Path

import click
import msgspec

from isolcpuset.command import columns, json_option, print_json, printable, warn
from isolcpuset.discovery import capture
from isolcpuset.discovery.hints import root_option
from isolcpuset.errors import Error, InputError, within
from isolcpuset.install.boot import apply, cmdline, hugepages, saved
from isolcpuset.install.boot.loader import NoLoader, find_program
from isolcpuset.install.boot.machine import Machine, read_machine
from isolcpuset.install.boot.plan import Plan, plan
from isolcpuset.topology.cpuset import CpuSet

ROOT = Path("/")
_WIDTH = 98
_PROFILE = """\
# Save as isolcpuset/tuned.conf in /etc/tuned/profiles, or if there is none in /etc/tuned.
# Then run `tuned-adm profile isolcpuset`, and reboot.
[main]
summary=Isolate CPUs {isolated} for isolcpuset

[bootloader]
cmdline_isolcpuset=+{arguments}"""


@click.command("tune")
@click.option("--isolated", metavar="LIST", help="The CPUs to isolate.")
@click.option(
    "--housekeeping",
    metavar="N|LIST",
    help="How many cores, or which CPUs, not to isolate.  [default: from the topology]",
)
@click.option(
    "--hugepages",
    "pages",
    metavar="SIZE=[NODE:]AMOUNT",
    multiple=True,
    help="Reserve so many pages or bytes on each NUMA node, or on one. May be repeated.",
)
@click.option("--no-iommu", is_flag=True, help="Leave the IOMMU's arguments as they are.")
@click.option("--apply", "applies", is_flag=True, help="Give the plan to the boot loader.")
@click.option("--undo", is_flag=True, help="Put back the arguments that were there before.")
@root_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["tuned", "arguments"]),
    help="Print only a tuned profile, or the kernel's arguments.",
)
@json_option
def command(
    isolated: str | None,
    housekeeping: str | None,
    pages: tuple[str, ...],
    no_iommu: bool,
    applies: bool,
    undo: bool,
    root: Path | None,
    form: str | None,
    as_json: bool,
) -> None:
    """Plan the kernel's arguments for isolated CPUs, hugepages and the IOMMU.

    It changes nothing without --apply or --undo, and never reboots.

    \b
    Example:
      isolcpuset tune --hugepages 1Gi=8Gi
      sudo isolcpuset tune --hugepages 1Gi=8Gi --apply
      sudo isolcpuset tune --undo
    """
    divides = isolated is not None or housekeeping is not None
    if undo and (divides or pages or no_iommu or applies or root or form):
        raise InputError("--undo takes no plan", hint="give it alone, or with --json")
    if applies and root:
        raise InputError("--root is another machine", hint="run --apply on that machine itself")
    if isolated is not None and housekeeping is not None:
        raise InputError("--isolated and --housekeeping imply each other", hint="give only one")
    if form and as_json:
        raise InputError("--format and --json are two formats", hint="give only one")
    if undo:
        _undo(as_json=as_json)
        return

    with within("--hugepages"):
        requests = [hugepages.parse(text) for text in pages]
    with capture.opened(root or ROOT) as folder:
        machine = read_machine(folder)
        running = saved.running_arguments(folder)
    planned = plan(
        machine,
        isolated=_cpus("--isolated", isolated, machine),
        housekeeping=_cores_or_cpus(housekeeping, machine),
        hugepages=requests,
        iommu=not no_iommu,
    )
    same_names = cmdline.named(running, cmdline.names(planned.arguments))
    replaced = [word for word in same_names if word not in planned.arguments]
    warn(planned.warnings)
    changed = applies and _apply(planned, form, as_json=as_json)
    in_force = cmdline.holds(running, planned.arguments)
    if applies and (record := saved.load(ROOT)) and saved.reboot_is_due(record, ROOT):
        in_force = False

    if as_json:
        print_json(_document(planned, replaced) | {"changed": changed, "inForce": in_force})
    else:
        click.echo(_formatted(planned, form) if form else _report(planned, replaced))
    if applies:
        done = "The boot loader has the plan" + ("" if changed else " already")
        step = "The kernel runs with it." if in_force else "Reboot, then run `isolcpuset doctor`."
        click.echo(f"\n{done}. {step}", err=True)
    elif not (form or as_json or root):
        step = "The kernel runs with this plan." if in_force else "To boot this way, add --apply."
        click.echo(f"\nNothing was changed. {step}", err=True)


def _cpus(option: str, text: str | None, machine: Machine) -> CpuSet | None:
    with within(option):
        return None if text is None else CpuSet.parse(text, last=max(machine.topology.online()))


def _cores_or_cpus(text: str | None, machine: Machine) -> CpuSet | int | None:
    if text and text.strip().isdecimal() and len(text) < 10:
        return int(text)
    return _cpus("--housekeeping", text, machine)


def _apply(planned: Plan, form: str | None, *, as_json: bool) -> bool:
    _prepare_to_write()
    try:
        return apply.apply(planned, ROOT)
    except NoLoader as error:
        form = form or ("tuned" if find_program(ROOT, "tuned-adm") else "arguments")
        if not as_json:
            click.echo(_formatted(planned, form))
        raise Error(
            f"cannot apply the plan: {error.message}",
            hint=f"apply by hand what `--format {form}` prints",
        ) from error


def _undo(*, as_json: bool) -> None:
    _prepare_to_write()
    changed = apply.undo(ROOT)
    if as_json:
        print_json({"changed": changed})
    elif changed:
        click.echo("The boot loader is as it was, from the next boot on.", err=True)
    else:
        click.echo("No plan was applied, so there is nothing to undo.", err=True)


def _prepare_to_write() -> None:
    if os.geteuid() != 0:
        raise Error("only root can change the boot loader", hint="use sudo")
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that a lost terminal rolls back too
        signal.signal(number, signal.default_int_handler)


def _formatted(planned: Plan, form: str) -> str:
    arguments = " ".join(planned.arguments)
    if form == "tuned":
        return _PROFILE.format(isolated=planned.isolated, arguments=arguments)
    return arguments


def _report(planned: Plan, replaced: list[str]) -> str:
    sections = {
        "Housekeeping CPUs": [(str(group.cpus), group.reason) for group in planned.housekeeping],
        "Isolated CPUs": [(str(planned.isolated), "the remaining cores")],
        "Kernel arguments": [(setting.text, setting.reason) for setting in planned.kernel],
        "They replace these of the running kernel": [(printable(word), "") for word in replaced],
        "If it runs a kubelet, for you to put into its configuration file": [
            (setting.text, setting.reason) for setting in planned.kubelet
        ],
    }
    return "\n\n".join(
        "\n  ".join([click.style(title, bold=True), *_lines(rows)])
        for title, rows in sections.items()
        if rows
    )


def _lines(rows: list[tuple[str, str]]) -> list[str]:
    """Each reason beside its line, or below it if they would not all fit."""
    beside = columns(rows, gap=2)
    if max(map(len, beside)) <= _WIDTH:
        return beside
    return [line for text, reason in rows for line in (text, f"    {reason}") if line.strip()]


def _document(planned: Plan, replaced: list[str]) -> dict[str, object]:
    return {
        "isolated": planned.isolated,
        "housekeeping": list(map(asdict, planned.housekeeping)),
        "kernel": list(map(asdict, planned.kernel)),
        "kernelArguments": " ".join(planned.arguments),
        "replaces": replaced,
        "hugepages": msgspec.to_builtins(planned.hugepages),
        "kubelet": list(map(asdict, planned.kubelet)),
        "warnings": planned.warnings,
    }
