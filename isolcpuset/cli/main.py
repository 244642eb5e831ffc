"""The `isolcpuset` command."""

import importlib

import click

from isolcpuset.command import execute

# Each is `command` in the module of the same name, in one of these folders.
_FOLDERS = {
    "cluster": {
        "binder": "Schedule the pods whose schedulerName is `isolcpuset`.",
        "defrag": "Find the fewest pods to move so that a waiting one fits.",
        "explain": "Say why a pod is where it is, or why it waits.",
        "extender": "Give the stock kube-scheduler the `pigeon-holing` priority.",
        "fleet": "Show what is free, who holds the rest, and how scattered it is.",
        "nodes": "Print ready Nodes of one topology, to plan a fleet.",
        "simulate": "Place pods offline, by the binder's rules.",
        "webhook": "Route and complete pods that ask for hardware.",
    },
    "hardware": {
        "labels": "Print this node's labels, one key=value a line.",
        "pick": "Print the CPUs that the kubelet would choose.",
        "topology": "Show this machine's CPUs, memory, GPUs and NICs.",
    },
    "node": {
        "audit": "Name everything else that can run or fire on an isolated CPU.",
        "daemon": "Build the jail, and hand out isolated CPUs over a socket.",
        "doctor": "Check that this node can isolate CPUs and hand over devices.",
        "install": "Install the daemon as a systemd service, and start it.",
        "jitter": "Measure stalls on isolated CPUs, and name their causes.",
        "report": "Gather what a bug report needs into one file.",
        "reset": "Put cpusets, interrupts and affinities back as they were.",
        "run": "Join isolated CPUs, then become COMMAND.",
        "status": "Show who holds which isolated CPUs.",
        "tune": "Plan the kernel's arguments for isolated CPUs.",
        "uninstall": "Remove the systemd service, and put the node back as it was.",
    },
}
COMMANDS = {name: folder for folder, names in _FOLDERS.items() for name in names}


class LazyGroup(click.Group):
    """Imports only the command that runs, so `run` never pays for numpy or kubernetes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"isolcpuset.cli.{COMMANDS[cmd_name]}.{cmd_name}")
        command: click.Command = module.command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not (args[0].startswith("-") or ctx.resilient_parsing):
            from difflib import get_close_matches

            near = get_close_matches(args[0].lower(), [*COMMANDS, "--help", "--version"], 1)
            guess = f" Did you mean `isolcpuset {near[0]}`?" if near else ""
            ctx.fail(f"No such command {args[0]!r:.80}.{guess}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for folder, summaries in _FOLDERS.items():
            with formatter.section(f"{folder.title()} commands"):
                formatter.write_dl([*summaries.items()])


@click.group("isolcpuset", cls=LazyGroup)
@click.version_option(package_name="isolcpuset")
def cli() -> None:
    """Exclusive CPUs, GPUs and NICs for Kubernetes pods, enforced by the kernel.

    \b
    Example:
      isolcpuset simulate
    """


def main() -> None:
    execute(cli)
