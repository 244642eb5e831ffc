"""`pigeon.cfg` and Pigeon's environment variables."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from isolcpuset.errors import InputError, within
from isolcpuset.parsing.reader import read_text
from isolcpuset.placement.plugins.objectives import NAMES, RESOURCES

_LEVELS = "TRACE", "DEBUG", "INFO", "WARN", "WARNING", "ERROR", "ALERT"


class Settings(Struct, frozen=True, kw_only=True):
    objective: str = NAMES[0]
    prime: int = 0
    resources: int = 2
    port: int = 80
    log_level: str = "INFO"
    period: int = 60
    cluster: str = ""

    @property
    def logging_level(self) -> str:
        """Python's logging knows the other names as they are."""
        return {"TRACE": "DEBUG", "ALERT": "CRITICAL"}.get(self.log_level, self.log_level)


def _one_of(choices: Iterable[str]) -> Callable[[str], str]:
    known = {choice.lower(): choice for choice in choices}

    def parse(text: str) -> str:
        if text.lower() not in known:
            hint = f"use one of {', '.join(known.values())}"
            raise InputError(f"{text[:40]!r} is not a known value", hint=hint)
        return known[text.lower()]

    return parse


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (re.fullmatch(r"[0-9]{1,9}", text) and least <= int(text) <= most):
            raise InputError(
                f"{text[:40]!r} is not a whole number from {least} to {most}", hint="write one"
            )
        return int(text)

    return parse


_Parsers = dict[str, tuple[str, Callable[[str], object]]]
_KEYS: _Parsers = {
    "policyObjective": ("objective", _one_of(NAMES)),
    "policyResourceIndex": ("prime", _whole(0, len(RESOURCES) - 1)),
}
_VARIABLES: _Parsers = {
    "POLICY_OBJECTIVE": ("objective", _one_of(NAMES)),
    "NUM_RESOURCES": ("resources", _whole(1, len(RESOURCES))),
    "HTTP_PORT": ("port", _whole(0, 65535)),
    "LOG_LEVEL": ("log_level", _one_of(_LEVELS)),
    "ANNOTATE_FREQ": ("period", _whole(1, 86400)),
    "CLUSTER_CONF": ("cluster", _one_of(["in-cluster", "out-of-cluster"])),
}


def load_settings(path: Path | None, environ: Mapping[str, str]) -> Settings:
    """The environment overrides the file. An empty variable is an unset one."""
    values = _read_file(path) if path else {}
    for variable, (name, parse) in _VARIABLES.items():
        if text := environ.get(variable, "").strip():
            with within(variable):
                values[name] = parse(text)
    return Settings(**values)


def kubeconfig_for(cluster: str) -> str | None:
    """What CLUSTER_CONF asks for. None leaves the client its usual order."""
    if cluster == "out-of-cluster" and not os.environ.get("KUBECONFIG"):
        return "~/.kube/config"
    if cluster == "in-cluster" and not os.environ.get("KUBERNETES_SERVICE_HOST"):
        raise InputError(
            "CLUSTER_CONF is in-cluster, but this is not a pod",
            hint="set it to out-of-cluster, or pass --kubeconfig",
        )
    return None


def _read_file(path: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for number, line in enumerate(read_text(path, limit=1 << 20).split("\n"), 1):
        if not (text := line.partition("#")[0].strip()):
            continue
        place = f"{path}: line {number}"
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"{place}: {text[:40]!r} has no `=`", hint="write `key = value`")
        if key not in _KEYS:
            raise InputError(f"{place}: unknown key {key[:40]!r}", hint=f"use {' or '.join(_KEYS)}")
        name, parse = _KEYS[key]
        if name in values:
            raise InputError(f"{place}: {key} appears twice", hint="keep one")
        with within(f"{place}: {key}"):
            values[name] = parse(value)
    return values
