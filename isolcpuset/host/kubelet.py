"""The kubelet's CPU settings, from its command line and its configuration files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import psutil

from isolcpuset import reader
from isolcpuset.errors import InputError
from isolcpuset.host import sysfs
from isolcpuset.topology.cpuset import CpuSet

USUAL_CONFIG = "/var/lib/kubelet/config.yaml"


@dataclass(frozen=True)
class Kubelet:
    policy: str
    reserved_cpus: Decimal


def find() -> Kubelet | None:
    """The running kubelet, or else the one that kubeadm has set up. None if there is neither."""
    for process in psutil.process_iter(["name", "cmdline"]):
        if process.info["name"] == "kubelet" and process.info["cmdline"]:
            return settings(process.info["cmdline"])
    return settings(["--config", USUAL_CONFIG]) if Path(USUAL_CONFIG).exists() else None


def settings(argv: Sequence[str]) -> Kubelet:
    """Drop-ins outrank the main file, and flags outrank both."""
    flags = {}
    for word, following in zip(argv, [*argv[1:], ""], strict=True):
        name, equals, value = word.partition("=")
        flags[name] = value if equals else following
    files = [flags["--config"]] if "--config" in flags else []
    if folder := flags.get("--config-dir"):
        files += [f"{folder}/{name}" for name in sysfs.entries(folder) if name.endswith(".conf")]
    config: dict[str, Any] = {}
    for file in files:
        document = reader.parse_document(reader.read_text(file, limit=1 << 20))
        for key, value in document.items() if isinstance(document, dict) else ():
            both = isinstance(value, dict) and isinstance(config.get(key), dict)
            config[key] = config[key] | value if both else value

    reserved = Decimal(0)
    for flag, key in (("--system-reserved", "systemReserved"), ("--kube-reserved", "kubeReserved")):
        amounts = (
            dict(re.findall(r"(\w+)=([^,]+)", flags[flag])) if flag in flags else config.get(key)
        )
        if isinstance(amounts, dict):
            reserved += _cpus(str(amounts.get("cpu", 0)))
    if listed := flags.get("--reserved-cpus", config.get("reservedSystemCPUs")):
        reserved = Decimal(len(CpuSet.parse(str(listed))))  # it replaces both amounts
    policy = flags.get("--cpu-manager-policy") or config.get("cpuManagerPolicy") or "none"
    return Kubelet(str(policy), reserved)


def _cpus(quantity: str) -> Decimal:
    if not (match := re.fullmatch(r"(\d*\.?\d+)(m?)", quantity.strip())):
        raise InputError(f"{quantity!r} is not an amount of CPU", hint="write 2 or 1500m")
    return Decimal(match[1]) / (1000 if match[2] else 1)
