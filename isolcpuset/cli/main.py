"""The `isolcpuset` command."""

import importlib

import click

from isolcpuset.command import execute

# Each is `command` in the module of the same name.
COMMANDS = (
    "audit",
    "binder",
    "daemon",
    "doctor",
    "explain",
    "extender",
    "fleet",
    "install",
    "jitter",
    "labels",
    "pick",
    "reset",
    "run",
    "simulate",
    "status",
    "topology",
    "uninstall",
    "webhook",
)


class LazyGroup(click.Group):
    """Imports only the command that runs, so `run` never pays for numpy or kubernetes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"isolcpuset.cli.{cmd_name}").command
        return command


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
