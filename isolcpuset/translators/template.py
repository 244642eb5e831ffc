"""Any text file, with placeholders such as `{{ main.cpus }}`. It has no logic and no includes."""

import difflib
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from isolcpuset.api.allocation import Allocation, GroupGrant
from isolcpuset.api.annotations import CONFIG_ANNOTATION
from isolcpuset.api.request import Group, Request
from isolcpuset.errors import InputError
from isolcpuset.placement.model.node import Node
from isolcpuset.translators.base import MAX_ANNOTATIONS_BYTES, Translation, mac_of, too_large

_MARK = re.compile(r"\\\{\{|\{\{(?:([^{}\n]{0,200})\}\})?")
_INDEX = re.compile(r"\[([0-9]{1,9})\]")

_FACTS: dict[str, Callable[[GroupGrant, int, Node], object]] = {
    "cpus": lambda grant, i, node: grant.cpus,
    "cpu_list": lambda grant, i, node: _commas(grant.cpus),
    "cpu_mask": lambda grant, i, node: hex(grant.cpus.bits),
    "cpu[0]": lambda grant, i, node: list(grant.cpus)[i],
    "numa": lambda grant, i, node: _commas(grant.numa),
    "gpus": lambda grant, i, node: _commas(gpu.index for gpu in grant.gpus),
    "gpu[0]": lambda grant, i, node: grant.gpus[i].index,
    "gpu[0].uuid": lambda grant, i, node: grant.gpus[i].uuid or grant.gpus[i].index,
    "nic[0].name": lambda grant, i, node: grant.nics[i].name or grant.nics[i].address,
    "nic[0].address": lambda grant, i, node: grant.nics[i].vf or grant.nics[i].address,
    "nic[0].mac": lambda grant, i, node: mac_of(grant.nics[i], node),
}


class _Slot(NamedTuple):
    group: str
    fact: str
    position: int


def translate(text: str, request: Request) -> Translation:
    known = {
        f"{group.name}.{fact}": (group, fact)
        for group in request.parts()
        for fact in _FACTS
        if _count(group, fact) and (fact != "numa" or group in request.groups)
    }
    pieces: list[str | _Slot] = []
    start = 0
    for mark in _MARK.finditer(text):
        try:
            piece = "{{" if mark[0] == "\\{{" else _slot(mark[1], known)
        except InputError as error:
            line = text.count("\n", 0, mark.start()) + 1
            raise error.within(f"line {line}") from error
        pieces += text[start : mark.start()], piece
        start = mark.end()
    pieces.append(text[start:])
    return Translation(request, lambda allocation, node: _fill(pieces, allocation, node))


def _slot(written: str | None, known: dict[str, tuple[Group, str]]) -> _Slot:
    if written is None:
        raise InputError("{{ is not closed", hint="add }}, or write \\{{ for the braces themselves")
    name = written.strip()
    general = _INDEX.sub("[0]", name)
    if general not in known:
        close = difflib.get_close_matches(general[:80], known, n=1)
        hint = f"did you mean {close[0]}?" if close else f"write, for example, {next(iter(known))}"
        raise InputError(f"unknown placeholder {name[:80]!r}", hint=hint)
    group, fact = known[general]
    position = int(index[1]) if (index := _INDEX.search(name)) else 0
    if position >= (count := _count(group, fact)):
        raise InputError(
            f"{name} is beyond the {count} that the request asks for",
            hint="count from 0, or ask for more",
        )
    return _Slot(group.name, fact, position)


def _count(group: Group, fact: str) -> int:
    return {"cpu": group.cpus, "gpu": group.gpus, "nic": len(group.nics)}.get(fact[:3], 1)


def _fill(pieces: list[str | _Slot], allocation: Allocation, node: Node) -> dict[str, str]:
    grants = {grant.name: grant for grant in allocation.groups}
    if allocation.helpers:
        grants["helpers"] = GroupGrant(cpus=allocation.helpers.cpus)
    values = {
        slot: str(_FACTS[slot.fact](grants[slot.group], slot.position, node))
        for slot in set(pieces)
        if isinstance(slot, _Slot)
    }
    parts = [piece if isinstance(piece, str) else values[piece] for piece in pieces]
    if sum(map(len, parts)) > MAX_ANNOTATIONS_BYTES:
        raise too_large()
    return {CONFIG_ANNOTATION: "".join(parts)}


def _commas(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))
