"""From the far ends of each GPU's NVLinks to the pairs that `nvidia-smi topo -m` shows."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import combinations

from isolcpuset.topology.address import ADDRESS
from isolcpuset.topology.model import Gpu, NvLink

SWITCH = "switch"


def bus_id(text: str) -> str | None:
    """NVIDIA's tools write an address in capitals, with a domain of eight digits."""
    address = re.sub(r"^0{1,4}(?=[0-9a-f]{4,7}:)", "", text.strip().lower())
    return address if ADDRESS.fullmatch(address) else None


def pair_up(gpus: Iterable[Gpu], ends: Mapping[str, Counter[str]]) -> tuple[NvLink, ...]:
    """`ends` counts, by a GPU's address, its links to each address and to `SWITCH`.

    A machine's NVSwitches form one fabric, so two GPUs need not be wired to the same ones.
    """
    wired = sorted((gpu.index, gpu.address) for gpu in gpus if gpu.address and gpu.address in ends)
    pairs = []
    for (i, a), (j, b) in combinations(wired, 2):
        if links := max(ends[a][b], ends[b][a]) + min(ends[a][SWITCH], ends[b][SWITCH]):
            pairs.append(NvLink((i, j), links))
    return tuple(pairs)
