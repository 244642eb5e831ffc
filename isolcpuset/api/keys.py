"""Warnings for keys under our prefix that mean nothing where a pod has them."""

from collections.abc import Iterable
from difflib import get_close_matches

from isolcpuset.api.annotations import ANNOTATIONS, PREFIX
from isolcpuset.api.resources import RESOURCES

MAX_WARNINGS = 5
#: Pod label: the node pool of one of the chart's own pods.
POOL_LABEL = "isolcpuset.io/pool"
_KNOWN = {"annotation": ANNOTATIONS, "resource": RESOURCES, "label": (POOL_LABEL,)}


def unknown_keys(
    *, annotations: Iterable[str], labels: Iterable[str], resources: Iterable[str]
) -> list[str]:
    unknown = [
        (kind, key)
        for kind, keys in (("annotation", annotations), ("resource", resources), ("label", labels))
        for key in keys
        if key.startswith(PREFIX) and key not in _KNOWN[kind]
    ]
    if not unknown:
        return []
    return [_warning(kind, key[:80]) for kind, key in list(dict.fromkeys(unknown))[:MAX_WARNINGS]]


def _warning(kind: str, key: str) -> str:
    places = {each: place for place in ("annotation", "resource") for each in _KNOWN[place]}
    misplaced = kind == "label" or (kind == "annotation" and key in RESOURCES)
    among = places if misplaced else _KNOWN[kind]
    names = [each.removeprefix(PREFIX) for each in among]
    nearest = PREFIX + get_close_matches(key.removeprefix(PREFIX).lower(), names, 1, 0)[0]
    place = "" if places[nearest] == kind else f"the {places[nearest]} "
    return f"unknown {kind} {key!r}; did you mean {place}{nearest}?"
