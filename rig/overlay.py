"""The files that are fresh at each boot: the checkout's code, and the guest's configuration."""

import hashlib
import io
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

from rig import CHECKOUT, DATA
from rig.image import compile_for_guest, setup_cfg, site_packages, system_tree

PACKAGES = ("isolcpuset", "nfd_hooks", "agent")
WORKLOAD_IMAGE = "localhost/workload:rig"
WORKLOAD_ARCHIVE = "var/lib/rig/workload.tar"
DAEMON_UNIT = "isolcpuset.service"


def overlay_archive(suite: str, *, daemon: bool, unit: bool = True) -> bytes:
    """A tar archive to unpack at the guest's root."""
    archive = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=archive, mode="w") as tar:
        root = Path(folder)
        shutil.copytree(DATA / "overlay", root, dirs_exist_ok=True)
        _install_code(suite, root)
        _install_units(root, daemon=daemon, unit=unit)
        _write(root / WORKLOAD_ARCHIVE, _workload_image(suite))
        for path in sorted(root.rglob("*")):
            if path.is_symlink() or not path.is_dir():
                tar.add(path, str(path.relative_to(root)), filter=_owned_by_root)
    return archive.getvalue()


def _install_code(suite: str, root: Path) -> None:
    site, setup = root / site_packages(suite), setup_cfg()
    for package in PACKAGES:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(CHECKOUT / package, site / package, ignore=ignore)
    compile_for_guest(suite, site, "checked-hash")

    version = setup["metadata"]["version"]
    metadata = f"Metadata-Version: 2.1\nName: isolcpuset\nVersion: {version}\n"
    _write(site / f"isolcpuset-{version}.dist-info/METADATA", metadata.encode())
    for entry in setup["options.entry_points"]["console_scripts"].strip().splitlines():
        name, target = (part.strip() for part in entry.split("="))
        module, function = target.split(":")
        source = f"#!/usr/bin/python3\nfrom {module} import {function}\n"
        script = root / "usr/local/bin" / name
        _write(script, f"{source}raise SystemExit({function}())\n".encode())
        script.chmod(0o755)


def _install_units(root: Path, *, daemon: bool, unit: bool) -> None:
    units = root / "etc/systemd/system"
    if unit:
        shutil.copy(CHECKOUT / "systemd" / DAEMON_UNIT, units)
    wants = units / "multi-user.target.wants"
    wants.mkdir()
    for name in ["rig-shell.service", *([DAEMON_UNIT] if daemon else [])]:
        (wants / name).symlink_to(f"../{name}")


def _workload_image(suite: str) -> bytes:
    """An OCI archive that serves as the sandbox too.

    It holds only busybox, so it imports at once. Pods mount the node's /usr for the rest.
    """
    blobs: dict[str, bytes] = {}

    def blob(kind: str, content: object) -> dict[str, object]:
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(data).hexdigest()
        blobs[f"blobs/sha256/{digest}"] = data
        media = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media, "digest": f"sha256:{digest}", "size": len(data)}

    busybox = (system_tree(suite) / "usr/bin/busybox").read_bytes()
    links = {name: f"usr/{name}" for name in ("bin", "sbin", "lib", "lib64")}
    layer = blob("layer.v1.tar", _tar({"busybox": busybox}, links))
    settings = {
        "Cmd": ["/busybox", "sleep", "2147483647"],
        "Env": ["PATH=/usr/local/bin:/usr/bin:/usr/sbin", "LANG=C.UTF-8"],
    }
    rootfs = {"type": "layers", "diff_ids": [layer["digest"]]}
    config = blob(
        "config.v1+json",
        {"architecture": "amd64", "os": "linux", "config": settings, "rootfs": rootfs},
    )
    manifest = blob("manifest.v1+json", {"schemaVersion": 2, "config": config, "layers": [layer]})
    manifest["annotations"] = {"io.containerd.image.name": WORKLOAD_IMAGE}
    index = json.dumps({"schemaVersion": 2, "manifests": [manifest]}).encode()
    layout = b'{"imageLayoutVersion": "1.0.0"}'
    return _tar({**blobs, "index.json": index, "oci-layout": layout}, {})


def busybox_image(suite: str) -> bytes:
    """An archive that stands in for `busybox:stable`, since the guest reaches no registry."""
    busybox = (system_tree(suite) / "usr/bin/busybox").read_bytes()
    names = "sh", "env", "grep", "ip", "nproc", "sleep"
    layer = _tar({"bin/busybox": busybox}, {f"bin/{name}": "busybox" for name in names})
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    config = {"architecture": "amd64", "os": "linux", "config": {"Cmd": ["sh"]}, "rootfs": rootfs}
    manifest = [{"Config": "config.json", "RepoTags": ["busybox:stable"], "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": manifest}
    return _tar(
        {"layer.tar": layer} | {n: json.dumps(d).encode() for n, d in documents.items()}, {}
    )


def _tar(files: dict[str, bytes], links: dict[str, str]) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            tar.addfile(entry, io.BytesIO(data))
        for name, target in links.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            tar.addfile(entry)
    return archive.getvalue()


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    entry.mtime = int(entry.mtime)  # a fraction would cost each file an extended header
    return entry
