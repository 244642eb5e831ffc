"""The daemon's settings."""

import grp
from pathlib import Path
from typing import Annotated

import msgspec

from isolcpuset.errors import InputError, within
from isolcpuset.parsing import reader, spelling
from isolcpuset.topology.cpuset import CpuSet, decode_hook
from isolcpuset.topology.model import Priority

DEFAULT_FILE = Path("/etc/isolcpuset/config.yaml")
NRI_SOCKET = "/run/nri/nri.sock"


class Config(msgspec.Struct, frozen=True, rename="camel"):
    #: Of this format.
    version: Annotated[int, msgspec.Meta(ge=1, le=1)] = 1
    #: The CPUs to isolate. By default the kernel's `isolcpus=`.
    isolated: CpuSet | None = None
    #: Isolated CPUs for host processes, which the labels leave out. Set it wherever pods run too:
    #: without it, a process that joins before the agent's first call may take a pod's CPUs.
    host_reserve: CpuSet = CpuSet()
    #: A group whose members may take CPUs, as root may. For a user in over 256 groups, it must be
    #: the primary one.
    host_group: str | Annotated[int, msgspec.Meta(ge=0, lt=2**32)] | None = None
    #: Lift the CFS quota of a container that joins, and of its pod, until it leaves.
    lift_quota: bool = False
    #: How often cpusets are checked. Interrupts and tasks are checked every fifth time.
    reconcile_seconds: Annotated[float, msgspec.Meta(ge=0.1, le=3600)] = 2.0
    #: Be the runtime's NRI plug-in.
    handover: bool = True
    #: The runtime's socket. The chart mounts its folder, which may not be a top-level one.
    nri_socket: Annotated[str, msgspec.Meta(pattern=r"^/[^\0]*$", max_length=107)] = NRI_SOCKET
    #: Patterns for namespaces whose pods manage GPUs, and keep their own `NVIDIA_VISIBLE_DEVICES`.
    #: The hook's must be among them.
    gpu_namespaces: tuple[str, ...] = (
        "isolcpuset",
        "kube-system",
        "gpu-operator",
        "nvidia-gpu-operator",
    )
    #: Keep joined CPUs under cpufreq's `performance` governor, with any that share their policy.
    performance_governor: bool = True
    #: The highest priority that a group may ask for.
    max_realtime: Priority = 0
    #: Device interrupts on one CPU in a second, past which its pod gets an event. 0 never tells.
    disturbed_interrupts: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 100
    #: Likewise, the run time of other tasks.
    disturbed_microseconds: Annotated[int, msgspec.Meta(ge=0, le=10**6)] = 1000

    def host_gid(self) -> int | None:
        if not isinstance(self.host_group, str):
            return self.host_group
        if self.host_group.isdecimal() and len(self.host_group) <= 10:
            return int(self.host_group)
        try:
            return grp.getgrnam(self.host_group).gr_gid
        except (KeyError, ValueError):
            raise InputError(
                f"hostGroup: there is no group {self.host_group[:40]!r}",
                hint="create it with groupadd, or give its number",
            ) from None


def load(path: Path | None) -> Config:
    """Only the default file may be absent."""
    if path is None and not DEFAULT_FILE.exists():
        return Config()
    path = path or DEFAULT_FILE
    text = reader.read_text(path, limit=1 << 20)
    with within(path):
        return parse(text)


def parse(text: str) -> Config:
    document = reader.parse_document(text)
    if document is None:
        return Config()
    known = Config.__struct_encode_fields__
    if not isinstance(document, dict):
        hint = f"the settings are {', '.join(known)}"
        raise InputError("expected one `key: value` a line", hint=hint)
    for key in map(str, document):
        if not spelling.spelled(key, known):
            raise InputError(f"unknown setting {key[:40]!r}", hint=spelling.nearest(key, known))
    given = spelling.Speller().respell(document, Config)
    try:
        return msgspec.convert(given, Config, strict=False, dec_hook=decode_hook)
    except (msgspec.ValidationError, UnicodeError) as error:
        problem, _, field = str(error).rpartition(" - at `$.")
        raise InputError(f"{field.rstrip('`')}: {problem}" if problem else field) from error
