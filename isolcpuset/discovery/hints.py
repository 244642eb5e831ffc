"""What an operator can tell discovery, and the flags that every discovering command shares."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click

from isolcpuset.command import FILE

root_option = click.option(
    "--root",
    type=click.Path(exists=True, path_type=Path),
    help="Read a capture, or a folder that holds sys/ and proc/, not this machine.",
)
_OPTIONS = (
    click.option(
        "--nvidia-smi", type=FILE, help="Take NVLink from a saved `nvidia-smi topo -m`, not NVML."
    ),
    click.option(
        "--nccl-xml", type=FILE, help="Take the PCIe tree that a VM hides from an NCCL topology."
    ),
    click.option(
        "--include-nic",
        metavar="GLOB",
        multiple=True,
        help="Offer only NICs with such a name or PCI address. May be repeated.",
    ),
    click.option(
        "--exclude-nic",
        metavar="GLOB",
        multiple=True,
        help="Offer no NIC with such a name or PCI address. May be repeated.",
    ),
)


@dataclass(frozen=True, kw_only=True)
class Hints:
    nvidia_smi: Path | None = None
    nccl_xml: Path | None = None
    include_nic: tuple[str, ...] = ()
    exclude_nic: tuple[str, ...] = ()


NO_HINTS = Hints()


def hint_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a click command, which receives them as one argument, `hints`."""

    @wraps(command)
    def with_hints(**arguments: Any) -> None:
        hints = Hints(**{name: arguments.pop(name) for name in vars(NO_HINTS)})
        command(hints=hints, **arguments)

    for option in reversed(_OPTIONS):
        option(with_hints)
    return with_hints
