"""`volcano-admission.conf`. What would make the API server refuse a group's pods is refused."""

import json
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml
from msgspec.structs import force_setattr

from isolcpuset.errors import InputError, within
from isolcpuset.manifests.affinity import Affinity
from isolcpuset.parsing import spelling
from isolcpuset.parsing.reader import parse_document, read_text, without_marks
from isolcpuset.parsing.spelling import FieldError, expected, read, under
from isolcpuset.parsing.values import Record, Text, choose, count, listed, matching, pairs, read_by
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
    with within(path):
        return parse_groups(text)


def parse_groups(text: str) -> tuple[ResourceGroup, ...]:
    text = without_marks(text)
    document = _as_text(text)
    try:
        return tuple(group.resolved() for group in read(document, _File).resource_groups)
    except FieldError as error:
        raise error.within(f"line {_line(text, error.path)}") from error


def _as_text(text: str) -> object:
    parsed = parse_document(text)  # which refuses duplicate keys and alias bombs
    for spelt in (text, text.expandtabs()):  # this loader takes tabs in fewer places
        with suppress(yaml.YAMLError, RecursionError):
            return next(filter(None, yaml.load_all(spelt, _TextLoader)), parsed)
    return parsed


def _line(text: str, path: tuple[str | int, ...]) -> int:
    """Of the deepest value on the path that the file has."""
    try:
        node = start = next(yaml.compose_all(text.expandtabs(), yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError):  # not all JSON is YAML
        return 1
    for step in path:
        children: dict[str | int, Any] = {}
        if isinstance(node, yaml.MappingNode):
            children = {str(key.value): (key, value) for key, value in node.value}
        elif isinstance(node, yaml.SequenceNode):
            children = {index: (item, item) for index, item in enumerate(node.value)}
        if step not in children:
            break
        start, node = children[step]
    return int(start.start_mark.line) + 1


def _annotations(value: object) -> list[tuple[str, str]]:
    """Each item is a YAML document of its own, so its value may be quoted."""
    try:
        found = _as_text(value) if isinstance(value, str) else value
    except InputError:
        found = None
    if not (isinstance(found, dict) and found) or any(
        isinstance(item, dict | list) for item in found.values()
    ):
        raise expected('"key: value"', value, hint="put a space after the colon")
    return [(str(key), str(item or "")) for key, item in found.items()]


def _affinity(value: object) -> Json | None:
    if not isinstance(value, str):
        raise expected("a string", value, hint=_AFFINITY_HINT)
    if not value:
        return None
    try:
        kinds = msgspec.to_builtins(read(msgspec.json.decode(value), _Affinity))
        msgspec.json.decode(json.dumps(kinds), type=Affinity)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(str(error), hint=_AFFINITY_HINT) from error
    return dict(kinds)


def _name(pattern: str) -> msgspec.Meta:
    return matching(pattern, "a Kubernetes name", "use letters and digits, with - or . inside")


def _any_or(*options: str) -> msgspec.Meta:
    return read_by(lambda value: spelling.text(value) and choose(value, options))


def _label(key: object, value: object) -> tuple[str, str]:
    return read(spelling.text(key), _LabelKey), read(value, _Value) or ""


_LabelKey = Annotated[str, _name(_KEY)]
_Value = Annotated[str, _name(f"({_WORD})?")]
_Labels = Annotated[dict[str, str], pairs(_label, "write key: value")]
_Rules = Annotated[Json | None, pairs(lambda *pair: pair, _AFFINITY_HINT)]
_ENTRIES = listed(MAX_ENTRIES, "start each with `- `")


class _Affinity(Record, frozen=True, omit_defaults=True):
    node_affinity: _Rules = None
    pod_affinity: _Rules = None
    pod_anti_affinity: _Rules = None


class _Toleration(Record, frozen=True, omit_defaults=True):
    key: Annotated[str, _name(f"({_KEY})?")] = ""
    operator: Annotated[str, _any_or("Equal", "Exists")] = ""
    value: _Value = ""
    effect: Annotated[str, _any_or(*_EFFECTS)] = ""
    toleration_seconds: Annotated[int | None, count(999_999_999)] = None

    def __post_init__(self) -> None:
        if self.operator == "Exists" and self.value:
            raise FieldError("Exists takes no value", "value", hint="remove it, or write Equal")
        if self.operator != "Exists" and not self.key:
            raise FieldError("is missing", "key", hint="name the taint, or write operator: Exists")
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            hint = "remove it, or set that effect"
            raise FieldError("needs effect: NoExecute", "tolerationSeconds", hint=hint)


class _Object(Record, frozen=True):
    key: Annotated[str, _any_or("namespace", "annotation")] = ""
    value: Annotated[tuple[Any, ...], listed(MAX_ENTRIES, "write [a, b]")] = ()

    def __post_init__(self) -> None:
        if self.value and not self.key:
            raise FieldError("is missing", "key", hint="write namespace or annotation")
        rule = spelling.text if self.key == "namespace" else _annotations
        try:
            force_setattr(self, "value", spelling.items(rule, self.value))
        except InputError as error:
            raise under("value", error) from None


class _Group(Record, frozen=True):
    resource_group: Text = ""
    object: _Object = _Object()
    labels: _Labels = msgspec.field(default_factory=dict)
    affinity: Annotated[Json | None, read_by(_affinity)] = None
    tolerations: Annotated[tuple[_Toleration, ...], _ENTRIES] = ()
    scheduler_name: Annotated[str, _name(f"({_DOMAIN})?")] = ""

    def __post_init__(self) -> None:
        if not (self.object.key or self.resource_group):
            raise InputError("no pod could match", hint="give it a resourceGroup or an object")

    def resolved(self) -> ResourceGroup:
        key, values = self.object.key, self.object.value
        annotations = chain(*values) if key else [(DEFAULT_ANNOTATION, self.resource_group)]
        return ResourceGroup(
            namespaces=frozenset(values if key == "namespace" else ()),
            annotations=frozenset(() if key == "namespace" else annotations),
            labels=self.labels,
            affinity=self.affinity,
            tolerations=tuple(msgspec.to_builtins(self.tolerations)),
            scheduler_name=self.scheduler_name,
        )


class _File(Record, frozen=True):
    resource_groups: Annotated[tuple[_Group, ...], _ENTRIES] = ()
