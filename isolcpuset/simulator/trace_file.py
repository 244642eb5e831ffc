"""The trace file: when copies of known pods arrive, and how long each stays."""

import math
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from isolcpuset.errors import InputError
from isolcpuset.manifests.pods import PodManifest, PodStatus, to_pod
from isolcpuset.manifests.volumes import Storage
from isolcpuset.parsing.fields import Field
from isolcpuset.parsing.reader import parse_document, read_text
from isolcpuset.placement.model.pod import Pod
from isolcpuset.simulator.trace import Arrival

VERSION = 1
MAX_ARRIVALS = 1_000_000
MAX_SECONDS = 1e12

_DECIMAL = re.compile(r"\+?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([eE][-+]?[0-9]{1,2})?")
_EXAMPLE = "write, for example, {version: 1, arrivals: [{at: 0, pod: default/a, lasts: 60}]}"


def read_trace(
    path: Path | str, templates: Iterable[PodManifest], storage: Storage | None = None
) -> list[Arrival]:
    """Of templates with one name, the last counts."""
    text = read_text(path)
    known = {f"{pod.metadata.namespace}/{pod.metadata.name}": pod for pod in templates}
    try:
        return _arrivals(Field(parse_document(text)), known, storage or Storage())
    except InputError as error:
        raise error.within(str(path)) from error


def _arrivals(document: Field, known: Mapping[str, PodManifest], storage: Storage) -> list[Arrival]:
    fields = document.record("version", "arrivals")
    if fields["version"].count(limit=2**31) != VERSION:
        raise fields["version"].error(f"must be {VERSION}", hint=_EXAMPLE)
    template = cache(lambda key: storage.resolve(_afresh(known[key])))
    arrivals = []
    for item in fields["arrivals"].items(limit=MAX_ARRIVALS, hint=_EXAMPLE):
        entry = item.record("at", "pod", "lasts")
        if not (name := entry["pod"].text()):
            raise entry["pod"].error("names no pod", hint=_EXAMPLE)
        key = name if "/" in name else f"default/{name}"
        if key not in known:
            near = get_close_matches(key[:320], known, n=1, cutoff=0.8)
            hint = f"did you mean {near[0]!r}?" if near else "write namespace/name"
            raise entry["pod"].error(f"--pods has no pod or workload {key[:80]!r}", hint=hint)
        lasts = math.inf if entry["lasts"].value is None else _seconds(entry["lasts"])
        arrivals.append(Arrival(_seconds(entry["at"]), template(key), lasts))
    if not arrivals:
        raise fields["arrivals"].error("there are none", hint=_EXAMPLE)
    return arrivals


def _seconds(field: Field) -> float:
    value = field.value
    if isinstance(value, str) and _DECIMAL.fullmatch(value.strip()):
        value = float(value)
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= MAX_SECONDS:
        return float(value)
    raise field.expected("a number of seconds", hint=f"give one from 0 to {MAX_SECONDS:.0f}")


def _afresh(pod: PodManifest) -> Pod:
    """A running or finished pod, as it was when it arrived."""
    meta, spec = replace(pod.metadata, deletion_timestamp=None), replace(pod.spec, node_name="")
    return to_pod(PodManifest(meta, spec, PodStatus()))
