"""Usage: conda_install.py PREFIX CACHE PACKAGE...

Installs conda-forge packages through py-rattler, and prints "installed" once they are whole.
"""

import asyncio
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(prefix: str, cache: str, *packages: str) -> None:
    gateway = Gateway(cache_dir=Path(cache))
    records = await solve(
        ["conda-forge"], packages, gateway=gateway, virtual_packages=VirtualPackage.detect()
    )
    await install(records, target_prefix=prefix, cache_dir=Path(cache), show_progress=False)
    print("installed", flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
