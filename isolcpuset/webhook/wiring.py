"""What a pod with a request needs besides. Whatever its author wrote stays."""

from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import count

import msgspec

from isolcpuset.api.annotations import (
    ALLOCATION_ANNOTATION,
    GPUS_ANNOTATION,
    JOIN,
    JOIN_CONTAINER,
    REQUEST_ANNOTATION,
    main_container,
)
from isolcpuset.api.request import Group, Request, parse_request
from isolcpuset.api.resources import GPU, Totals, names_of
from isolcpuset.errors import InputError, within
from isolcpuset.manifests.handover import NO_GPUS
from isolcpuset.manifests.pods import SCHEDULER_NAME, PodManifest
from isolcpuset.manifests.requests import request_of
from isolcpuset.parsing.quantity import format_bytes, parse_quantity
from isolcpuset.parsing.spelling import expected
from isolcpuset.parsing.values import choose
from isolcpuset.placement.model.settings import Settings
from isolcpuset.rpc.paths import PUBLIC_DIR
from isolcpuset.webhook.groups import Json, tolerate

#: Taint: tolerated by the pods that the webhook routes. Put it on nodes to keep other pods off.
DEDICATED = "isolcpuset.io/dedicated"
TAINTS = (DEDICATED, "sigproc.viasat.io/nhd_scheduler")
GPUS_VARIABLE = "NVIDIA_VISIBLE_DEVICES"
VARIABLES = {GPUS_VARIABLE: GPUS_ANNOTATION, "ISOLCPUSET_ALLOCATION": ALLOCATION_ANNOTATION}
VOLUME = "isolcpuset"
#: Containers of a pod with a request, at the webhook.
MAX_CONTAINERS = 1000


def quantities(spec: Json) -> Iterator[Json]:
    for container in (*(spec.get("initContainers") or ()), *(spec.get("containers") or ())):
        resources = container.get("resources") or {}
        yield from (resources.get(kind) or {} for kind in ("limits", "requests"))


def route(spec: Json) -> None:
    """To the binder, unless its author has chosen a node or another scheduler."""
    if not spec.get("nodeName") and spec.get("schedulerName") in (None, "", "default-scheduler"):
        spec["schedulerName"] = SCHEDULER_NAME
    tolerate(spec, ({"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in TAINTS))


def why_it_would_wait(spec: Json, annotations: Mapping[str, str], settings: Settings) -> list[str]:
    """What the binder will say of its resources. The API server judges their form."""
    try:
        pod = {"metadata": {"annotations": annotations}, "spec": spec}
        request_of(msgspec.convert(pod, PodManifest), settings)
    except InputError as error:
        return [f"the pod will wait: {error}"]
    except msgspec.ValidationError:
        pass
    return []


def wire(spec: Json, annotations: Mapping[str, str], settings: Settings) -> list[str]:
    """Complete `spec`, and return warnings for the pod's author."""
    with within(f"invalid {REQUEST_ANNOTATION}"):
        request = parse_request(annotations[REQUEST_ANNOTATION])
    if not spec.get("containers"):
        return []  # the API server says so next
    auto = choose(annotations.get(JOIN, "manual"), ("manual", "auto"), f"invalid {JOIN}") == "auto"
    main = _main_container(spec["containers"], annotations, auto=auto)
    route(spec)
    containers = [*(spec.get("initContainers") or ()), *spec["containers"]]
    if len(containers) > MAX_CONTAINERS:
        hint = f"the limit is {MAX_CONTAINERS} in a pod with a request"
        raise InputError(f"the pod has {len(containers)} containers", hint=hint)
    with within(f"invalid {REQUEST_ANNOTATION}"):
        request.check_containers([container.get("name", "") for container in containers])
    unnamed = [group for group in request.parts() if not group.container]
    if not auto and unnamed:
        _mount_socket(spec, containers)
    lasting = _lasting(spec)
    for container in containers:
        _add_hugepages(spec, container, _handed(request, [container]), [container])
    _add_hugepages(spec, main, unnamed + _handed(request, lasting), lasting)
    if settings.counted_only:
        _add_counts(spec, main, request, settings.gpu_resource)
    for container in containers:
        _add_variables(container, handed=not unnamed)
    return [
        f"container {container.get('name')} sets {GPUS_VARIABLE} itself, and may see others' GPUs"
        for container in containers
        if any(map(_chooses_gpus, container["env"]))
    ]


def _lasting(spec: Json) -> list[Json]:
    """The containers that run side by side."""
    sidecars = [c for c in spec.get("initContainers") or () if c.get("restartPolicy") == "Always"]
    return [*sidecars, *spec["containers"]]


def _handed(request: Request, containers: list[Json]) -> list[Group]:
    names = [container.get("name") for container in containers]
    return [group for group in request.groups if group.container and group.container in names]


def _main_container(containers: list[Json], annotations: Mapping[str, str], *, auto: bool) -> Json:
    names = [container.get("name", "") for container in containers]
    if (name := main_container(annotations, names)) in names:
        return containers[names.index(name)]
    if auto:
        place = f"invalid {JOIN_CONTAINER}"
        raise expected("a container's name", name, place, hint=f"choose from {', '.join(names)}")
    return containers[0]


def _mount_socket(spec: Json, containers: list[Json]) -> None:
    """The folder and not the socket, which a restarted daemon makes anew."""
    volume = None
    for container in containers:
        mounts = container.get("volumeMounts") or []
        if not any(_is_public(mount.get("mountPath", "")) for mount in mounts):
            volume = _volume(spec) if volume is None else volume
            mount = {"name": volume, "mountPath": str(PUBLIC_DIR), "readOnly": True}
            container["volumeMounts"] = [*mounts, mount]


def _volume(spec: Json) -> str:
    """The name of the folder's volume, which is added if the pod has none."""
    volumes = spec.get("volumes") or []
    for volume in volumes:
        if _is_public((volume.get("hostPath") or {}).get("path", "")):
            return str(volume.get("name", ""))
    taken = {volume.get("name") for volume in volumes}
    names = (f"{VOLUME}-{n}" if n else VOLUME for n in count())
    name = next(name for name in names if name not in taken)
    source = {"path": str(PUBLIC_DIR), "type": "Directory"}
    spec["volumes"] = [*volumes, {"name": name, "hostPath": source}]
    return name


def _is_public(path: str) -> bool:
    return path.rstrip("/") == str(PUBLIC_DIR)


def _add_counts(spec: Json, main: Json, request: Request, gpu_resource: str) -> None:
    """The kinds that the pod's resources leave out, so that a quota sees them.

    A group is held for the pod's whole life, so an init container's is counted on `main`.
    """
    named = {name for each in quantities(spec) for name, value in each.items() if str(value) != "0"}
    named |= {gpu_resource} if GPU in named else set()
    lasting = _lasting(spec)
    others = [container.get("name") for container in lasting if container is not main]
    for container in lasting:
        groups = _handed(request, [container])
        if container is main:
            groups = [group for group in request.parts() if group.container not in others]
        totals = zip(names_of(gpu_resource), Totals.of(groups), strict=True)
        if missing := {name: str(total) for name, total in totals if total and name not in named}:
            resources = container["resources"] = container.get("resources") or {}
            for kind in ("requests", "limits"):
                resources[kind] = (resources.get(kind) or {}) | missing


def _add_hugepages(spec: Json, main: Json, groups: Iterable[Group], users: list[Json]) -> None:
    """`main` gets what the limits of `users` fall short of the groups' pages by."""
    wanted: Counter[int] = Counter()
    for group in groups:
        wanted.update({size: size * pages for size, pages in group.hugepages})
    for size, amount in wanted.items():
        name = f"hugepages-{format_bytes(size)}"
        missing = amount - sum(_amount(container, name) for container in users)
        if missing <= 0:
            continue
        total = {name: format_bytes(_amount(main, name) + missing)}
        resources = main["resources"] = main.get("resources") or {}
        for kind in ("requests", "limits"):
            resources[kind] = (resources.get(kind) or {}) | total
        # The API server refuses hugepages without cpu or memory. Zero keeps the pod's QoS class.
        if {"cpu", "memory"}.isdisjoint(resources["requests"] | resources["limits"]):
            resources["requests"]["cpu"] = "0"
        # A pod-level amount must cover the containers', and may be a default from their old sum.
        whole = spec.get("resources") or {}
        levels = [own for kind in ("requests", "limits") if name in (own := whole.get(kind) or {})]
        if levels and _amount(spec, name) < (most := _peak(spec, name)):
            for own in levels:
                own[name] = format_bytes(most)


def _peak(spec: Json, name: str) -> int:
    """The most that the pod's containers have at once, as the API server counts it."""
    peak = sidecars = 0
    for container in spec.get("initContainers") or ():
        peak = max(peak, sidecars + (own := _amount(container, name)))
        sidecars += own if container.get("restartPolicy") == "Always" else 0
    return max(peak, sidecars + sum(_amount(container, name) for container in spec["containers"]))


def _amount(owner: Json, name: str) -> int:
    """Of a container, or of the pod's spec."""
    resources = owner.get("resources") or {}
    amounts = ChainMap(resources.get("limits") or {}, resources.get("requests") or {})
    try:
        return parse_quantity(str(amounts.get(name, 0)))
    except InputError as error:
        place = "resources" if "containers" in owner else f"container {owner.get('name')}"
        raise error.within(f"{place}: {name}") from error


def _add_variables(container: Json, *, handed: bool) -> None:
    """Also without GPUs, where `void` overrides the `all` of CUDA images.

    Handed GPUs come as CDI devices, and the variable would give them to every container.
    """
    own = container.get("env") or []
    if handed and all(variable.get("name") != GPUS_VARIABLE for variable in own):
        own = [*own, {"name": GPUS_VARIABLE, "value": NO_GPUS}]
    names = {variable.get("name") for variable in own}
    container["env"] = own + [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": _field_path(annotation)}}}
        for name, annotation in VARIABLES.items()
        if name not in names
    ]


def _chooses_gpus(variable: Json) -> bool:
    if variable.get("name") != GPUS_VARIABLE:
        return False
    if source := variable.get("valueFrom"):
        return (source.get("fieldRef") or {}).get("fieldPath") != _field_path(GPUS_ANNOTATION)
    return variable.get("value") not in (None, "", "none", NO_GPUS)


def _field_path(annotation: str) -> str:
    return f"metadata.annotations['{annotation}']"
