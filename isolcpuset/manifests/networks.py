"""Multus's network selection: the pod's own entries, then one for each NIC that it was granted."""

import re
from collections.abc import Sequence
from itertools import count
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from isolcpuset.api.allocation import NicGrant
from isolcpuset.errors import InputError
from isolcpuset.parsing import spelling
from isolcpuset.parsing.values import Record, boolean, matching

NETWORKS_ANNOTATION = "k8s.v1.cni.cncf.io/networks"
MAX_NAME = 253

_LABEL = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SHORT = re.compile(
    rf"(?:(?P<namespace>{_LABEL})?\s*/)?\s*(?P<name>{_LABEL})\s*(?:@\s*([^\s@/]{{0,15}}))?"
)
_TEMPLATE = matching(
    r"(?!-+$)(?:[-a-z0-9]|\{(?:nic|device|node)\})*",
    "a name",
    'use a-z, 0-9, -, {nic}, {device} and {node}, as "vf-{device}"',
)
_NAMESPACE = matching(f"(?!.{{64}})({_LABEL})?", "a namespace", "leave it out for the pod's own")
_STEM = "isol"  # Multus calls an unnamed interface net1, net2 and so on
_OURS = re.compile(rf"{_STEM}[0-9]+")
_HINT = 'write namespace/name@interface, ... or [{"name": "..."}]'

Entry = dict[str, Any]


class Networks(Struct, frozen=True):
    """Which NetworkAttachmentDefinition a granted NIC is attached through."""

    enabled: bool = True
    definition: str = "{nic}"
    namespace: str | None = None  # None is the pod's


class NetworksSection(Record, frozen=True):
    #: The NetworkAttachmentDefinition's name, from `{nic}`, `{node}` and `{device}`. sriov-cni
    #: needs one for each VF, as `{node}-{device}` gives.
    definition: Annotated[str, _TEMPLATE] = Networks().definition
    #: By default the pod's. Under Multus's `namespaceIsolation`, one of its `globalNamespaces`.
    namespace: Annotated[str | None, _NAMESPACE] = None


def read_networks(value: object) -> Networks:
    if not isinstance(value, dict):
        return Networks(enabled=boolean(value))
    section = spelling.read(value, NetworksSection)
    return Networks(definition=section.definition, namespace=section.namespace)


def may_name_device(text: str) -> bool:
    """Without parsing. Go matches JSON keys in any case, and after undoing escapes."""
    return "deviceid" in text.lower() or "\\u" in text


def own_entries(text: str) -> list[Entry]:
    """The selection, less what an earlier Binding added to the pod that this one is copied from."""
    entries = [entry for entry in _parse(text) if not _is_ours(entry)]
    if any(_values(entry, "deviceid") for entry in entries):
        raise InputError(
            "it names a deviceID, which another pod may hold",
            hint="remove that, and ask for nics in isolcpuset.io/request",
        )
    return entries


def selection(
    own: list[Entry], nics: Sequence[NicGrant], *, namespace: str, node: str, settings: Networks
) -> str:
    """Ours come last, since Multus numbers unnamed interfaces by their position."""
    taken = {name for entry in own for name in _values(entry, "interface", "interfacerequest")}
    free = (name for n in count() if (name := f"{_STEM}{n}") not in taken)
    ours = [
        {
            "name": _definition(settings.definition, nic, node),
            "namespace": settings.namespace or namespace,
            "interface": interface,
            "deviceID": nic.vf or nic.address,
        }
        for nic, interface in zip(nics, free, strict=False)
    ]
    return msgspec.json.encode([*own, *ours]).decode()


def _definition(template: str, nic: NicGrant, node: str) -> str:
    name = template.format(nic=nic.name or nic.address, device=nic.vf or nic.address, node=node)
    return re.sub("[^a-z0-9]", "-", name.lower())[:MAX_NAME].strip("-") or "nic"


def _parse(text: str) -> list[Entry]:
    if not text.strip():
        return []
    if not any(mark in text for mark in '[{"'):  # as Multus tells the two forms apart
        return [_short_entry(item.strip()) for item in text.split(",")]
    try:
        return msgspec.json.decode(text, type=list[Entry])
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"it is no JSON list of networks ({error})", hint=_HINT) from error


def _short_entry(item: str) -> Entry:
    if not (match := _SHORT.fullmatch(item)):
        raise InputError(f"{item[:40]!r} is not a network", hint=_HINT)
    entry = {"name": match["name"], "namespace": match["namespace"], "interface": match[3]}
    return {key: value for key, value in entry.items() if value}


def _values(entry: Entry, *keys: str) -> list[str]:
    return [str(value) for key, value in entry.items() if key.lower() in keys and value]


def _is_ours(entry: Entry) -> bool:
    return "deviceID" in entry and bool(_OURS.fullmatch(str(entry.get("interface"))))
