"""The one way from a Pod's manifest to what is scheduled. No pod can make it fail."""

import logging
from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import fields, replace

from isolcpuset.api.allocation import Allocation, GroupGrant, parse_allocation
from isolcpuset.api.annotations import ALLOCATION_ANNOTATION, REQUEST_ANNOTATION
from isolcpuset.api.request import parse_request
from isolcpuset.api.resources import HUGEPAGES
from isolcpuset.errors import InputError
from isolcpuset.manifests.affinity import faults
from isolcpuset.manifests.gangs import member_of
from isolcpuset.manifests.handover import objection
from isolcpuset.manifests.meta import Metadata, seconds_of
from isolcpuset.manifests.pods import (
    GROUPS_ANNOTATION,
    NO_RESOURCES,
    PodManifest,
    is_ours,
    resources_of,
)
from isolcpuset.manifests.requests import NO_REQUEST, as_ours, request_of
from isolcpuset.manifests.rules import impediments, rules_of
from isolcpuset.parsing.quantity import format_bytes, parse_quantity
from isolcpuset.placement.model.node import DEFAULT_GROUPS
from isolcpuset.placement.model.pod import Pod
from isolcpuset.placement.model.settings import DEFAULTS, Settings

log = logging.getLogger(__name__)

#: Required affinity terms and spread constraints of a waiting pod, together.
MAX_TERMS = 100
#: Requirements in all of its selectors.
MAX_REQUIREMENTS = 1000
#: Its tolerations.
MAX_TOLERATIONS = 256
#: The kinds of resource that it names.
MAX_RESOURCES = 100
_NHD_CONFIG = "sigproc.viasat.io/nhd_config"
_BAD_RESOURCES = "invalid resources"


def prepare(manifest: PodManifest, settings: Settings = DEFAULTS) -> Pod:
    """What cannot be read, or is past a limit, becomes the pod's `problem`."""
    meta, spec = manifest.metadata, manifest.spec
    try:
        pod = to_pod(manifest, settings)
        if pod.node and not manifest.awaits_allocation(settings.gpu_resource):
            return pod
        problem = _excess(pod) or pod.problem or objection(meta.annotations, pod.request)
        return replace(pod, problem=problem) if problem else pod
    except Exception:
        log.exception("pod %s/%s: reading it failed", meta.namespace, meta.name)
        return Pod(
            uid=meta.uid,
            name=meta.name,
            namespace=meta.namespace,
            node=spec.node_name or None,
            holds_unknown=ALLOCATION_ANNOTATION in meta.annotations,
            finished=manifest.finished,
            problem="isolcpuset failed to read the pod; its log has the details",
        )


def to_pod(manifest: PodManifest, settings: Settings = DEFAULTS) -> Pod:
    meta, spec = manifest.metadata, manifest.spec
    problems = [] if spec.node_name else list(impediments(manifest))
    resources, request, allocation = NO_RESOURCES, NO_REQUEST, None
    holds_unknown = False
    # An allocation on an unbound pod is a leftover in a copied manifest, and holds nothing.
    holds = bool(spec.node_name) and not manifest.awaits_allocation(settings.gpu_resource)
    text = meta.annotations.get(ALLOCATION_ANNOTATION) if holds else None
    try:
        if not holds:
            request = request_of(manifest, settings)
        elif text is not None:
            allocation = _with_peers(parse_allocation(text), meta)
    except InputError as error:
        problems.append(f"invalid {ALLOCATION_ANNOTATION}: {error}" if holds else str(error))
        holds_unknown = holds and is_ours(meta, spec.scheduler_name)
    try:
        resources = resources_of(manifest)
        if not holds or (allocation and any(group.gpus for group in allocation.groups)):
            resources = as_ours(resources, settings.gpu_resource)
        if allocation and any(name.startswith(HUGEPAGES) for name in resources):
            allocation = _with_pages(allocation, manifest, settings)
    except InputError as error:
        if not any(problem.startswith(_BAD_RESOURCES) for problem in problems):
            problems.append(f"{_BAD_RESOURCES}: {error}")
    if spec.node_name and meta.annotations.get(_NHD_CONFIG) and text is None:
        problems.append("NHD gave it hardware, and no allocation says which")
        holds_unknown = True
    rules = rules_of(meta, spec)
    if rules and not spec.node_name:
        for kind in ("affinity", "anti_affinity", "spread"):
            problems += faults(rules.get(kind, ()))
    try:
        if member := member_of(meta, spec):
            rules["gang"] = member
    except InputError as error:
        problems += [] if spec.node_name else [str(error)]
    if spec.node_name and ("gang" in rules or "deadline" in rules):
        rules["started"] = manifest.started
    if meta.deletion_timestamp:
        rules["deleted_at"] = seconds_of(meta.deletion_timestamp)
    groups = meta.annotations.get(GROUPS_ANNOTATION, "").replace(",", " ").split()
    return Pod(
        uid=meta.uid or f"{meta.namespace}/{meta.name}",
        name=meta.name,
        namespace=meta.namespace,
        labels=meta.labels,
        priority=spec.priority or 0,
        resources=resources,
        node_selector=spec.node_selector,
        tolerations=spec.tolerations,
        groups=frozenset(groups) if groups else DEFAULT_GROUPS,
        request=request,
        node=spec.node_name or None,
        allocation=allocation,
        holds_unknown=holds_unknown,
        may_preempt=spec.preemption_policy != "Never",
        terminating=meta.deletion_timestamp is not None,
        finished=manifest.finished,
        problem="; ".join(dict.fromkeys(problems)) or None,
        **rules,
    )


def _with_peers(allocation: Allocation, meta: Metadata) -> Allocation:
    """`peer` is optional. Without it, the request says where a group's traffic goes."""
    if any(group.gpus and group.nics and not group.peer for group in allocation.groups):
        with suppress(InputError):
            request = parse_request(meta.annotations.get(REQUEST_ANNOTATION, ""))
            peers = {group.name for group in request.groups if group.is_peer}
            groups = [replace(g, peer=True) if g.name in peers else g for g in allocation.groups]
            return replace(allocation, groups=tuple(groups))
    return allocation


def _with_pages(allocation: Allocation, manifest: PodManifest, settings: Settings) -> Allocation:
    """The first release listed only the pages that a group named, and not those in `resources`."""
    try:
        asked = {group.name: group.hugepages for group in request_of(manifest, settings).groups}
    except InputError:
        return allocation

    def whole(group: GroupGrant) -> GroupGrant:
        pages = {size: size * count for size, count in asked.get(group.name, ())}
        listed = {parse_quantity(size): parse_quantity(n) for size, n in group.hugepages.items()}
        if group.hugepages_by_numa or not Counter(pages) - Counter(listed):
            return group
        pages = Counter(pages) | Counter(listed)
        return replace(group, hugepages={format_bytes(s): format_bytes(pages[s]) for s in pages})

    return replace(allocation, groups=tuple(map(whole, allocation.groups)))


def salvage(raw: bytes, reason: str, settings: Settings = DEFAULTS) -> tuple[PodManifest, Pod]:
    """A pod that does not decode as a whole, from those of its fields that do."""
    manifest: PodManifest = _partly(msgspec.json.decode(raw), PodManifest)
    pod = prepare(manifest, settings)
    may_hold = pod.holds_unknown or is_ours(manifest.metadata, manifest.spec.scheduler_name)
    problem = f"the pod cannot be read ({reason}); upgrade isolcpuset"
    return manifest, replace(pod, problem=problem, holds_unknown=may_hold and not pod.allocation)


def _partly(value: Any, kind: Any) -> Any:
    if not (isinstance(value, dict) and hasattr(kind, "__struct_fields__")):
        return msgspec.convert(value, kind)
    found = {}
    for field in fields(kind):
        with suppress(KeyError, msgspec.ValidationError):
            found[field.name] = _partly(value[field.encode_name], field.type)
    return kind(**found)


def _excess(pod: Pod) -> str | None:
    kinds = pod.affinity, pod.anti_affinity, pod.spread, pod.soft_spread
    terms = [term.peers for kind in kinds for term in kind]
    terms += [term.peers for _, term in pod.preferred_peers]
    requirements = len(pod.node_selector)
    for peers in terms:
        requirements += len(peers.rules or ()) + len(peers.namespace_rules or ())
    for term in (*(pod.node_affinity or ()), *(each.preference for each in pod.preferred_nodes)):
        requirements += len(term.match_expressions + term.match_fields) or 1
    for count, limit, what in (
        (len(terms), MAX_TERMS, "affinity terms and topology spread constraints"),
        (requirements, MAX_REQUIREMENTS, "requirements in its selectors"),
        (len(pod.tolerations), MAX_TOLERATIONS, "tolerations"),
        (len(pod.resources), MAX_RESOURCES, "kinds of resource"),
    ):
        if count > limit and not pod.node:
            return f"the pod has {count} {what}; the limit is {limit}"
    return None
