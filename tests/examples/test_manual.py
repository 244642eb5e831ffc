"""The pages name only commands, options, files and headings that exist. Nothing is run."""

import re

import click
import pytest

from agent import main as agent
from isolcpuset.cli.main import cli
from nfd_hooks import main as hook
from rig import CHECKOUT
from tests.examples.manual import PAGES, commands, commands_in, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda p: str(p.relative_to(CHECKOUT)))


def program(name):
    known = [c for module in (agent, hook) for c in vars(module).values()]
    return next(c for c in [cli, *known] if isinstance(c, click.Command) and c.name == name)


def fault(command, arguments, *, whole=True):
    """What click's parser says of them. It converts no value, so it opens no file."""
    context = click.Context(command, help_option_names=["-h", "--help"], **command.context_settings)
    try:
        _, rest, _ = command.make_parser(context).parse_args(list(arguments))
    except click.BadOptionUsage as error:  # a sentence may name an option without its value
        return error.format_message() if whole else None
    except click.UsageError as error:
        return error.format_message()
    if not rest:
        return None
    if not isinstance(command, click.Group):
        return f"extra arguments {rest}"
    subcommand = command.get_command(context, rest[0])
    return fault(subcommand, rest[1:], whole=whole) if subcommand else f"no command {rest[0]}"


def faults(text):
    spans = re.findall(r"`([^`]+)`", prose(text))
    named = [c for span in spans if span.startswith("isolcpuset") for c in commands_in(span)]
    return {
        str(shown): problem
        for whole, found in ((True, commands(text)), (False, named))
        for shown in found
        if (problem := fault(program(shown.argv[0]), shown.argv[1:], whole=whole))
    }


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\(([^)\s]+)\)", prose(page.read_text()))
    return [link for link in links if "://" not in link and not resolves(link)]


@each_page
def test_commands_and_options_exist(page):
    assert faults(page.read_text()) == {}


@each_page
def test_links_resolve(page):
    assert broken_links(page) == []


@pytest.mark.parametrize(
    "text",
    [
        "Run `isolcpuset simulat`.",
        "```sh\nsudo /opt/bin/isolcpuset run --cores 1 -- true\n```",
        "```sh\nisolcpuset simulate \\\n  --nodes\n```",
        "```sh\nkubectl label node n1 $(isolcpuset labels extra)\n```",
        "```sh\nkubectl exec daemon -- isolcpuset status --nope\n```",
        "```console\n$ true && isolcpuset-agent --nod n1\n```",
    ],
)
def test_a_wrong_command_is_noticed(text):
    assert len(faults(text)) == 1


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `run` page\n[a](#the-run-page) [b](page.md#gone) [c](gone.md)\n")
    assert broken_links(page) == ["page.md#gone", "gone.md"]
