"""The one way from a Pod's manifest to what is scheduled. No pod can make it fail."""

import logging
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import fields, replace

from isolcpuset.api.annotations import ALLOCATION_ANNOTATION
from isolcpuset.manifests.handover import objection
from isolcpuset.manifests.pods import PodManifest, is_ours, to_pod
from isolcpuset.placement.model.pod import Pod

log = logging.getLogger(__name__)

MAX_TERMS = 100
MAX_REQUIREMENTS = 1000
MAX_TOLERATIONS = 256
MAX_RESOURCES = 100


def prepare(manifest: PodManifest) -> Pod:
    """What cannot be read, or is past a limit, becomes the pod's `problem`."""
    meta, spec = manifest.metadata, manifest.spec
    try:
        pod = to_pod(manifest)
        if pod.node and not manifest.awaits_allocation:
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


def salvage(raw: bytes, reason: str) -> tuple[PodManifest, Pod]:
    """A pod that does not decode as a whole, from those of its fields that do."""
    manifest: PodManifest = _partly(msgspec.json.decode(raw), PodManifest)
    pod = prepare(manifest)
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
    terms = [term.peers for kind in (pod.affinity, pod.anti_affinity, pod.spread) for term in kind]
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
