"""Turn JSON values into columns of differences, where regular hardware becomes repetition.

A column is `[kind, ...]`, and null stands for an absent value in each kind:

    ["n", differences]             integers
    ["a", differences]             PCI addresses
    ["l", lengths, column]         lists, laid end to end
    ["t", present, {key: column}]  objects
    ["v", values]                  anything else, as it is

No field is named here, so the topology can grow without a change of format. Every value costs at
least one item of some column, so unpacking is linear in the size of its input.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from isolcpuset.topology.address import ADDRESS, address_number, address_text


def pack(values: list[Any]) -> list[Any]:
    known = [value for value in values if value is not None]
    if all(type(value) is int for value in known):
        return ["n", list(_differences(values))]
    if all(isinstance(value, str) and ADDRESS.fullmatch(value) for value in known):
        return ["a", list(_differences(value and address_number(value) for value in values))]
    if all(isinstance(value, list) for value in known):
        lengths = [None if value is None else len(value) for value in values]
        return ["l", lengths, pack([item for value in known for item in value])]
    if all(isinstance(value, dict) for value in known):
        keys = sorted({key for row in known for key in row})
        present = [None if value is None else 1 for value in values]
        return ["t", present, {key: pack([row.get(key) for row in known]) for key in keys}]
    return ["v", values]


def unpack(column: object) -> list[Any]:
    """The values of a column. Raises ValueError or TypeError if it is malformed."""
    match column:
        case ["n", list(differences)]:
            return list(_sums(differences))
        case ["a", list(differences)]:
            return [
                None if number is None else address_text(number) for number in _sums(differences)
            ]
        case ["l", list(lengths), inner]:
            items = iter(unpack(inner))
            return [None if length is None else list(islice(items, length)) for length in lengths]
        case ["t", list(present), dict(fields)]:
            rows: list[Any] = [None if flag is None else {} for flag in present]
            known = [row for row in rows if row is not None]
            for key, inner in fields.items():
                for row, value in zip(known, unpack(inner), strict=True):
                    if value is not None:
                        row[key] = value
            return rows
        case ["v", list(values)]:
            return values
    raise ValueError("unknown kind of column")


def _differences(numbers: Iterable[int | None]) -> Iterator[int | None]:
    previous = 0
    for number in numbers:
        yield None if number is None else number - previous
        previous = previous if number is None else number


def _sums(differences: Iterable[int | None]) -> Iterator[int | None]:
    total = 0
    for difference in differences:
        total += difference or 0
        if abs(total) >> 64:
            raise ValueError("a number is wider than 64 bits")
        yield None if difference is None else total
