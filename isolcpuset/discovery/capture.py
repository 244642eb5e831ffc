"""A capture: what discovery read, as a tar archive of `sys/`, `proc/` and `run/`."""

import io
import os
import posixpath
import re
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from lzma import LZMAError
from pathlib import Path

from isolcpuset.discovery.redaction import Redaction
from isolcpuset.errors import InputError
from isolcpuset.files import scratch_folder, write_output
from isolcpuset.host.cpus import MODEL_FIELDS, kernel_arguments

#: Files in a capture.
MAX_MEMBERS = 500_000
#: A capture, unpacked.
MAX_BYTES = 1 << 30
_MAX_HOPS = 40  # the kernel's own limit on links in one path
_HINT = "`isolcpuset topology --capture FILE` makes one"


def save(path: Path, root: Path, journal: Mapping[str, bytes | None]) -> None:
    write_output(path, packed(root, journal, {}))


def packed(
    root: Path,
    journal: Mapping[str, bytes | None],
    more: Mapping[str, bytes],
    redaction: Redaction | None = None,
) -> bytes:
    """What `sysfs.recording` collected, and `more`. Files that were only listed are left out."""
    links: dict[str, str] = {}
    members: dict[str, bytes | None] = dict(more)
    for seen, content in journal.items():
        name = _resolve(root, os.path.relpath(seen, root), links)
        if name and content is not None:
            members[name] = _scrubbed(name, content)
        elif name and (root / name).is_dir():
            members.setdefault(name, None)
    if redaction:
        text, file = redaction.text, redaction.file
        members = {text(name): each and file(name, each) for name, each in sorted(members.items())}
        links = {text(name): text(target) for name, target in sorted(links.items())}
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name in sorted(members.keys() | links.keys()):
            member, content = tarfile.TarInfo(name), members.get(name)
            if name in links:
                member.type, member.linkname = tarfile.SYMTYPE, links[name]
            elif content is None:
                member.type, member.mode = tarfile.DIRTYPE, 0o755
            else:
                member.size = len(content)
            archive.addfile(member, io.BytesIO(content or b""))
    return data.getvalue()


@contextmanager
def opened(root: Path | None) -> Iterator[Path]:
    """This machine, a folder as it is, or an archive unpacked for the length of the block."""
    if root is None or root.is_dir():
        yield root or Path("/")
        return
    with scratch_folder() as scratch:
        folder = Path(scratch).resolve()
        try:
            _unpack(root, folder)
        except (tarfile.TarError, EOFError, ValueError, zlib.error, LZMAError, OSError) as error:
            cause = "it is no tar archive" if "\n" in str(error) else error
            cause = getattr(error, "strerror", None) or cause
            raise InputError(f"cannot unpack {root}: {cause}", hint=_HINT) from error
        # Other tools' captures keep the tree in a folder of its own.
        yield next((tree for tree in folder.iterdir() if (tree / "sys/devices").is_dir()), folder)


def _scrubbed(name: str, content: bytes) -> bytes:
    """Cut down to what discovery uses, where the rest could identify a machine."""
    text = content.decode(errors="replace")
    match name.split("/"):
        case ["proc", *_, "cpuinfo"]:  # Arm, POWER and s390 give a serial number here
            lines = dict.fromkeys(text.splitlines())
            text = "\n".join(line for line in lines if line.split(":")[0].strip() in MODEL_FIELDS)
        case ["proc", *_, "cmdline"]:
            text = " ".join(filter(re.compile(r"isolcpus=\S*").fullmatch, kernel_arguments(text)))
        case ["proc", *_, "route"]:
            # Only whether an address is zero matters. The first word may be an interface's name.
            text = re.sub(r"(?<=\s)(?!0+\s)[0-9A-F]{8}(?=\s)", "FFFFFFFF", text)
        case ["proc", *_, "ipv6_route"]:
            text = re.sub(r"\b[0-9a-f]{32}\b", "0" * 32, text)
        case _:
            return content
    return f"{text}\n".encode()


def _resolve(root: Path, path: str, links: dict[str, str]) -> str | None:
    """Where a path leads, below the root, adding to `links` each link on the way."""
    name, parts, hops = "", path.split("/"), 0
    while parts:
        name = posixpath.normpath(posixpath.join(name, parts.pop(0)))
        if name.split("/")[0] in ("..", "") or hops > _MAX_HOPS:
            return None
        if name in links or (root / name).is_symlink():
            links[name] = links.get(name) or os.readlink(root / name)
            name, parts, hops = posixpath.dirname(name), links[name].split("/") + parts, hops + 1
    return name


def _unpack(path: Path, folder: Path) -> None:
    """Links come last, so nothing is written through one, and none may lead out of the folder."""
    links: dict[Path, str] = {}
    size = 0
    with tarfile.open(path) as archive:
        for count, member in enumerate(archive):
            size += member.size
            if count >= MAX_MEMBERS or size > MAX_BYTES:
                raise ValueError(f"it holds over {MAX_MEMBERS} files or {MAX_BYTES} bytes")
            target = Path(os.path.normpath(folder / member.name.lstrip("/")))
            if not target.is_relative_to(folder):
                raise ValueError(f"{member.name!r} lies outside it")
            (target if member.isdir() else target.parent).mkdir(parents=True, exist_ok=True)
            if member.issym():
                links[target] = member.linkname
            elif member.isfile() and (file := archive.extractfile(member)):
                target.write_bytes(file.read())
    for link, text in links.items():
        plain = os.path.normpath(text)  # `..` only leads, so it never follows another link
        if Path(os.path.normpath(link.parent / plain)).is_relative_to(folder) and not link.exists():
            link.symlink_to(plain)
