"""The Node annotation that takes hardware out of service, as in `gpu:3 nic:ens1f0 cpu:8-9`."""

import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from isolcpuset.api.annotations import WITHDRAWN_ANNOTATION
from isolcpuset.errors import InputError
from isolcpuset.parsing.reader import plain_spaces
from isolcpuset.parsing.spelling import likest
from isolcpuset.placement.hardware.shape import Shape
from isolcpuset.placement.hardware.withdrawal import NOTHING, Withdrawal
from isolcpuset.topology.cpuset import CpuSet

#: Characters of a withdrawal.
MAX_CHARACTERS = 8192
_WHY = f"by the annotation {WITHDRAWN_ANNOTATION}"
_EXAMPLE = "write it as gpu:3 nic:ens1f0 cpu:8-9"
_KINDS = "gpu", "nic", "cpu"
_ENTRY = re.compile(r"(?:([A-Za-z]+)\s*[:=]\s*)?([^\s,;]*)")
_INDEXES = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")


def read_withdrawals(text: str, shape: Shape, uuids: Mapping[int, str]) -> tuple[Withdrawal, ...]:
    """A name without a kind is of the kind before it, as in `gpu:2,3`."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"it has over {MAX_CHARACTERS} characters", hint="use ranges, or cordon")
    found: list[Withdrawal] = []
    kind = ""
    for prefix, name in _ENTRY.findall(plain_spaces(text).strip().strip("\"'")):
        if not (prefix or name):
            continue
        kind = prefix.lower().removesuffix("s") or kind
        if prefix and kind not in _KINDS:
            hint = f"did you mean {likest(kind, _KINDS)[0]}:{name:.60}?"
            raise InputError(f"{prefix!r:.60} is no kind of hardware", hint=hint)
        if not (kind and name):
            lacking = "hardware" if kind else "kind"
            raise InputError(f"{prefix or name!r:.60} names no {lacking}", hint=_EXAMPLE)
        if kind == "gpu":
            found += _gpus(name, shape, uuids)
        else:
            found.append(_nic(name, shape) if kind == "nic" else _cpus(name, shape))
    return tuple(dict.fromkeys(found))


def faults_of(shape: Shape) -> tuple[Withdrawal, ...]:
    """What the node has withdrawn by itself."""
    gpus = shape.topology.faulty_gpus
    return tuple([Withdrawal(f"GPU {gpu.index}", gpu.reason, faulty=gpu) for gpu in gpus])


def _gpus(name: str, shape: Shape, uuids: Mapping[int, str]) -> Iterator[Withdrawal]:
    """One that has dropped out of the labels since is no mistake."""
    faulty = shape.topology.faulty_gpus
    last = max([*shape.gpu_bits, *(gpu.index for gpu in faulty)], default=-1)
    names = {uuid: index for index, uuid in uuids.items()}
    names |= {gpu.address: gpu.index for gpu in shape.gpus if gpu.address}
    names |= {own: gpu.index for gpu in faulty for own in (gpu.uuid, gpu.address) if own}
    indexes = [index for own, index in names.items() if own.lower() == name.lower()]
    if span := _INDEXES.fullmatch(name):
        indexes = [*range(int(span[1]), int(span[2] or span[1]) + 1)]
    if not indexes or indexes[-1] > last:
        hint = f"its GPUs are 0 to {last}" if last >= 0 else "it has none"
        if names and not span:
            hint += f"; did you mean {likest(name, names)[0]}?"
        raise InputError(f"the node has no GPU {name!r:.60}", hint=hint)
    for index in filter(shape.gpu_bits.__contains__, indexes):
        yield Withdrawal(f"GPU {index}", _WHY, replace(NOTHING, gpus=shape.gpu_bits[index]))


def _nic(name: str, shape: Shape) -> Withdrawal:
    """With all of its VFs, unless it names one."""
    nics = shape.topology.nics
    names = {own: nic.address for nic in nics for own in (nic.name, nic.rdma, nic.address) if own}
    names |= {vf: vf for nic in nics for vf in nic.vfs}
    spellings = name, name.lower(), f"0000:{name.lower()}"
    if not (address := next(filter(None, map(names.get, spellings)), None)):
        hint = f"did you mean {likest(name, names)[0]}?" if names else "it has none"
        raise InputError(f"the node has no NIC {name!r:.60}", hint=hint)
    slots = []
    if slot := shape.port_by_label.get(address):
        port, mask = slot
        slots.append((port, mask & (1 << len(shape.ports[port].slots)) - 1))
    return Withdrawal(f"NIC {name}", _WHY, replace(NOTHING, slots=tuple(slots)))


def _cpus(name: str, shape: Shape) -> Withdrawal:
    """One that has gone offline is no mistake."""
    cpus, last = CpuSet.parse(name), max(shape.topology.online())
    if not cpus or max(cpus) > last:
        raise InputError(f"the node has no CPU {name!r:.60}", hint=f"its CPUs are 0 to {last}")
    cores = sum({shape.core_of.get(cpu, 0) for cpu in cpus})
    return Withdrawal(f"CPU {cpus}", _WHY, replace(NOTHING, cpus=cores))
