"""Access Control Services: whether a switch port sends peer-to-peer traffic up to the host."""

import os
import struct
from contextlib import suppress
from pathlib import Path

from isolcpuset.host import sysfs

_FIRST_EXTENDED = 0x100
_HEADER = struct.Struct("<IHH")  # of a capability, with ACS's capability and control registers
_ACS = 0x000D
# P2P request redirect, completion redirect and egress control: the bits that make the kernel's
# own peer-to-peer DMA route through the host bridge (drivers/pci/p2pdma.c).
_REDIRECTS = 0x04 | 0x08 | 0x20


def redirects(config: Path) -> bool:
    """False where it cannot be read: only CAP_SYS_ADMIN sees past the first 64 bytes."""
    offset, visited = _FIRST_EXTENDED, set()
    # Each word is a bus cycle, so only the capabilities' headers are read.
    with suppress(OSError, struct.error), open(config, "rb", buffering=0) as file:
        while offset >= _FIRST_EXTENDED and offset not in visited:
            visited.add(offset)
            header, offered, control = _HEADER.unpack(os.pread(file.fileno(), _HEADER.size, offset))
            if header & 0xFFFF == _ACS:
                # The rest of the configuration space holds the card's serial number.
                sysfs.note(config, bytes(_FIRST_EXTENDED) + _HEADER.pack(_ACS, offered, control))
                return bool(control & _REDIRECTS)
            offset = header >> 20 & 0xFFC
    return False
