"""The Helm chart. `python -m rig.chart` renders the plain manifests of deploy/ from it."""

import os
import re
import tempfile
from pathlib import Path

from rig import CHECKOUT
from rig.accounts import DEPLOY, NAMESPACE
from rig.process import run
from rig.tools import tool

CHART = DEPLOY / "helm" / "isolcpuset"
RELEASE = "isolcpuset"

_WEBHOOK = ("webhook.enabled=true", "webhook.tls.secretName=webhook-tls")  # no key is committed
# The values under which each template becomes the file of its name.
_MANIFESTS = {
    "rbac.yaml": ("createNamespace=true",),
    "policy.yaml": (),
    "node.yaml": (),
    "binder.yaml": (),
    "rbac-nfd.yaml": ("hook.publish=nodeFeature",),
    "webhook.yaml": _WEBHOOK,
    "webhook-server.yaml": _WEBHOOK,
    "extender.yaml": ("extender.enabled=true",),
    "reset.yaml": ("reset=true",),
}


def helm(*arguments: object, kubeconfig: Path | None = None) -> str:
    """It sees neither the user's cluster nor the user's Helm settings."""
    with tempfile.TemporaryDirectory() as home:
        environment = {"HOME": home, "PATH": os.environ["PATH"]}
        environment["KUBECONFIG"] = str(kubeconfig or os.devnull)
        return run(tool("helm"), *arguments, env=environment)


def template(*options: object) -> str:
    where = (f"--namespace={NAMESPACE}", "--kube-version=1.34.0")
    return helm("template", RELEASE, CHART, *where, *options)


def manifest(name: str) -> str:
    values = (f"--set={value}" for value in _MANIFESTS[name])
    text = template(f"--show-only=templates/{name}", *values)
    body = re.sub(r"^# Source: .*\n", "", text, flags=re.MULTILINE).removeprefix("---\n")
    body = re.sub(r"\n+---\n+", "\n---\n", body).strip()
    return f"# Rendered from {CHART.relative_to(CHECKOUT)} by `make manifests`.\n{body}\n"


def manifests() -> dict[Path, str]:
    return {DEPLOY / name: manifest(name) for name in _MANIFESTS}


if __name__ == "__main__":
    for path, text in manifests().items():
        path.write_text(text)
