"""`volcano-admission.conf`. What would make the API server refuse a group's pods is refused."""

import json
import re
from contextlib import suppress
from pathlib import Path

import msgspec
import yaml

from isolcpuset.errors import InputError
from isolcpuset.manifests.affinity import Affinity
from isolcpuset.parsing.fields import Field
from isolcpuset.parsing.reader import parse_document, read_text, without_marks
from isolcpuset.webhook.groups import Json, ResourceGroup

DEFAULT_ANNOTATION = "volcano.sh/resource-group"
MAX_BYTES = 1 << 20  # a ConfigMap's limit
MAX_ENTRIES = 10_000

_DOMAIN = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"({_DOMAIN}/)?{_WORD}"
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_AFFINITY_HINT = """write a pod's spec.affinity as JSON in a string: '{"nodeAffinity": {...}}'"""


class _TextLoader(yaml.SafeLoader):
    """Volcano reads scalars into strings, so that the labels `1.10` and `no` keep their text."""

    yaml_constructors = yaml.SafeLoader.yaml_constructors.copy()


for _kind in ("bool", "int", "float", "timestamp"):
    _TextLoader.yaml_constructors[f"tag:yaml.org,2002:{_kind}"] = _TextLoader.construct_scalar


def load_groups(path: Path) -> tuple[ResourceGroup, ...]:
    text = read_text(path, limit=MAX_BYTES)
    try:
        return parse_groups(text)
    except InputError as error:
        raise error.within(str(path)) from error


def parse_groups(text: str) -> tuple[ResourceGroup, ...]:
    text = without_marks(text)
    document = Field(_as_text(text))
    try:
        listed = document.record("resourceGroups")["resourceGroups"]
        return tuple(map(_group, listed.items(limit=MAX_ENTRIES, hint="start each with `- `")))
    except InputError as error:
        raise error.within(f"line {_line(text, error.message)}") from error


def _as_text(text: str) -> object:
    parsed = parse_document(text)  # which refuses duplicate keys and alias bombs
    for spelling in (text, text.expandtabs()):  # this loader takes tabs in fewer places
        with suppress(yaml.YAMLError, RecursionError):
            return next(filter(None, yaml.load_all(spelling, _TextLoader)), parsed)
    return parsed


def _line(text: str, message: str) -> int:
    """Of the deepest value on the path that the message starts with."""
    try:
        node = next(yaml.compose_all(text.expandtabs(), yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError):  # not all JSON is YAML
        return 1
    path, line = "", node.start_mark.line
    while True:
        children = []
        if isinstance(node, yaml.MappingNode):
            stem = f"{path}." if path else ""
            children = [(stem + str(key.value)[:40], key, value) for key, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            children = [(f"{path}[{n}]", item, item) for n, item in enumerate(node.value)]
        on_path = [c for c in children if message.startswith(tuple(c[0] + end for end in ".[:"))]
        if not on_path:
            return int(line) + 1
        path, start, node = max(on_path, key=lambda child: len(child[0]))
        line = start.start_mark.line


def _group(item: Field) -> ResourceGroup:
    fields = item.record(
        "resourceGroup", "object", "labels", "affinity", "tolerations", "schedulerName"
    )
    name, target = fields["resourceGroup"].text(), fields["object"].record("key", "value")
    values = target["value"].items(limit=MAX_ENTRIES, hint="write [a, b]")
    namespaces, annotations = [], []
    if not target["key"].text():
        if values:
            raise target["key"].error("is missing", hint="write namespace or annotation")
        if not name:
            raise item.error("no pod could match", hint="give it a resourceGroup or an object")
        annotations = [(DEFAULT_ANNOTATION, name)]
    elif target["key"].choice(("namespace", "annotation")) == "namespace":
        namespaces = [value.text() or "" for value in values]
    else:
        annotations = [pair for value in values for pair in _annotations(value)]
    labels = fields["labels"].entries(hint="write key: value")
    tolerations = fields["tolerations"].items(limit=MAX_ENTRIES, hint="start each with `- `")
    return ResourceGroup(
        namespaces=frozenset(namespaces),
        annotations=frozenset(annotations),
        labels={_name(key, _KEY): _name(value, f"({_WORD})?") for key, value in labels},
        affinity=_affinity(fields["affinity"]),
        tolerations=tuple(map(_toleration, tolerations)),
        scheduler_name=_name(fields["schedulerName"], f"({_DOMAIN})?"),
    )


def _annotations(item: Field) -> list[tuple[str, str]]:
    """Each item is a YAML document of its own, so its value may be quoted."""
    try:
        pairs = _as_text(item.value) if isinstance(item.value, str) else item.value
    except InputError:
        pairs = None
    if not (isinstance(pairs, dict) and pairs) or any(
        isinstance(value, dict | list) for value in pairs.values()
    ):
        raise item.expected('"key: value"', hint="put a space after the colon")
    return [(str(key), str(value or "")) for key, value in pairs.items()]


def _affinity(field: Field) -> Json | None:
    if field.value in (None, ""):
        return None
    if not isinstance(field.value, str):
        raise field.expected("a string", hint=_AFFINITY_HINT)
    try:
        parsed = msgspec.json.decode(field.value)
        kinds = Field(parsed, field.path).record("nodeAffinity", "podAffinity", "podAntiAffinity")
        affinity = {key: kind.value for key, kind in kinds.items() if kind.value is not None}
        msgspec.json.decode(json.dumps(affinity), type=Affinity)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise field.error(str(error), hint=_AFFINITY_HINT) from error
    return affinity


def _toleration(item: Field) -> Json:
    fields = item.record("key", "operator", "value", "effect", "tolerationSeconds")
    words = {
        "key": _name(fields["key"], f"({_KEY})?"),
        "operator": fields["operator"].text() and fields["operator"].choice(("Equal", "Exists")),
        "value": _name(fields["value"], f"({_WORD})?"),
        "effect": fields["effect"].text() and fields["effect"].choice(_EFFECTS),
    }
    if words["operator"] == "Exists" and words["value"]:
        raise fields["value"].error("Exists takes no value", hint="remove it, or write Equal")
    if words["operator"] != "Exists" and not words["key"]:
        raise fields["key"].error("is missing", hint="name the taint, or write operator: Exists")
    toleration: Json = {key: word for key, word in words.items() if word}
    if (seconds := fields["tolerationSeconds"]).value is not None:
        if words["effect"] != "NoExecute":
            raise seconds.error("needs effect: NoExecute", hint="remove it, or set that effect")
        toleration["tolerationSeconds"] = seconds.count(limit=999_999_999)
    return toleration


def _name(field: Field, pattern: str) -> str:
    if not re.fullmatch(pattern, text := field.text() or ""):
        raise field.expected("a Kubernetes name", hint="use letters and digits, with - or . inside")
    return text
