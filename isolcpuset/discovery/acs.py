"""Access Control Services: whether a switch port sends peer-to-peer traffic up to the host."""

import os
import struct
from pathlib import Path

from isolcpuset.host import sysfs

_FIRST_EXTENDED = 0x100
_ACS = 0x000D
# P2P request redirect, completion redirect and egress control: the bits that make the kernel's
# own peer-to-peer DMA route through the host bridge (drivers/pci/p2pdma.c).
_REDIRECTS = 0x04 | 0x08 | 0x20


def redirects(config: Path) -> bool:
    """False where it cannot be read: only CAP_SYS_ADMIN sees past the first 64 bytes."""
    try:
        file = os.open(config, os.O_RDONLY)
        try:
            registers = _find(file)
        finally:
            os.close(file)
    except OSError:
        return False
    if registers is None:
        return False
    # The rest of the configuration space holds the card's serial number.
    sysfs.note(config, bytes(_FIRST_EXTENDED) + struct.pack("<IHH", _ACS, *registers))
    return bool(registers[1] & _REDIRECTS)


def _find(file: int) -> tuple[int, int] | None:
    """The capability and control registers. Each word is a bus cycle, so only headers are read."""
    offset, visited = _FIRST_EXTENDED, set()
    while offset >= _FIRST_EXTENDED and offset not in visited:
        visited.add(offset)
        data = os.pread(file, 8, offset)
        if len(data) < 8:
            break
        header, capability, control = struct.unpack("<IHH", data)
        if header & 0xFFFF == _ACS:
            return capability, control
        offset = header >> 20 & 0xFFC
    return None
