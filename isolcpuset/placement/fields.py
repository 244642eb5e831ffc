"""Values as people write them, each knowing its path so that an error can name it."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Sequence
from fractions import Fraction

from msgspec import Struct

from isolcpuset.errors import InputError
from isolcpuset.placement.quantity import parse_quantity

_FLAGS = {
    **dict.fromkeys(("true", "yes", "on", "y", "1"), True),
    **dict.fromkeys(("false", "no", "off", "n", "0"), False),
}
_RATE = re.compile(
    r"(\d{1,15}\.?\d{0,15}|\.\d{1,15}) *(?:([kmgt]?)(bps|b/s|bits?(?:/s)?|b)?)",
    re.ASCII | re.IGNORECASE,
)
_RATE_HINT = "write bits per second, as 15G, 15 Gbps or 500M; a bare number is Gb/s"
_MAX_RATE = 10**14
_BITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


class Field(Struct, frozen=True):
    """A value of a parsed document. None is an absent one, and reads as the default."""

    value: object
    path: str = ""

    def error(self, problem: str, *, hint: str) -> InputError:
        return InputError(f"{self.path}: {problem}" if self.path else problem, hint=hint)

    def expected(self, what: str, *, hint: str) -> InputError:
        shapes = {dict: "a mapping", list: "a list", type(None): "nothing"}
        found = shapes.get(type(self.value)) or repr(_plain(self.value)[:40])
        return self.error(f"expected {what}, found {found}", hint=hint)

    def entries(self, *, hint: str) -> list[tuple[Field, Field]]:
        """Each key of a mapping with its value."""
        if self.value is None:
            return []
        if not isinstance(self.value, dict):
            raise self.expected("a mapping", hint=hint)
        return [(self._child(key, key), self._child(key, item)) for key, item in self.value.items()]

    def record(self, *keys: str) -> dict[str, Field]:
        """The value of each of `keys`, in a mapping that may have no other."""
        value = {} if self.value is None else self.value
        if isinstance(value, dict) and value.keys() <= set(keys):  # as programs write it
            stem = f"{self.path}." if self.path else ""
            return {key: Field(value.get(key), stem + key) for key in keys}
        found: dict[str, Field] = {}
        for key, item in self.entries(hint=f"its keys are {', '.join(keys)}"):
            name = _spelled(key._word(), keys)
            if name is None:
                raise key.error("unknown key", hint=_nearest(key._word(), keys))
            if name in found:
                raise key.error(f"{name} is given twice", hint="keep one")
            found[name] = item
        return {key: found.get(key) or self._child(key, None) for key in keys}

    def items(self, *, limit: int, hint: str) -> list[Field]:
        if self.value is None:
            return []
        if not isinstance(self.value, list):
            raise self.expected("a list", hint=hint)
        if len(self.value) > limit:
            raise self.error(f"has {len(self.value)} entries", hint=f"the limit is {limit}")
        return [Field(item, f"{self.path}[{index}]") for index, item in enumerate(self.value)]

    def text(self) -> str | None:
        if isinstance(self.value, dict | list):
            raise self.expected("a single value", hint="remove the brackets or the nesting")
        return None if self.value is None else _plain(self.value)

    def count(self, *, limit: int) -> int:
        if type(self.value) is int and 0 <= self.value <= limit:
            return self.value
        match = re.fullmatch(r"\+?([0-9]{1,9})(\.0*)?", "0" if self.value is None else self._word())
        if not match or int(match[1]) > limit:
            raise self.expected(f"a whole number from 0 to {limit}", hint="write a count, as 2")
        return int(match[1])

    def number(self, default: float, *, least: float = 0, most: float) -> float:
        match = re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?|\.[0-9]+", self._word())
        if self.value is not None and not (match and least <= float(match[0]) <= most):
            raise self.expected(
                f"a number from {least:g} to {most:g}", hint=f"the default is {default:g}"
            )
        return float(match[0]) if match else default

    def flag(self) -> bool:
        flag = False if self.value is None else _FLAGS.get(self._word().lower())
        if flag is None:
            raise self.expected("true or false", hint="write true or false")
        return flag

    def choice(self, options: Sequence[str]) -> str:
        """One of `options`, of which the first is the default."""
        option = options[0] if self.value is None else _spelled(self._word(), options)
        if option is None:
            raise self.expected(" or ".join(options), hint=_nearest(self._word(), options))
        return option

    def bits_per_second(self) -> int:
        match = _RATE.fullmatch("0" if self.value is None else self._word())
        if not match:
            raise self.expected("a rate", hint=_RATE_HINT)
        digits, prefix, unit = match.groups("")
        if unit.startswith("B") and not unit.lower().startswith("bit"):
            raise self.error(f"{match[0]!r} is ambiguous: bytes or bits?", hint=_RATE_HINT)
        bits = round(
            (int(digits) if digits.isdigit() else Fraction(digits))
            * _BITS[prefix.lower() if prefix or unit else "g"]
        )
        if bits > _MAX_RATE:
            raise self.error(f"{bits / 10**9:.0f} Gb/s is beyond any NIC", hint=_RATE_HINT)
        return bits

    def size(self) -> int:
        """Bytes, from a quantity whose binary suffix may have any letter case and a final B."""
        text = re.sub(r"(?ai) ?([kmgt])ib?$", lambda unit: f"{unit[1].upper()}i", self._word())
        try:
            return parse_quantity(text)
        except InputError as error:
            raise self.expected("a size", hint="write it as 2Mi or 4Gi") from error

    def _word(self) -> str:
        return self.text() or ""

    def _child(self, key: object, value: object) -> Field:
        name = _plain(key)[:40]
        return Field(value, f"{self.path}.{name}" if self.path else name)


def _plain(value: object) -> str:
    """A scalar as one line of text that is safe to quote in an event."""
    if isinstance(value, int) and value.bit_length() > 256:
        return "a huge number"  # which str() may refuse to spell
    line = " ".join(str(value).split())
    return line if line.isprintable() else "".join(c if c.isprintable() else "?" for c in line)


def _fold(word: str) -> str:
    return re.sub(r"[-_ ]", "", word).lower()


def _spelled(word: str, options: Collection[str]) -> str | None:
    if word in options:
        return word
    return next((option for option in options if _fold(option) == _fold(word)), None)


def _nearest(word: str, options: Collection[str]) -> str:
    folded = {_fold(option): option for option in options}
    if close := difflib.get_close_matches(_fold(word[:40]), folded, n=1):
        return f"did you mean {folded[close[0]]}?"
    return f"choose from {', '.join(options)}"
