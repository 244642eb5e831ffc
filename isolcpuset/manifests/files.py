"""Nodes and pods from files: lists as kubectl prints them, or several YAML documents."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from isolcpuset.errors import InputError, within
from isolcpuset.manifests import gangs, jobs, pod_groups, workloads
from isolcpuset.manifests.budgets import BudgetManifest
from isolcpuset.manifests.jobs import Batch
from isolcpuset.manifests.meta import Metadata, NamespaceManifest, OwnerReference
from isolcpuset.manifests.nodes import NodeManifest
from isolcpuset.manifests.pod_groups import PodGroupManifest
from isolcpuset.manifests.pods import PodManifest
from isolcpuset.manifests.quotas import QuotaManifest
from isolcpuset.manifests.replacements import superseded
from isolcpuset.manifests.volumes import (
    STORAGE_KINDS,
    CapacityManifest,
    ClaimManifest,
    ClassManifest,
    StorageManifest,
)
from isolcpuset.manifests.workloads import PriorityClass, Ref, Replicas, Workload
from isolcpuset.parsing.reader import parse_documents, read_text
from isolcpuset.parsing.spelling import Speller, flag, one_of, spelled
from isolcpuset.placement.cache.cache import Cache
from isolcpuset.placement.cache.storage import Storage

_T = TypeVar("_T")
_M = TypeVar("_M", bound=msgspec.Struct)
Surrounding = NamespaceManifest | StorageManifest | PodGroupManifest
Policy = PriorityClass | BudgetManifest | QuotaManifest
_Known = NodeManifest | PodManifest | Workload | Batch | Policy | Surrounding
_NAMESPACED = (
    *(PodManifest, Workload, Batch, ClaimManifest, CapacityManifest, PodGroupManifest),
    *(BudgetManifest, QuotaManifest),
)
_TYPES: dict[str, type[_Known]] = {
    "Node": NodeManifest,
    "Pod": PodManifest,
    "Namespace": NamespaceManifest,
    **{name: kind.manifest for name, kind in STORAGE_KINDS.items()},
    "PriorityClass": PriorityClass,
    "PodDisruptionBudget": BudgetManifest,
    "ResourceQuota": QuotaManifest,
    **dict.fromkeys(workloads.KINDS, Workload),
    **jobs.KINDS,
    **dict.fromkeys(("PodGroup", "Workload"), PodGroupManifest),
}
_SPELLER = Speller(
    {
        "kind": one_of(*_TYPES),
        "operator": one_of("Equal", "Exists", "DoesNotExist", "In", "NotIn", "Gt", "Lt"),
        "effect": one_of("NoSchedule", "PreferNoSchedule", "NoExecute"),
        "phase": one_of("Pending", "Running", "Succeeded", "Failed", "Bound", "Lost", "Available"),
        "type": one_of("Ready", "Complete", "Completed", "Succeeded", "Failed"),
        "status": lambda word: word if flag(word) is None else str(flag(word)),
        "mode": one_of("hard", "soft"),
        "protocol": one_of("TCP", "UDP", "SCTP"),
        "restartPolicy": one_of("Always"),
        "preemptionPolicy": one_of("Never"),
        "whenUnsatisfiable": one_of("DoNotSchedule", "ScheduleAnyway"),
        "nodeAffinityPolicy": one_of("Honor", "Ignore"),
        "nodeTaintsPolicy": one_of("Honor", "Ignore"),
        "accessModes": one_of("ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany", "ReadOnlyMany"),
        "volumeMode": one_of("Filesystem", "Block"),
        "volumeBindingMode": one_of("Immediate", "WaitForFirstConsumer"),
    }
)
_HINT = "use the output of `kubectl get nodes -o yaml` or `kubectl get pods -A -o yaml`"


@dataclass
class Objects:
    nodes: list[NodeManifest] = field(default_factory=list)
    pods: list[PodManifest] = field(default_factory=list)  # with the replicas still to be made
    others: Counter[str] = field(default_factory=Counter)  # by kind
    templates: list[PodManifest] = field(default_factory=list)  # each workload's, under its name
    jobs: dict[str, Callable[[], list[PodManifest]]] = field(default_factory=dict)  # all their pods
    unknown_classes: list[str] = field(default_factory=list)  # their pods have priority 0
    surroundings: list[Surrounding] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # resources that the user may not list
    classes: list[PriorityClass] = field(default_factory=list)
    budgets: list[BudgetManifest] = field(default_factory=list)
    quotas: list[QuotaManifest] = field(default_factory=list)
    superseded: list[PodManifest] = field(default_factory=list)  # by a later copy of a workload


@dataclass
class Dump:
    """A file as it is written, before controllers and admission have acted on it."""

    known: dict[Ref, _Known] = field(default_factory=dict)
    controllers: dict[Ref, Ref] = field(default_factory=dict)
    others: Counter[str] = field(default_factory=Counter)
    unread: list[str] = field(default_factory=list)

    def add(self, kind: str, manifest: _Known) -> Ref:
        meta = manifest.metadata
        key = kind, meta.namespace if isinstance(manifest, _NAMESPACED) else "", meta.name
        self.known[key] = manifest
        for owner in meta.owner_references:
            if owner.controller or key not in self.controllers:
                self.controllers[key] = owner.kind, key[1], owner.name
        return key

    def only(self, wanted: Callable[[object], bool]) -> "Dump":
        known = {key: each for key, each in self.known.items() if wanted(each)}
        return Dump(known, self.controllers, self.others, self.unread)

    def every(self, kind: type[_T]) -> list[_T]:
        return [each for each in self.known.values() if isinstance(each, kind)]

    def surroundings(self) -> list[Surrounding]:
        return [each for each in self.known.values() if isinstance(each, Surrounding)]


def furnish(cache: Cache, surroundings: Iterable[Surrounding]) -> Storage:
    """Give the cache its namespaces, PodGroups and storage objects."""
    for each in surroundings:
        if isinstance(each, NamespaceManifest):
            cache.pod_index.set_namespace(each.metadata.name, each.metadata.labels)
        elif isinstance(each, PodGroupManifest):
            cache.gangs.groups.update([each.read()])
        else:
            with within(each.metadata.name):
                cache.storage.put(each.read())
    return cache.storage


def parse_objects(text: str) -> Objects:
    return resolve([parse_dump(text)])


def read_dump(path: Path | str) -> Dump:
    text = read_text(path)
    with within(path):
        return parse_dump(text)


def resolve(dumps: Iterable[Dump]) -> Objects:
    """An object replaces the one of its kind and name in an earlier dump."""
    whole, gone = Dump(), []
    for dump in dumps:
        for pod in _superseded(whole, dump):
            gone += [pod] * bool(whole.known.pop(workloads.ref("Pod", pod.metadata), None))
        whole.known |= dump.known
        whole.controllers |= dump.controllers
        whole.others += dump.others
        whole.unread += dump.unread
    entries = {
        k: v for k, v in whole.known.items() if isinstance(v, PodManifest | Workload | Batch)
    }
    pods = workloads.expand(entries, whole.controllers)
    templates = [workload.pod(workload.metadata.name) for workload in whole.every(Workload)]
    for workload in whole.every(Workload):
        for claim in workload.claims():
            whole.known.setdefault(workloads.ref("PersistentVolumeClaim", claim.metadata), claim)
    for claim in (each for pod in pods for each in _ephemeral_claims(pod)):
        whole.known.setdefault(workloads.ref("PersistentVolumeClaim", claim.metadata), claim)
    values = workloads.priorities(whole.every(PriorityClass))
    named = {pod.spec.priority_class_name for pod in pods if pod.spec.priority is None}

    def all_pods(workload: Workload | Batch) -> list[PodManifest]:
        return [workloads.with_priority(pod, values) for pod in workloads.whole(workload)]

    return Objects(
        whole.every(NodeManifest),
        [workloads.with_priority(pod, values) for pod in pods],
        whole.others,
        [workloads.with_priority(pod, values) for pod in templates],
        {
            f"{namespace}/{name}": partial(all_pods, each)
            for (_, namespace, name), each in entries.items()
            if isinstance(each, Batch) or (isinstance(each, Workload) and _is_gang(each))
        },
        sorted(named - values.keys()),
        _with_default_class(whole.surroundings()),
        whole.unread,
        whole.every(PriorityClass),
        [budget.counted(pods) for budget in whole.every(BudgetManifest)],
        whole.every(QuotaManifest),
        gone,
    )


def _superseded(earlier: Dump, later: Dump) -> list[PodManifest]:
    changed = {key: each for key, each in later.known.items() if isinstance(each, Workload)}
    if not changed:
        return []
    pods = {k: v for k, v in earlier.known.items() if isinstance(v, PodManifest)}
    replicas = Replicas(pods, earlier.controllers | later.controllers)
    return [
        pod
        for key, workload in changed.items()
        if key not in later.controllers or workload.kind != "ReplicaSet"
        for before in [earlier.known.get(key)]
        for pod in superseded(
            workload, before if isinstance(before, Workload) else None, replicas.of(workload)
        )
        if workloads.ref("Pod", pod.metadata) not in later.known
    ]


def _is_gang(workload: Workload) -> bool:
    meta = workload.pod("").metadata
    return not gangs.KEYS.isdisjoint([*meta.labels, *meta.annotations])


def _ephemeral_claims(pod: PodManifest) -> Iterator[ClaimManifest]:
    """As its controller would make them, for a pod that is yet to be created."""
    meta = pod.metadata
    for volume in () if meta.uid else pod.spec.volumes:
        if isinstance(volume.ephemeral, dict):
            name, template = (
                f"{meta.name}-{volume.name}",
                volume.ephemeral.get("volumeClaimTemplate"),
            )
            claim = _convert(
                template or {}, ClaimManifest, f"pod {meta.name}, volume {volume.name}"
            )
            owner = OwnerReference(uid=f"{meta.namespace}/{meta.name}", controller=True)
            own = Metadata(name, meta.namespace, owner_references=(owner,))
            yield ClaimManifest(own, claim.spec)


def _with_default_class(objects: list[Surrounding]) -> list[Surrounding]:
    """As admission would give it to a claim that names none: the newest default."""
    classes = [
        each.metadata for each in objects if isinstance(each, ClassManifest) and each.is_default
    ]
    if not classes:
        return objects
    default = max(classes, key=lambda meta: meta.creation_timestamp or "").name
    return [
        replace(each, spec=replace(each.spec, storage_class_name=default))
        if isinstance(each, ClaimManifest) and each.spec.storage_class_name is None
        else each
        for each in objects
    ]


def parse_dump(text: str) -> Dump:
    dump = Dump()
    seen: Counter[Ref] = Counter()
    for number, (kind, item) in enumerate(_flatten(parse_documents(text), kind=""), 1):
        if not kind:
            raise InputError(f"object {number} is not a Kubernetes object with a kind", hint=_HINT)
        if kind not in _TYPES:
            dump.others[kind] += 1
            continue
        group = _api_group(item)
        if not _is_ours(kind, group):
            dump.others[f"{kind}.{group}".rstrip(".")] += 1
            continue
        place = f"object {number}, a {kind}"
        manifest: _Known = _convert(item, _TYPES[kind], place)
        if not manifest.metadata.name:
            raise InputError(f"{place}: metadata.name is missing", hint="give it a name")
        if isinstance(manifest, PodGroupManifest):
            manifest, kind = replace(manifest, kind=kind, api_version=group), f"{kind}.{group}"
        seen[
            dump.add(kind, replace(manifest, kind=kind) if kind in workloads.KINDS else manifest)
        ] += 1
    _check_unique(seen)
    return dump


def _api_group(item: Any) -> str:
    return (
        str(_SPELLER.respell(item, _Head).get("apiVersion", "")).partition("/")[0].strip().lower()
    )


def _is_ours(kind: str, group: str) -> bool:
    """Volcano has a Job too, and Kueue a Workload."""
    if _TYPES[kind] is PodGroupManifest:
        return PodGroupManifest(api_version=group, kind=kind).resource in pod_groups.RESOURCES
    return kind != "Job" or group in ("", "batch")


def _flatten(value: Any, *, kind: str) -> Iterator[tuple[str, Any]]:
    """Each object with its kind, which the API leaves off the items of a PodList."""
    if isinstance(value, list):
        for item in value:
            yield from _flatten(item, kind=kind)
    elif not isinstance(value, dict):
        yield "", value
    else:
        head = _SPELLER.respell(value, _Head)
        kind = str(head.get("kind", kind))
        if kind.lower().endswith("list") or (not kind and "items" in head):
            inner = kind[: -len("list")]
            yield from _flatten(head.get("items", []), kind=spelled(inner, _TYPES) or inner)
        else:
            yield kind, value


class _Head(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str
    items: Any


def _convert(item: Any, kind: type[_M], place: str) -> _M:
    try:
        with within(place):
            return msgspec.convert(_SPELLER.respell(item, kind), kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        is_text = "Expected `str`" in str(error)
        hint = "quote the value, or start a block of text with |" if is_text else _HINT
        raise InputError(f"{place}: {error}", hint=hint) from error


def _check_unique(seen: Counter[Ref]) -> None:
    for (kind, namespace, name), count in seen.items():
        if count > 1:
            key = f"{namespace}/{name}" if namespace else name
            raise InputError(f"the {kind.lower()} {key!r} appears {count} times", hint="keep one")
