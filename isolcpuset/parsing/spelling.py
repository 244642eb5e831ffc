"""The ways in which people spell keys, choices, flags and rates, each brought to one form."""

import difflib
import re
from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from isolcpuset.errors import InputError

RATE_HINT = "write bits per second, as 15G, 15 Gbps or 500M; a bare number is Gb/s"
MAX_RATE = 10**14

_FLAGS = {
    **dict.fromkeys(("true", "yes", "on", "y", "1"), True),
    **dict.fromkeys(("false", "no", "off", "n", "0"), False),
}
_RATE = re.compile(
    r"(\d{1,15}\.?\d{0,15}|\.\d{1,15}) *(?:([kmgt]?)(bps|b/s|bits?(?:/s)?|b)?)",
    re.ASCII | re.IGNORECASE,
)
_BITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_NUMBER = re.compile(r"\s*(?:\+|(-))?0{0,30}([0-9]{1,30}(?:\.[0-9]{1,30})?)\s*")
_SEPARATORS = str.maketrans("", "", "-_ ")

Rule = Callable[[Any], Any]


def spelled(word: str, options: Collection[str]) -> str | None:
    """The option that a word means, in any letter case, with or without `-`, `_` and spaces."""
    if word in options:
        return word
    folded = _fold(word)
    return next((option for option in options if _fold(option) == folded), None)


def nearest(word: str, options: Collection[str]) -> str:
    """A hint for a word that is none of the options."""
    folded = {_fold(option): option for option in options}
    if close := difflib.get_close_matches(_fold(word[:40]), folded, n=1):
        return f"did you mean {folded[close[0]]}?"
    return f"choose from {', '.join(options)}"


def flag(word: str) -> bool | None:
    return _FLAGS.get(word.strip().lower())


def bits_per_second(word: str) -> int | None:
    """None if the word is no rate. One that may mean bytes, or is too high, is refused."""
    if not (match := _RATE.fullmatch(word.strip())):
        return None
    digits, prefix, unit = match.groups("")
    if unit.startswith("B") and not unit.lower().startswith("bit"):
        raise InputError(f"{match[0]!r} is ambiguous: bytes or bits?", hint=RATE_HINT)
    bits = round(
        (int(digits) if digits.isdigit() else Fraction(digits))
        * _BITS[prefix.lower() if prefix or unit else "g"]
    )
    if bits > MAX_RATE:
        raise InputError(f"{bits / 10**9:.0f} Gb/s is beyond any NIC", hint=RATE_HINT)
    return bits


def binary_size(word: str) -> str:
    """`2 mib` as the quantity `2Mi`. Any other word stays as it is."""
    return re.sub(r"(?ai) ?([kmgt])ib?$", lambda unit: f"{unit[1].upper()}i", word)


def one_of(*options: str) -> Rule:
    """A rule for a field that holds a choice."""
    return lambda word: spelled(word, options) or word


class Speller:
    """Respells a parsed document as msgspec expects it for a type, and drops null fields.

    `rules` respell the strings of the fields that they name. What cannot be respelled stays as it
    is, for msgspec to judge.
    """

    def __init__(self, rules: Mapping[str, Rule] | None = None) -> None:
        self._rules = rules or {}
        self._for_type = cache(lambda kind: self._compile(inspect.type_info(kind), ""))

    def respell(self, document: object, kind: type[msgspec.Struct]) -> Any:
        return self._for_type(kind)(document)

    def _compile(self, kind: inspect.Type, field: str) -> Rule:
        match kind:
            case inspect.StructType(fields=fields):
                return _record(
                    {f.encode_name: self._compile(f.type, f.encode_name) for f in fields}
                )
            case inspect.UnionType(types=(inspect.StrType(), inspect.IntType(), *_)):
                pass  # it takes a name or a number as it is
            case inspect.UnionType(types=types):
                return self._compile(types[0], field)
            case inspect.VarTupleType(item_type=inner):
                rule = self._compile(inner, field)
                return _only(list, lambda items: [rule(item) for item in items])
            case inspect.DictType():
                return _only(dict, lambda pairs: {k: v for k, v in pairs.items() if v is not None})
            case _ if field in self._rules:
                return _only(str | bool, lambda word: self._apply(field, word))
            case inspect.BoolType():
                return _only(str, lambda word: word if flag(word) is None else flag(word))
            case inspect.IntType() | inspect.FloatType():
                return _only(str, _as_number)
            case inspect.StrType():
                return _as_text
        return lambda value: value

    def _apply(self, field: str, word: str | bool) -> Any:
        """YAML reads the word of `status: True` as a boolean."""
        try:
            return self._rules[field](str(word))
        except InputError as error:
            raise error.within(field) from error


def _as_number(word: str) -> str:
    return "".join(match.groups("")) if (match := _NUMBER.fullmatch(word)) else word


def _as_text(value: object) -> object:
    """YAML reads the name of `model: 3090` as a number."""
    return str(value) if type(value) is int and value.bit_length() <= 64 else value


def _only(kind: Any, rule: Rule) -> Rule:
    return lambda value: rule(value) if isinstance(value, kind) else value


def _record(rules: Mapping[str, Rule]) -> Rule:
    names = {_fold(name): name for name in rules}

    def respell(pairs: dict[Any, Any]) -> dict[Any, Any]:
        record = {}
        for key, value in pairs.items():
            if value is None:
                continue
            name = key if key in rules or not isinstance(key, str) else names.get(_fold(key), key)
            if name in record:
                raise InputError(f"{name} is given twice", hint="keep one")
            record[name] = rules[name](value) if name in rules else value
        return record

    return _only(dict, respell)


def _fold(word: str) -> str:
    return word.translate(_SEPARATORS).lower()
