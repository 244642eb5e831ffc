"""What the Markdown pages show: their code blocks, and the commands of ours in them."""

import re
import shlex
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePosixPath

from rig import CHECKOUT

README = CHECKOUT / "README.md"
EXAMPLES = CHECKOUT / "examples"
PAGES = [README, *sorted(CHECKOUT.glob("docs/**/*.md")), *sorted(EXAMPLES.rglob("*.md"))]
PROGRAMS = ("isolcpuset", "isolcpuset-agent", "isolcpuset-nfd-hook")

_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_SEPARATORS = {"|", "||", "&", "&&", ";", "(", ")"}


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    output: str | None = None  # the file after `>`

    def __str__(self):
        return shlex.join(self.argv)


def blocks(text, *languages):
    return [body for language, body in _FENCED.findall(text) if language in languages]


def prose(text):
    return _FENCED.sub("", text)


def commands(text):
    """Those of the `sh` and `console` blocks, in order."""
    found = []
    for language, body in _FENCED.findall(text):
        lines = body.replace("\\\n", " ").splitlines()
        if language == "console":
            lines = [line[2:] for line in lines if line.startswith("$ ")]
        if language in ("sh", "bash", "shell", "console"):
            found += [command for line in lines for command in commands_in(line)]
    return found


def commands_in(line):
    if "isolcpuset" not in line:
        return []
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    parts = (list(words) for gap, words in groupby(lexer, _SEPARATORS.__contains__) if not gap)
    return [command for words in parts if (command := _ours(words))]


def _ours(words):
    """Looks past sudo, variables, a folder, kubectl's plug-in call and `kubectl exec ... --`."""
    while words and re.fullmatch(r"sudo|env|kubectl|-[A-Z]|\w+=.*", words[0]):
        words = words[1:]
    if not words:
        return None
    program, *arguments = words
    if (name := PurePosixPath(program).name) not in PROGRAMS:
        return _ours(words[words.index("--") + 1 :]) if "--" in words else None
    if arguments[-2:-1] == [">"]:
        return Command((name, *arguments[:-2]), output=arguments[-1])
    return Command((name, *arguments))
