"""An immutable set of CPU ids, with one parser and one spelling."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from isolcpuset.errors import InputError

#: CPUs of a machine: the largest `NR_CPUS` of any architecture.
MAX_CPUS = 8192
_RANGE = re.compile(r"(\d{1,9}|N)(?:-(\d{1,9}|N)(?::(\d{1,9}|N)/(\d{1,9}|N))?)?", re.ASCII)
_MASK = re.compile(r"[0-9a-fA-F]+(,[0-9a-fA-F]{8})*")
_HINT = "write a list such as 2-5,8"


class CpuSet:
    """Set algebra over a bit mask. Iterates in ascending order; prints as the kernel does."""

    __slots__ = ("bits",)
    bits: int

    def __init__(self, cpus: Iterable[int] = ()) -> None:
        bits = 0
        for cpu in cpus:
            bits |= 1 << _checked(cpu)
        self.bits = bits

    @classmethod
    def from_bits(cls, bits: int) -> CpuSet:
        cpus = cls.__new__(cls)
        cpus.bits = bits
        return cpus

    @classmethod
    def parse(cls, text: str, *, last: int | None = None) -> CpuSet:
        """Read the kernel's list syntax. `N` and `all` need `last`, the highest possible CPU."""
        bits, text = 0, " ".join(text.split())
        if " " in text:
            text = re.sub(r" ?([-:/]) ?", r"\1", text)
        for item in text.replace(",", " ").split():
            match = _RANGE.fullmatch(f"0-N{item[3:]}" if item[:3].lower() == "all" else item)
            if not match or (last is None and "N" in match[0]):
                raise InputError(f"{item[:40]!r} is not a CPU or a range of CPUs", hint=_HINT)
            first, end, used, period = (
                None if word is None else last if word == "N" else int(word)
                for word in match.groups()
            )
            assert first is not None
            end = first if end is None else end
            if end < first:
                raise InputError(f"the CPU range {item!r} runs backwards", hint=_HINT)
            span = (2 << _checked(end)) - (1 << first)
            if used is None or period is None:
                bits |= span
            elif period and used <= period:
                bits |= span & _stride(used, period, end - first + 1) << first
            else:
                raise InputError(
                    f"the stride of {item!r} is impossible", hint="0-15:2/4 takes 2 of every 4"
                )
        return cls.from_bits(bits)

    @classmethod
    def parse_mask(cls, text: str) -> CpuSet:
        """Read a hexadecimal mask, whole or in comma-separated 32-bit words."""
        if not _MASK.fullmatch(text := text.strip()):
            raise InputError(f"{text[:40]!r} is not a CPU mask", hint="write it as ff,00000000")
        bits = int(text.replace(",", ""), 16)
        _checked(max(bits.bit_length() - 1, 0))
        return cls.from_bits(bits)

    def mask(self) -> str:
        """The mask in 32-bit words: the kernel refuses a longer word."""
        shifts = range(0, max(self.bits.bit_length(), 1), 32)
        words = [f"{self.bits >> shift & 0xFFFFFFFF:08x}" for shift in reversed(shifts)]
        return ",".join(words).lstrip("0") or "0"

    @classmethod
    def union(cls, sets: Iterable[CpuSet]) -> CpuSet:
        bits = 0
        for cpus in sets:
            bits |= cpus.bits
        return cls.from_bits(bits)

    def __str__(self) -> str:
        runs, bits = [], self.bits
        while bits:
            lowest = bits & -bits
            carried = bits + lowest  # the run is now one bit, just past its end
            first, last = lowest.bit_length() - 1, (carried & -carried).bit_length() - 2
            runs.append(str(first) if first == last else f"{first}-{last}")
            bits &= carried
        return ",".join(runs)

    def __repr__(self) -> str:
        return f"CpuSet.parse({str(self)!r})"

    def __iter__(self) -> Iterator[int]:
        bits = self.bits
        while bits:
            lowest = bits & -bits
            yield lowest.bit_length() - 1
            bits ^= lowest

    def __len__(self) -> int:
        return self.bits.bit_count()

    def __bool__(self) -> bool:
        return self.bits != 0

    def __contains__(self, cpu: int) -> bool:
        return cpu >= 0 and bool(self.bits >> cpu & 1)

    def __hash__(self) -> int:
        return hash(self.bits)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CpuSet) and self.bits == other.bits

    def __le__(self, other: CpuSet) -> bool:
        return not self.bits & ~other.bits

    def __or__(self, other: CpuSet) -> CpuSet:
        return CpuSet.from_bits(self.bits | other.bits)

    def __and__(self, other: CpuSet) -> CpuSet:
        return CpuSet.from_bits(self.bits & other.bits)

    def __sub__(self, other: CpuSet) -> CpuSet:
        return CpuSet.from_bits(self.bits & ~other.bits)


def _stride(used: int, period: int, length: int) -> int:
    """At least `length` bits, of which the first `used` of every `period` are set."""
    bits = (1 << min(used, length)) - 1
    while period < length:
        bits |= bits << period
        period *= 2
    return bits


def _checked(cpu: int) -> int:
    if not 0 <= cpu < MAX_CPUS:
        raise InputError(f"there is no CPU {cpu}", hint=f"CPU ids run from 0 to {MAX_CPUS - 1}")
    return cpu


def encode_hook(value: object) -> str:
    """Lets msgspec write a CpuSet as its list."""
    if isinstance(value, CpuSet):
        return str(value)
    raise NotImplementedError(type(value))


def decode_hook(kind: type, value: object) -> CpuSet:
    """Lets msgspec read a CpuSet; it adds the field's path to a ValueError."""
    if kind is not CpuSet:
        raise NotImplementedError(kind)
    items = value if isinstance(value, list) else [value]
    if any(type(item) not in (str, int) for item in items):
        raise ValueError(f"expected a CPU list; {_HINT}")
    try:
        return CpuSet.parse(",".join(map(str, items)))
    except InputError as error:
        raise ValueError(str(error)) from error
