"""GPUs, from sysfs and the NVIDIA driver's procfs files."""

import re
from collections.abc import Iterable
from pathlib import Path

from isolcpuset.host import pci, sysfs
from isolcpuset.topology.model import Gpu, PciDevice

NVIDIA_GPUS = "proc/driver/nvidia/gpus"

_NVIDIA, _AMD, _INTEL = "10de", "1002", "8086"
_3D_CONTROLLER = "0302"
_INTEL_INTEGRATED = "0000:00:02.0"
_AMD_CONSOLES = ("0x4752", "0x515e")  # Rage XL and ES1000, the server consoles of their day


def read_gpus(root: Path, devices: Iterable[PciDevice]) -> tuple[Gpu, ...]:
    """Indexed in PCI order, as nvidia-smi does. Minor numbers follow no such order."""
    addresses = [device.address for device in devices if _is_gpu(root, device)]
    return tuple(_read_gpu(root, index, address) for index, address in enumerate(addresses))


def _is_gpu(root: Path, device: PciDevice) -> bool:
    """A BMC's or a hypervisor's display has the class of a GPU, so the vendor has to tell."""
    if not pci.has_class(device, pci.DISPLAY + pci.ACCELERATOR):
        return False
    folder = root / pci.DEVICES / device.address
    if pci.is_vf(folder):
        return False
    if device.device_class == _3D_CONTROLLER or (root / NVIDIA_GPUS / device.address).is_dir():
        return True
    if device.vendor == _AMD:  # Instinct MI300 is of the accelerator class
        return sysfs.read(folder / "device") not in _AMD_CONSOLES
    return pci.has_class(device, pci.DISPLAY) and (
        device.vendor == _NVIDIA
        or (device.vendor == _INTEL and device.address != _INTEL_INTEGRATED)
    )


def _read_gpu(root: Path, index: int, address: str) -> Gpu:
    text = sysfs.read(root / NVIDIA_GPUS / address / "information") or ""
    lines = (line.partition(":") for line in text.splitlines())
    # Until it has initialized a GPU, the driver prints "Unknown" and question marks.
    facts = {key: value.strip() for key, _, value in lines if "?" not in value}
    model = facts.get("Model") or sysfs.read(root / pci.DEVICES / address / "product_name")
    minor = facts.get("Device Minor", "")
    return Gpu(
        index,
        address,
        minor=int(minor) if re.fullmatch(r"[0-9]{1,4}", minor) else None,
        model=model if model and model != "Unknown" else None,
        uuid=facts.get("GPU UUID") or None,
    )
