"""Every command, with its help and its flags."""

import inspect
import textwrap

import click

from agent import main as agent
from hack.reference.markdown import code, table
from isolcpuset.cli.main import COMMANDS, cli
from nfd_hooks import main as hook


def commands() -> str:
    context = click.Context(cli)
    ours = {f"isolcpuset {name}": cli.get_command(context, name) for name in sorted(COMMANDS)}
    programs = {str(each.name): each for each in (agent.command, hook.command)}
    return "\n\n".join(_section(name, each) for name, each in (ours | programs).items() if each)


def _section(name: str, command: click.Command) -> str:
    context = click.Context(command)
    usage = " ".join([name, *command.collect_usage_pieces(context)])
    parts = [f"## {name}", f"```text\n{usage}\n```"]
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if paragraph.startswith("\b"):
            heading, _, lines = paragraph[1:].strip("\n").partition("\n")
            paragraph = f"{heading}\n\n```sh\n{textwrap.dedent(lines)}\n```"
        parts.append(paragraph)
    options = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
    if options:
        parts.append(table(("Flag", "Meaning"), (_row(each, context) for each in options)))
    return "\n\n".join(parts)


def _row(option: click.Option, context: click.Context) -> tuple[str, str]:
    value = "" if option.is_flag else f" {option.make_metavar(context)}"
    default = f" [default: {option.default}]" if option.show_default else ""
    return code(
        ", ".join([*option.opts, *option.secondary_opts]) + value
    ), f"{option.help or ''}{default}"
