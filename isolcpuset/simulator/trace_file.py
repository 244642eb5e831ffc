"""The trace file: when copies of known pods arrive, and how long each stays."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace

from isolcpuset.errors import within
from isolcpuset.manifests.pods import PodManifest, PodStatus
from isolcpuset.manifests.prepare import prepare
from isolcpuset.parsing.reader import parse_document, read_text
from isolcpuset.parsing.spelling import FieldError, expected, read
from isolcpuset.parsing.values import Flag, Record, Text, count, listed, read_by
from isolcpuset.placement.cache.storage import Storage
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.model.settings import DEFAULTS, Settings
from isolcpuset.simulator.trace import Arrival

VERSION = 1
#: Arrivals of a trace.
MAX_ARRIVALS = 1_000_000
MAX_SECONDS = 1e12
Maker = Callable[[], Sequence[PodManifest]]

_DECIMAL = re.compile(r"\+?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([eE][-+]?[0-9]{1,2})?")
_EXAMPLE = "write, for example, {version: 1, arrivals: [{at: 0, pod: default/a, lasts: 60}]}"


def _seconds(value: object) -> float:
    seconds = (
        float(value) if isinstance(value, str) and _DECIMAL.fullmatch(value.strip()) else value
    )
    if isinstance(seconds, int | float) and type(value) is not bool and 0 <= seconds <= MAX_SECONDS:
        return float(seconds)
    raise expected("a number of seconds", value, hint=f"give one from 0 to {MAX_SECONDS:.0f}")


class _Entry(Record, frozen=True, gc=False):
    #: Seconds, in any order. At one instant, departures come first.
    at: Annotated[float, read_by(_seconds)]
    #: A pod or workload of `--pods`, of which a new copy arrives. A member brings its gang.
    pod: Text
    #: Seconds from its start, up to its `activeDeadlineSeconds`. By default it never leaves.
    lasts: Annotated[float, read_by(_seconds)] = math.inf
    #: Whether it waits if it fits nowhere, or is rejected. By default only a gang waits.
    waits: Flag | None = None


class _Trace(Record, frozen=True):
    version: Annotated[int, count(2**31)] = 0
    arrivals: Annotated[tuple[_Entry, ...], listed(MAX_ARRIVALS, _EXAMPLE)] = ()

    def __post_init__(self) -> None:
        if self.version != VERSION:
            raise FieldError(f"must be {VERSION}", "version", hint=_EXAMPLE)
        if not self.arrivals:
            raise FieldError("there are none", "arrivals", hint=_EXAMPLE)


def read_trace(
    path: Path | str,
    templates: Iterable[PodManifest],
    storage: Storage | None = None,
    settings: Settings = DEFAULTS,
    jobs: Mapping[str, Maker] | None = None,
) -> list[Arrival]:
    """Of templates with one name, the last counts. `jobs` are workloads that arrive whole."""
    text = read_text(path)
    known: dict[str, Maker] = {
        f"{pod.metadata.namespace}/{pod.metadata.name}": [pod].copy for pod in templates
    }
    known |= jobs or {}
    with within(path):
        return list(
            _arrivals(
                read(parse_document(text), _Trace),
                known,
                jobs or {},
                storage or Storage(),
                settings,
            )
        )


def _arrivals(
    trace: _Trace,
    known: Mapping[str, Maker],
    jobs: Container[str],
    storage: Storage,
    settings: Settings,
) -> Iterator[Arrival]:
    @cache
    def pods_of(key: str) -> list[Pod]:
        return [storage.resolve(_afresh(each, settings)) for each in known[key]()]

    @cache
    def gangs() -> Mapping[object, Sequence[Pod]]:
        found: defaultdict[object, list[Pod]] = defaultdict(list)
        for pod in {
            pod.key: pod for key in known if key not in jobs for pod in pods_of(key)
        }.values():
            found[pod.gang_key].append(pod)
        return found

    @cache
    def arriving(key: str) -> list[Sequence[Pod]]:
        """Each gang, and each pod that is in none. A member brings its gang."""
        if key not in jobs and (gang := pods_of(key)[0].gang_key):
            return [gangs()[gang]]
        turns: defaultdict[object, list[Pod]] = defaultdict(list)
        for pod in pods_of(key):
            turns[pod.gang_key or pod.key].append(pod)
        return list(turns.values())

    total = 0
    for index, entry in enumerate(trace.arrivals):
        key = entry.pod if "/" in entry.pod else f"default/{entry.pod}"
        if key not in known:
            near = get_close_matches(key[:320], known, n=1, cutoff=0.8)
            hint = f"did you mean {near[0]!r}?" if near else "write namespace/name"
            problem = f"--pods has no pod or workload {key[:80]!r}"
            raise FieldError(problem, "arrivals", index, "pod", hint=hint)
        for first, *others in arriving(key):
            if (total := total + 1 + len(others)) > MAX_ARRIVALS:
                raise FieldError(
                    "they bring too many pods", "arrivals", hint=f"the limit is {MAX_ARRIVALS}"
                )
            waits = bool(first.gang) if entry.waits is None else entry.waits
            yield Arrival(entry.at, first, entry.lasts, tuple(others), waits)


def _afresh(pod: PodManifest, settings: Settings) -> Pod:
    """A running or finished pod, as it was when it arrived."""
    meta, spec = replace(pod.metadata, deletion_timestamp=None), replace(pod.spec, node_name="")
    return prepare(PodManifest(meta, spec, PodStatus()), settings)
