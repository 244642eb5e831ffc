"""The values of our own formats, as annotations on the fields of a `Record`.

`cpus: Annotated[int, count(8192)] = 0` is all that a new key takes, with a `#:` comment for the
reference. An empty key has its default.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct

from isolcpuset.errors import InputError
from isolcpuset.parsing import spelling
from isolcpuset.parsing.spelling import Rule, expected, text, under

T = TypeVar("T")


class Record(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """What `spelling.read` takes."""


def read_by(rule: Rule, written: object = None) -> Meta:
    """The rule is given the value as it was parsed.

    `written` is its plainest spelling, as a type or a JSON Schema, if that is not the field's type.
    """
    return Meta(extra={"rule": rule, "written": written})


def listed(limit: int, hint: str) -> Meta:
    def around(items: Rule, value: object) -> Any:
        if not isinstance(value, list | None):
            raise expected("a list", value, hint=hint)
        if value and len(value) > limit:
            raise InputError(f"has {len(value)} entries", hint=f"the limit is {limit}")
        return items(value or [])

    return Meta(extra={"around": around, "limit": limit})


def pairs(entry: Callable[[Any, Any], tuple[Any, Any]], hint: str, written: Any = str) -> Meta:
    """A mapping whose keys are the user's own."""
    return read_by(lambda value: dict(entries(value, entry, hint=hint)), dict[str, written])


def entries(value: object, entry: Callable[[Any, Any], T], *, hint: str) -> Iterator[T]:
    if not isinstance(value, dict):
        raise expected("a mapping", value, hint=hint)
    for key, item in value.items():
        try:
            yield entry(key, item)
        except InputError as error:
            raise under(text(key) or repr(key), error) from None


def count(most: int, *, least: int = 0) -> Meta:
    def rule(value: object) -> int:
        if type(value) is int and least <= value <= most:
            return value
        match = re.fullmatch(r"\+?([0-9]{1,9})(\.0*)?", "0" if value is None else text(value))
        if match and least <= int(match[1]) <= most:
            return int(match[1])
        raise expected(f"a whole number from {least} to {most}", value, hint="write a count, as 2")

    return read_by(rule, {"type": "integer", "minimum": least, "maximum": most})


def number(least: float, most: float, *, default: float, whole: bool = False) -> Meta:
    def rule(value: object) -> float:
        match = re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?|\.[0-9]+", text(value))
        if match and least <= (found := float(match[0])) <= most and not (whole and found % 1):
            return int(found) if whole else found
        what = f"a {'whole ' * whole}number from {least:g} to {most:g}"
        raise expected(what, value, hint=f"the default is {default:g}")

    kind = "integer" if whole else "number"
    return read_by(rule, {"type": kind, "minimum": least, "maximum": most})


def choose(value: object, options: Iterable[str | Enum], *path: str) -> str:
    words = _words(options)
    if word := spelling.spelled(text(value), words):
        return word
    raise expected(" or ".join(words), value, *path, hint=spelling.nearest(text(value), words))


def choice(*options: str | Enum) -> Meta:
    return read_by(lambda value: choose(value, options), {"enum": _words(options)})


def _words(options: Iterable[str | Enum]) -> list[str]:
    return [option if isinstance(option, str) else option.value for option in options]


def matching(pattern: str, what: str, hint: str, written: object = None) -> Meta:
    def rule(value: object) -> str | None:
        if value is not None and not re.fullmatch(pattern, text(value)):
            raise expected(what, value, hint=hint)
        return text(value) or None

    return read_by(rule, written or {"type": "string", "pattern": f"^({pattern})$"})


def boolean(value: object) -> bool:
    if (flag := value if type(value) is bool else spelling.flag(text(value))) is None:
        raise expected("true or false", value, hint="write true or false")
    return flag


def rate(value: object) -> int:
    if (bits := spelling.bits_per_second(text(value))) is None:
        raise expected("a rate", value, hint=spelling.RATE_HINT)
    return bits


Text = Annotated[str, read_by(text)]
Flag = Annotated[bool, read_by(boolean)]
Rate = Annotated[int, read_by(rate, {"type": ["number", "string"]})]  # in bits per second
