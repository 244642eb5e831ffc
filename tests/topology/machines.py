"""Topologies for the codecs: random ones, and the largest that labels must hold."""

import random
import uuid
from itertools import combinations

from hypothesis import strategies as st

from isolcpuset.topology.address import address_text
from isolcpuset.topology.cpuset import CpuSet
from isolcpuset.topology.model import (
    Cpu,
    Gpu,
    Hugepages,
    Nic,
    NumaNode,
    NvLink,
    PciDevice,
    Topology,
    Vf,
)

small = st.integers(0, 300)
maybe = st.none() | small
words = st.none() | st.text(max_size=80)
rates = st.none() | st.floats(0, 1600)
addresses = st.integers(0, (1 << 48) - 1).map(address_text)


@st.composite
def topologies(draw):
    def some(strategy, most=4, **options):
        return tuple(draw(st.lists(strategy, max_size=most, **options)))

    ids = some(st.integers(0, 8191), 20, min_size=1, unique=True)
    gpus = tuple(
        Gpu(n, draw(st.sampled_from([None, address])), draw(maybe), draw(words), f"GPU-{n}")
        for n, address in enumerate(some(addresses, unique=True))
    )
    functions = some(addresses, 12, unique=True)
    nics = tuple(
        Nic(
            functions[n],
            draw(st.sampled_from([None, f"eth{n}"])),
            draw(rates),
            vfs := functions[n + 1 : n + 4],
            mac=draw(words),
            withheld=draw(words),
            vf_details=tuple(Vf(vf, draw(words), draw(maybe)) for vf in vfs[1:]),
        )
        for n in range(0, len(functions), 4)
    )
    return Topology(
        cpus=tuple(Cpu(n, draw(small), draw(maybe), draw(maybe), draw(maybe)) for n in ids),
        isolated=CpuSet(some(st.sampled_from(ids), 20)),
        cpu_model=draw(st.none() | st.text(min_size=1, max_size=80)),
        hugepages=tuple(Hugepages(n, "2Mi", draw(small)) for n in some(small, unique=True)),
        pci=tuple(
            PciDevice(
                address,
                numa=draw(maybe),
                gbps=draw(rates),
                bridges=some(addresses, unique=True),
                acs_redirect=draw(st.none() | st.booleans()),
            )
            for address in functions
        ),
        gpus=gpus,
        nvlinks=tuple(NvLink(pair, draw(small)) for pair in combinations(range(len(gpus)), 2)),
        nics=nics,
        numa_nodes=tuple(NumaNode(n, draw(maybe)) for n in some(small, unique=True)),
    )


def giant(serial=0):
    """512 CPUs, 16 GPUs and 1,024 VFs. Only UUIDs and MACs depend on `serial`."""
    rng = random.Random(serial)
    pci, gpus, nics = [], [], []
    for n in range(16):
        bus, numa = n * 15 + 1, n // 2
        switch = (address_text(bus << 8), address_text(bus + 1 << 8))
        down = [(*switch, address_text(bus + 2 << 8 | slot << 3)) for slot in (0, 8)]
        gpu, pf = address_text(bus + 3 << 8), address_text(bus + 4 << 8)
        vfs = tuple(address_text((bus + 4 << 8) + 2 + vf) for vf in range(64))
        pci += [PciDevice(switch[1], "0604", "1000", numa, 504.1, switch[:1])]
        pci += [PciDevice(gpu, "0302", "10de", numa, 504.1, down[0])]
        pci += [PciDevice(address, "0200", "15b3", numa, 504.1, down[1]) for address in (pf, *vfs)]
        name = f"GPU-{uuid.UUID(int=rng.getrandbits(128))}"
        gpus.append(Gpu(n, gpu, n * 7 % 16, "NVIDIA H100 80GB HBM3", name))
        details = tuple(Vf(vf, "mlx5_core", 100 + n * 64 + i) for i, vf in enumerate(vfs))
        mac = rng.randbytes(6).hex(":")
        nics.append(
            Nic(pf, f"ens{n}np0", 400, vfs, mac, "up", None, "mlx5_core", f"mlx5_{n}", n, details)
        )
    return Topology(
        cpus=tuple(
            Cpu(n, n % 256, n % 256 // 128, n % 256 // 32, n % 256 // 8) for n in range(512)
        ),
        isolated=CpuSet.parse("0-511") - CpuSet.parse("0-511:2/32"),
        cpu_model="AMD EPYC 9755 128-Core Processor",
        hugepages=tuple(Hugepages(n, size, 64) for n in range(8) for size in ("2Mi", "1Gi")),
        pci=tuple(pci),
        gpus=tuple(gpus),
        nvlinks=tuple(NvLink(pair, 18) for pair in combinations(range(16), 2)),
        nics=tuple(nics),
        numa_nodes=tuple(NumaNode(n, 189) for n in range(8)),
    )
