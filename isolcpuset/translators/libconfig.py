"""A libconfig file from an untrusted author, and its settings by path."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

import libconf

from isolcpuset.errors import InputError
from isolcpuset.parsing.spelling import FieldError

#: Tokens of a libconfig file, which bounds the time of a parse.
MAX_TOKENS = 10_000
#: Its levels of nesting.
MAX_DEPTH = 16

_STEP = re.compile(r"([A-Za-z*][-\w*]*)|\[([0-9]{1,6})\]", re.ASCII)
_PATH = re.compile(r"[A-Za-z*][-\w*]*(\.[A-Za-z*][-\w*]*|\[[0-9]{1,6}\])*", re.ASCII)
_INCLUDE = re.compile(r"^[ \t]*@include\b", re.MULTILINE)
_SYNTAX = "correct the libconfig syntax there"

Path = tuple[str | int, ...]


def parse(text: str) -> Setting:
    """Not through `libconf.loads`, which opens the files that `@include` names."""
    tokenizer = libconf.Tokenizer("the file")
    tokens, depth = [], 0
    try:
        for token in tokenizer.tokenize(text):
            tokens.append(token)
            depth += (token.type in "({[") - (token.type in ")}]")
            if depth > MAX_DEPTH:
                raise InputError(f"nested deeper than {MAX_DEPTH} levels", hint="flatten it")
            if len(tokens) > MAX_TOKENS:
                raise InputError(f"more than {MAX_TOKENS} tokens", hint="shorten the file")
            if _is_unwritable(getattr(token, "value", None)):
                raise ValueError(token.text)
    except InputError as error:
        raise error.within(f"line {tokenizer.row}") from error
    except (libconf.ConfigParseError, ValueError) as error:
        line = text.split("\n")[tokenizer.row - 1]
        if _INCLUDE.match(line):
            raise InputError(
                f"line {tokenizer.row}: @include is not followed", hint="paste that file in"
            ) from error
        found = line[tokenizer.column - 1 :][:20]
        raise InputError(f"line {tokenizer.row}: cannot read {found!r}", hint=_SYNTAX) from error
    stream = libconf.TokenStream(tokens)
    try:
        root = libconf.Parser(stream).parse()
    except libconf.ConfigParseError as error:
        token = stream.peek()
        fault = f"unexpected {token.text[:20]!r}" if token else "the file ends too soon"
        raise InputError(f"line {(token or tokens[-1]).row}: {fault}", hint=_SYNTAX) from error
    _check_unique(tokens)
    return Setting(root)


def _check_unique(tokens: list[Any]) -> None:
    """libconf keeps the last of two settings with one name, where libconfig refuses the file."""
    groups: list[set[str]] = [set()]
    for token in tokens:
        if token.type == "{":
            groups.append(set())
        elif token.type == "}":
            groups.pop()
        elif token.type == "name":
            if token.text in groups[-1]:
                raise InputError(
                    f"line {token.row}: the setting {token.text[:40]!r} appears twice",
                    hint="keep one",
                )
            groups[-1].add(token.text)


def _is_unwritable(value: object) -> bool:
    if isinstance(value, float):
        return not math.isfinite(value)
    return isinstance(value, int) and value.bit_length() > 64


def dump(root: dict[str, Any]) -> str:
    try:
        return str(libconf.dumps(root))
    except libconf.ConfigSerializeError as error:
        raise InputError("an array mixes types", hint="write it as a list, in ( )") from error


def put(parent: Any, path: Path, number: int) -> Any:
    """A copy with the number in place. libconf's lists are tuples, and its arrays are lists."""
    if not path:
        return libconf.LibconfInt64(number) if isinstance(parent, libconf.LibconfInt64) else number
    step = path[0]
    if isinstance(step, str):
        return {**parent, step: put(parent.get(step), path[1:], number)}
    items = list(parent)
    items[step] = put(items[step], path[1:], number)
    return type(parent)(items)


class Setting(NamedTuple):
    """A value and where it is. None is an absent one."""

    value: Any
    path: Path = ()

    def error(self, problem: str, *, hint: str) -> InputError:
        return FieldError(problem, *self.path, hint=hint)

    def child(self, name: str) -> Setting:
        group = self._typed((dict, libconf.AttrDict), "a group, in { }")
        return Setting(group.get(name), (*self.path, name))

    def items(self, *, optional: bool = False, limit: int = MAX_TOKENS) -> list[Setting]:
        if optional and self.value is None:
            return []
        items = self._typed((list, tuple), "an array or a list")
        if len(items) > limit:
            raise self.error(f"has {len(items)} entries", hint=f"the limit is {limit}")
        return [Setting(item, (*self.path, index)) for index, item in enumerate(items)]

    def follow(self, pointer: Setting) -> Setting:
        """The setting below this one at the path that `pointer` holds, as `Mgmt.cores[0]`."""
        if len(text := pointer.text()) > 256 or not _PATH.fullmatch(text):
            raise pointer.error(f"{text[:40]!r} is no path", hint='write it as "Mgmt.cores[0]"')
        found = self
        for name, digits in _STEP.findall(text):
            if name:
                found = found.child(name)
                continue
            items, index = found._typed((list, tuple), "an array or a list"), int(digits)
            if index >= len(items):
                raise found.error(f"has no entry {index}", hint="count from 0")
            found = Setting(items[index], (*found.path, index))
        return found

    def text(self) -> str:
        return str(self._typed((str,), "a string"))

    def choice(self, *options: str) -> str:
        for option in options:
            if option.lower() == self.text().lower():
                return option
        raise self.error(f"unknown value {self.text()[:40]!r}", hint=f"use {', '.join(options)}")

    def flag(self) -> bool:
        return bool(self._typed((bool, int), "true or false"))

    def integer(self) -> int:
        return int(self._typed((int, libconf.LibconfInt64), "a whole number"))

    def amount(self, *, most: int) -> float:
        number = self._typed((int, libconf.LibconfInt64, float), "a number")
        if not 0 <= number <= most:
            raise self.error("out of range", hint=f"write a number from 0 to {most}")
        return float(number)

    def _typed(self, types: tuple[type, ...], what: str) -> Any:
        if type(self.value) not in types:
            raise self.error("missing" if self.value is None else "wrong type", hint=f"give {what}")
        return self.value
