"""A pod whose own configuration file, in a ConfigMap, is read before binding and filled in."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from isolcpuset.api.allocation import Allocation
from isolcpuset.api.annotations import (
    ALLOCATION_ANNOTATION,
    CONFIG_ANNOTATION,
    KEY_ANNOTATION,
    MAP_ANNOTATION,
    REQUEST_ANNOTATION,
    TYPE_ANNOTATION,
)
from isolcpuset.api.request import Request, parse_request
from isolcpuset.api.resources import RESOURCES, Totals, check_totals
from isolcpuset.errors import InputError, within
from isolcpuset.placement.model.node import Node
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.model.selectors import NodeSelectorTerm
from isolcpuset.placement.model.settings import DEFAULTS, Settings
from isolcpuset.translators import nhd, plugins, template
from isolcpuset.translators.base import MAX_ANNOTATIONS_BYTES, Translation, too_large

NHD_TYPE_ANNOTATION = "sigproc.viasat.io/cfg_type"
#: An application's file.
MAX_BYTES = 64 << 10

_NHD, _TEMPLATE = "triad", "template"
_OUTPUTS = CONFIG_ANNOTATION, nhd.CONFIG_ANNOTATION


class Source(Struct, frozen=True):
    kind: str
    config_map: str
    key: str | None = None


class Application(Struct, frozen=True):
    place: str  # the file, for messages
    translation: Translation
    own: dict[str, str]  # the pod's annotations

    def apply(self, pod: Pod, settings: Settings = DEFAULTS) -> Pod:
        """Resources only count what the file asks for: it has no place for anything else."""
        counted = Totals(*(pod.resources.get(name, 0) for name in RESOURCES))
        request, name = self.translation.request, settings.gpu_resource
        check_totals(request, counted, name, counted_only=settings.counted_only, source=self.place)
        terms, rules = pod.node_affinity, self.translation.node_rules
        if rules and terms is None:
            terms = (NodeSelectorTerm(rules),)
        elif rules and terms:
            terms = tuple(
                replace(term, match_expressions=term.match_expressions + rules)
                for term in terms
                if term.match_expressions or term.match_fields  # an empty one must match no node
            )
        return replace(pod, request=request, node_affinity=terms)

    def annotations(self, allocation: Allocation, node: Node) -> dict[str, str]:
        """For the Binding. It cannot remove a key, so a copied pod's stale outputs are emptied."""
        stale = [k for k in self.own if k in _OUTPUTS or k.startswith(nhd.GPU_ANNOTATION)]
        with within(self.place):
            written = dict.fromkeys(stale, "") | self.translation.fill(allocation, node)
            final = self.own | written | {ALLOCATION_ANNOTATION: allocation.to_json()}
            size = sum(_size(key) + _size(value) for key, value in final.items())
            if size + _handover_size(self.translation.request) > MAX_ANNOTATIONS_BYTES:
                raise too_large()
        return written


def source_of(annotations: Mapping[str, str], config_maps: Sequence[str]) -> Source | None:
    """`config_maps` names the pod's ConfigMap volumes, in order. No other ConfigMap is read."""
    if TYPE_ANNOTATION in annotations:
        key, kinds = TYPE_ANNOTATION, [_TEMPLATE, _NHD, *sorted(plugins.installed())]
    elif NHD_TYPE_ANNOTATION in annotations:
        key, kinds = NHD_TYPE_ANNOTATION, [_NHD]
    else:
        return None
    if (kind := annotations[key].strip()) not in kinds:
        raise InputError(f"{key}: unknown type {kind[:40]!r}", hint=f"use {' or '.join(kinds)}")
    if not config_maps:
        raise InputError(
            f"{key}: the pod has no ConfigMap volume", hint="add one that holds the file"
        )
    if (name := annotations.get(MAP_ANNOTATION, config_maps[0])) not in config_maps:
        raise InputError(
            f"{MAP_ANNOTATION}: no volume of the pod is the ConfigMap {name[:60]!r}",
            hint="add it to spec.volumes; it need not be mounted",
        )
    return Source(kind, name, annotations.get(KEY_ANNOTATION))


def translate(
    source: Source, data: Mapping[str, str], annotations: Mapping[str, str]
) -> Application:
    """`data` is the ConfigMap's."""
    key = _key(source, data)
    place = f"ConfigMap {source.config_map}, key {key}"
    request = _own_request(source.kind, annotations)
    with within(place):
        if _size(text := data[key]) > MAX_BYTES:
            raise InputError("the file is too long", hint=f"the limit is {MAX_BYTES >> 10} KiB")
        if request is not None:
            translation = template.translate(text, request)
        elif source.kind == _NHD:
            translation = nhd.translate(text.removeprefix("\ufeff"))
        else:
            translation = plugins.translate(source.kind, text)
    return Application(place, translation, dict(annotations))


def _key(source: Source, data: Mapping[str, str]) -> str:
    """NHD takes the first key, and the API server sends them sorted."""
    place = f"ConfigMap {source.config_map}"
    if not data:
        raise InputError(f"{place} holds no text", hint="put the file under its `data`")
    hint = f"set {KEY_ANNOTATION} to one of {', '.join(sorted(data)[:5])}"
    if source.key is None and len(data) > 1 and source.kind != _NHD:
        raise InputError(f"{place} has several keys", hint=hint)
    if source.key is not None and source.key not in data:
        raise InputError(f"{place} has no key {source.key[:60]!r}", hint=hint)
    return source.key or min(data)


def _own_request(kind: str, annotations: Mapping[str, str]) -> Request | None:
    """A template needs the annotation. Every other format would overrule it."""
    text = annotations.get(REQUEST_ANNOTATION)
    if kind != _TEMPLATE:
        if text is not None:
            raise InputError(
                f"a file of type {kind} is the pod's request", hint=f"remove {REQUEST_ANNOTATION}"
            )
        return None
    if text is None:
        raise InputError("a template asks for nothing itself", hint=f"add {REQUEST_ANNOTATION}")
    with within(f"invalid {REQUEST_ANNOTATION}"):
        return parse_request(text)


def _handover_size(request: Request) -> int:
    """Room for the Binding's other annotations: the GPUs' ids, and a Multus entry for each NIC."""
    return 1024 + sum(64 * group.gpus + 512 * len(group.nics) for group in request.groups)


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
