"""NHD's libconfig form, and the annotations that its pods read."""

import json
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from isolcpuset.api.allocation import Allocation, NicGrant
from isolcpuset.api.request import parse_request
from isolcpuset.manifests.networks import NETWORKS_ANNOTATION
from isolcpuset.placement.model.node import Node
from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.translators import libconfig
from isolcpuset.translators.base import NodeError, Translation, mac_of
from isolcpuset.translators.libconfig import Path, Setting
from isolcpuset.translators.nhd_layout import Layout, Module
from isolcpuset.translators.nhd_nodes import CPU_ARCHS, GATEWAY_LABEL, VLAN_LABEL, node_rules

CONFIG_ANNOTATION = "sigproc.viasat.io/nhd_config"
GPU_ANNOTATION = "sigproc.viasat.io/nhd_gpu_devices.nvidia"  # and a number

_RX_MBUFS = 4096
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_DEFINITION = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")


def translate(text: str) -> Translation:
    root = libconfig.parse(text)
    libconfig.dump(root.value)  # what cannot be written back is refused before it is placed
    layout, topology = Layout(root), root.child("TopologyCfg")
    align = {"NUMA": "numa", "PCI": "pcie"}[topology.child("map_type").choice("NUMA", "PCI")]
    rules = node_rules(topology.child("cpu_arch").choice("ANY", *CPU_ARCHS), layout.gpu_type)
    modules = _named([module for module in layout.modules if module.cores or module.helpers])
    groups = [_group(name, module, align) for name, module in modules.items()]
    document = {
        "groups": _with_hugepages(groups, root.child("Hugepages_GB")),
        "helpers": {"cpus": len(layout.misc), "smt": layout.misc_smt},
        "gpuModel": layout.gpu_type,
    }
    request = parse_request(json.dumps(document))
    return Translation(request, partial(_fill, root, layout, modules), rules)


def _named(modules: Sequence[Module]) -> dict[str, Module]:
    """By their own names, if every one can be a group's."""
    named = {m.name: m for m in modules if _NAME.fullmatch(m.name) and m.name != "helpers"}
    return named if len(named) == len(modules) else {f"group{n}": m for n, m in enumerate(modules)}


def _first_helper(module: Module) -> int:
    """Helpers are in their group, to be on its NUMA node, but start on a core of their own."""
    count = len(module.cores)
    return count + count % 2 if module.smt and module.helpers else count


def _group(name: str, module: Module, align: str) -> dict[str, Any]:
    traffic = {"rx": f"{module.rx:.9f}", "tx": f"{module.tx:.9f}"}
    return {
        "name": name,
        "cpus": _first_helper(module) + len(module.helpers),
        "smt": module.smt,
        "gpus": len(module.gpus),
        "nics": [traffic] if module.queues else [],
        "align": align,
    }


def _with_hugepages(groups: list[dict[str, Any]], setting: Setting) -> list[dict[str, Any]]:
    """The file has one figure, and pages are booked by NUMA node: each group takes a share."""
    setting.amount(most=1 << 20)
    if not (pages := setting.integer()):
        return groups
    groups = groups or [{"name": "hugepages", "align": "none"}]
    share, rest = divmod(pages, len(groups))
    return [g | {"hugepages": {"1Gi": f"{share + (n < rest)}Gi"}} for n, g in enumerate(groups)]


def _fill(
    root: Setting, layout: Layout, modules: dict[str, Module], allocation: Allocation, node: Node
) -> dict[str, str]:
    if not all(rule.matches(node.labels) for rule in node_rules("ANY", None)):
        raise NodeError(
            f"node {node.name} has no usable {VLAN_LABEL} and {GATEWAY_LABEL}",
            hint="label it with a VLAN id and a gateway's address",
        )
    values = dict.fromkeys(layout.vlans, int(node.labels[VLAN_LABEL]))
    if allocation.helpers:
        values |= zip(layout.misc, allocation.helpers.cpus, strict=True)
    grants = {grant.name: grant for grant in allocation.groups}
    ports: list[tuple[NicGrant, Module]] = []
    for name, module in modules.items():
        cpus = _by_core(grants[name].cpus, node)
        values |= zip(module.cores, cpus, strict=False)
        values |= zip(module.helpers, cpus[_first_helper(module) :], strict=True)
        for paths, gpu in zip(module.gpus.values(), grants[name].gpus, strict=True):
            values |= dict.fromkeys(paths, gpu.index)
        ports += [(nic, module) for nic in grants[name].nics]
    config = root.value
    for path, number in values.items():
        config = libconfig.put(config, path, number)
    config = {**config, "Network_Config": _network_config(ports, values, node)}
    gpus = [gpu for grant in allocation.groups for gpu in grant.gpus]
    return {
        CONFIG_ANNOTATION: libconfig.dump(config),
        **{f"{GPU_ANNOTATION}{n}": str(gpu.index) for n, gpu in enumerate(gpus)},
        **_networks([nic for nic, _ in ports]),
    }


def _by_core(cpus: CpuSet, node: Node) -> list[int]:
    """Siblings side by side, and a part-used core last."""
    core_of = node.shape.core_of if node.shape else {}

    def order(cpu: int) -> tuple[int, int]:
        core = core_of.get(cpu, 1 << cpu)
        return -(core & cpus.bits).bit_count(), core & -core

    return sorted(cpus, key=order)


def _network_config(
    ports: Sequence[tuple[NicGrant, Module]], cpus: dict[Path, int], node: Node
) -> tuple[dict[str, Any], ...]:
    """The names and the rx and tx addresses are dummies, spelled as NHD's are."""
    entries, first = [], 0
    for nic, module in ports:
        count = len(module.queues)
        addresses = [f"10.0.{n // 256}.{n % 256}" for n in range(first, first + count)]
        entries.append(
            {
                "module": f"fake_{first}",
                "ifname": f"fake_if_{first}",
                "mac": mac_of(nic, node).upper(),
                "rxCores": [cpus[rx] for rx, _ in module.queues],
                "txCores": [cpus[tx] for _, tx in module.queues],
                "rx_mbufs": [_RX_MBUFS] * count,
                "gwIps": [node.labels[GATEWAY_LABEL]] * count,
                "txIps": addresses,
                "rxIps": addresses,
                "ts_group": True,
            }
        )
        first += count
    return tuple(entries)


def _networks(nics: Sequence[NicGrant]) -> dict[str, str]:
    """NHD's list cannot say which VF was booked, so for VFs the binder's own selection stands."""
    if not nics or any(nic.vf or not _DEFINITION.fullmatch(nic.name or "") for nic in nics):
        return {}
    return {NETWORKS_ANNOTATION: ",".join(f"{nic.name}@{nic.name}" for nic in nics)}
