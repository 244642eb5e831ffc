"""Which pod holds each GPU, VF and whole NIC of this node. The daemon's books have only CPUs."""

from msgspec import Struct

from isolcpuset.api.allocation import Allocation
from isolcpuset.kube.watch import Identity


class Device(Struct, frozen=True):
    name: str
    uuid: str | None = None

    def is_same(self, other: "Device") -> bool:
        """A GPU's index may change at boot, so UUIDs decide where both are known."""
        return self.uuid == other.uuid if self.uuid and other.uuid else self.name == other.name


def devices_of(allocation: Allocation) -> tuple[Device, ...]:
    gpus = [gpu for group in allocation.groups for gpu in group.gpus]
    nics = [nic for group in allocation.groups for nic in group.nics]
    return (
        *(Device(f"GPU {gpu.index}", gpu.uuid) for gpu in gpus),
        *(Device(f"VF {n.vf}" if n.vf else f"NIC {n.address or n.name}") for n in nics),
    )


class Holders:
    """In a clash the holder wins, and among newcomers the one that asked first."""

    def __init__(self) -> None:
        self._held: dict[str, tuple[Identity, tuple[Device, ...]]] = {}
        self._waiting: dict[str, tuple[Identity, tuple[Device, ...]]] = {}

    def ask(self, pod: Identity, devices: tuple[Device, ...]) -> None:
        if self._held.get(pod.uid) != (pod, devices):
            self._held.pop(pod.uid, None)
            self._waiting[pod.uid] = pod, devices

    def release(self, uid: str) -> None:
        self._held.pop(uid, None)
        self._waiting.pop(uid, None)

    def settle(self) -> dict[str, str]:
        """Admit every waiting pod whose devices are free. Says, by UID, why the others wait."""
        refused = {}
        for uid, (_, devices) in list(self._waiting.items()):
            if clash := self._clash(devices):
                refused[uid] = clash
            else:
                self._held[uid] = self._waiting.pop(uid)
        return refused

    def _clash(self, wanted: tuple[Device, ...]) -> str | None:
        for holder, held in self._held.values():
            for device in wanted:
                if any(map(device.is_same, held)):
                    return f"{device.name} is held by {holder}"
        return None
