"""What every program of ours does at its edge: exit statuses, messages and logs."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NoReturn

import click

from isolcpuset.errors import Error

FILE = click.Path(dir_okay=False, path_type=Path)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def execute(command: click.Command) -> NoReturn:
    """Run a command, and turn an expected failure into a message and an exit status."""
    try:
        command.main(help_option_names=["-h", "--help"], max_content_width=100)
    except Error as error:
        text = f"error: {error.message}" + (f"\nhint: {error.hint}" if error.hint else "")
        for line in text.split("\n"):
            click.echo(escaped(line), err=True)  # it may quote a stranger's file
        sys.exit(error.exit_status)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2, default=str))


def columns(rows: Sequence[Sequence[str]], *, gap: int) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [(" " * gap).join(map(str.ljust, row, widths)).rstrip() for row in rows]


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"warning: {escaped(warning)}", err=True)


def printable(text: str) -> str:
    """A name that someone else chose, less control characters and bytes that are not text."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def escaped(text: str) -> str:
    """As `printable`, but spells each such character out, so that it can be found in its file."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def log_to_stderr() -> None:
    import logging  # `isolcpuset run` logs nothing, and is on a pod's start path

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
