"""What a file in NHD's form asks of a node's labels."""

import re

from isolcpuset.placement.model.selectors import Requirement
from isolcpuset.topology.labels import PREFIX

VLAN_LABEL = "DATA_PLANE_VLAN"
GATEWAY_LABEL = "DATA_DEFAULT_GW"
GPU_TYPES = ("ANY", "V100", "1080", "1080Ti", "2080", "2080Ti")

# Intel's numbering of Xeons, and the code names that QEMU's models carry. The second digit of a
# Scalable is its generation. Cascade Lake is a stepping of Skylake, for which NHD has no name.
_SCALABLE = "(Bronze|Silver|Gold|Platinum)-[3-9]"
CPU_ARCHS = {
    "HASWELL": r"E[357]-\d{4}[A-Z]?-?v3\b|Haswell",
    "BROADWELL": r"E[357]-\d{4}[A-Z]?-?v4\b|\bD-1[56]\d\d|Broadwell",
    "SKYLAKE": rf"{_SCALABLE}[12]\d\d|E3-\d{{4}}[A-Z]?-?v5\b|\bD-21\d\d|Skylake|Cascadelake",
    "COOPER_LAKE": rf"{_SCALABLE}3\d\dH|Cooperlake",
    "ICE_LAKE": rf"{_SCALABLE}3\d\d(?!H)|\bD-[12][78]\d\d|Icelake",
}


class _Search(Requirement, frozen=True):
    """Kubernetes' operators can only list a label's values, and model names are too many."""

    def admits(self, value: str | None) -> bool:
        return bool(re.search(self.values[0], value or "", re.IGNORECASE))


def node_rules(cpu_arch: str, gpu_type: str | None) -> tuple[Requirement, ...]:
    rules = [
        Requirement(VLAN_LABEL, "Gt", ("-1",)),
        Requirement(VLAN_LABEL, "Lt", ("4096",)),
        _Search(GATEWAY_LABEL, "Search", (".",)),
    ]
    if cpu_arch != "ANY":
        rules.append(_Search(f"{PREFIX}cpu-model", "Search", (CPU_ARCHS[cpu_arch],)))
    if gpu_type in ("1080", "2080"):  # as a gpuModel, each names the Ti too
        rules.append(_Search(f"{PREFIX}gpu-model", "Search", (rf"{gpu_type}(?!-?Ti)",)))
    return tuple(rules)
