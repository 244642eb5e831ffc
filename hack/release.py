"""`python -m hack.release`: the wheel, the sdist, the image and the chart, with one version."""

import hashlib
import shutil
import sys
import tempfile
from pathlib import Path

import click

from isolcpuset.command import execute
from rig import CHECKOUT
from rig.chart import CHART, helm
from rig.container import build_image, copy_source
from rig.image import setup_cfg
from rig.process import interrupt_on_sigterm, run, say


@click.command("python -m hack.release")
@click.option("--base", metavar="IMAGE", help="Default: a Debian 12 that is made with mmdebstrap.")
@click.option(
    "--output", type=click.Path(file_okay=False, path_type=Path), default=CHECKOUT / "dist"
)
def command(base: str | None, output: Path) -> None:
    """Build everything with the version of setup.cfg. Nothing is written unless all is built."""
    interrupt_on_sigterm()
    version = setup_cfg()["metadata"]["version"]
    with tempfile.TemporaryDirectory() as scratch:
        source, built = Path(scratch, "source"), Path(scratch, "built")
        copy_source(source)
        say(f"Building isolcpuset {version}")
        run(sys.executable, "-m", "build", f"--outdir={built}", source)
        versions = f"--version={version}", f"--app-version={version}"
        helm("package", CHART, *versions, f"--destination={built}")
        build_image(source, version, built / f"isolcpuset-image-{version}.tar", base=base)
        sums = (f"{_digest(path)}  {path.name}\n" for path in sorted(built.iterdir()))
        (built / "SHA256SUMS").write_text("".join(sums))
        output.mkdir(parents=True, exist_ok=True)
        for path in sorted(built.iterdir()):
            shutil.move(path, output / path.name)
            click.echo(output / path.name)


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


if __name__ == "__main__":
    execute(command)
