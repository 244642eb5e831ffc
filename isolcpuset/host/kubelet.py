"""The kubelet's CPU settings, from its command line and its configuration files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import psutil

from isolcpuset.parsing import reader
from isolcpuset.parsing.quantity import parse_quantity
from isolcpuset.topology.cpuset import CpuSet

ROOT = Path("/")
USUAL_CONFIG = "/var/lib/kubelet/config.yaml"
_RESERVATIONS = {"--system-reserved": "systemReserved", "--kube-reserved": "kubeReserved"}


@dataclass(frozen=True)
class Kubelet:
    policy: str
    reserved_cpus: Decimal


def find() -> Kubelet | None:
    """The running kubelet, or else the one that kubeadm has set up. None if there is neither."""
    for process in psutil.process_iter(["name", "cmdline"]):
        if process.info["name"] == "kubelet" and process.info["cmdline"]:
            own = Path(f"/proc/{process.pid}")
            # From a pod, its files are in reach only this way, which takes root.
            root = own / "root" if os.access(own / "root", os.X_OK) else ROOT
            return settings(process.info["cmdline"], cwd=own / "cwd", root=root)
    return settings(["--config", USUAL_CONFIG]) if Path(USUAL_CONFIG).exists() else None


def settings(argv: Sequence[str], *, cwd: Path = Path(), root: Path = ROOT) -> Kubelet:
    """Drop-ins outrank the main file, and flags outrank both."""

    def located(name: str) -> Path:
        return (root if name.startswith("/") else cwd) / name.lstrip("/")

    flags = _flags(argv)
    files = [located(file)] if (file := flags.get("--config")) else []
    if folder := flags.get("--config-dir"):
        files += sorted(path for path in located(folder).rglob("*.conf") if not path.is_dir())
    config: dict[str, Any] = {}
    for path in files:
        document = reader.parse_document(reader.read_text(path, limit=1 << 20))
        config = _patched(config, document) if isinstance(document, dict) else config

    reserved = Decimal(0)
    for flag, key in _RESERVATIONS.items():
        amounts = _pairs(flags[flag]) if flag in flags else config.get(key)
        if isinstance(amounts, dict):
            reserved += Decimal(parse_quantity(str(amounts.get("cpu", 0)), scale=1000)) / 1000
    if listed := str(flags.get("--reserved-cpus", config.get("reservedSystemCPUs", ""))):
        reserved = Decimal(len(CpuSet.parse(listed)))  # it replaces both amounts
    policy = flags.get("--cpu-manager-policy") or config.get("cpuManagerPolicy") or "none"
    return Kubelet(str(policy), reserved)


def _flags(argv: Sequence[str]) -> dict[str, str]:
    """The kubelet reads `_` as `-`. A repeated reservation adds its pairs to the earlier ones."""
    flags: dict[str, str] = {}
    for word, following in zip(argv, [*argv[1:], ""], strict=True):
        name, equals, value = word.partition("=")
        name, value = name.replace("_", "-"), value if equals else following
        flags[name] = f"{flags.get(name, '')},{value}" if name in _RESERVATIONS else value
    return flags


def _pairs(text: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in text.split(","))
    return {key.strip(): value for key, _, value in pairs}


def _patched(old: Any, patch: Any) -> Any:
    """A drop-in is a JSON merge patch, in which null removes a key."""
    if not isinstance(patch, dict):
        return patch
    kept = old if isinstance(old, dict) else {}
    merged = kept | {key: _patched(kept.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}
