"""Values as people write them, each knowing its path so that an error can name it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec import Struct

from isolcpuset.errors import InputError
from isolcpuset.parsing import spelling
from isolcpuset.parsing.quantity import parse_quantity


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
            name = spelling.spelled(key._word(), keys)
            if name is None:
                raise key.error("unknown key", hint=spelling.nearest(key._word(), keys))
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
        flag = False if self.value is None else spelling.flag(self._word())
        if flag is None:
            raise self.expected("true or false", hint="write true or false")
        return flag

    def choice(self, options: Sequence[str]) -> str:
        """One of `options`, of which the first is the default."""
        option = options[0] if self.value is None else spelling.spelled(self._word(), options)
        if option is None:
            raise self.expected(" or ".join(options), hint=spelling.nearest(self._word(), options))
        return option

    def bits_per_second(self) -> int:
        word = "0" if self.value is None else self._word()
        try:
            bits = spelling.bits_per_second(word)
        except InputError as error:
            raise self.error(error.message, hint=error.hint) from error
        if bits is None:
            raise self.expected("a rate", hint=spelling.RATE_HINT)
        return bits

    def size(self) -> int:
        """Bytes, from a quantity whose binary suffix may have any letter case and a final B."""
        text = spelling.binary_size(self._word())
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
