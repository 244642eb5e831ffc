"""A capture or a bug report as one Node, with the pods that held hardware on it."""

import json
from pathlib import Path

import msgspec

from isolcpuset.api.annotations import ALLOCATION_ANNOTATION
from isolcpuset.cli.node.report import FOLDER
from isolcpuset.discovery import capture
from isolcpuset.discovery.machine import discover
from isolcpuset.errors import InputError, within
from isolcpuset.manifests.files import Dump, parse_dump
from isolcpuset.manifests.pods import SCHEDULER_NAME
from isolcpuset.simulator.planned_nodes import allocatable_of, planned_node

NODE = "captured"


class _Grant(msgspec.Struct):
    holder: str
    allocation: str = ""  # only a pod's has one


class _Status(msgspec.Struct):
    grants: tuple[_Grant, ...] = ()


def replay(path: str) -> Dump:
    with capture.opened(Path(path)) as folder, within(path):
        topology, saved = discover(folder), folder / FOLDER / "status.json"
        try:
            status = msgspec.json.decode(
                saved.read_bytes() if saved.is_file() else b"{}", type=_Status
            )
        except (msgspec.DecodeError, RecursionError) as error:
            hint = "make it again with `isolcpuset report`"
            raise InputError(f"{FOLDER}/status.json: {error}", hint=hint) from error
        node = planned_node(NODE, topology, {}, allocatable_of(topology), own_identities=True)
        pods = [_pod(grant) for grant in status.grants if grant.allocation]
        return parse_dump(json.dumps({"kind": "List", "items": [node, *pods]}))


def _pod(grant: _Grant) -> dict[str, object]:
    namespace, _, name = grant.holder.rpartition("/")
    annotations = {ALLOCATION_ANNOTATION: grant.allocation}
    return {
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "annotations": annotations},
        "spec": {
            "nodeName": NODE,
            "schedulerName": SCHEDULER_NAME,
            "containers": [{"name": "main"}],
        },
        "status": {"phase": "Running"},
    }
