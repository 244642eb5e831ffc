"""Each YAML block of the manual is given to whatever would read it."""

import json
import subprocess

import jsonschema
import pytest
import yaml

from isolcpuset.api.annotations import GANG, REQUEST_ANNOTATION
from isolcpuset.api.gang import parse_gang
from isolcpuset.api.request import parse_request
from isolcpuset.manifests.config import parse_config
from isolcpuset.manifests.files import read_dump, resolve
from isolcpuset.manifests.prepare import prepare
from rig import CHECKOUT
from rig.chart import template
from rig.tools import tool
from tests.examples.manual import EXAMPLES, PAGES, blocks
from tests.examples.test_readme import isolcpuset

TUTORIAL = sorted((EXAMPLES / "tutorial").glob("*.yaml"))
DOCUMENTS = [
    pytest.param(document, id=str(page.relative_to(CHECKOUT)))
    for page in PAGES + TUTORIAL
    for text in ([page.read_text()] if page in TUTORIAL else blocks(page.read_text(), "yaml"))
    for document in yaml.safe_load_all(text)
]


def conforms(document, name):
    schema = json.loads((CHECKOUT / f"docs/reference/schemas/{name}.json").read_text())
    jsonschema.validate(document, schema)


def check_annotations(annotations):
    if text := annotations.get(REQUEST_ANNOTATION):
        parse_request(text)
        conforms(yaml.safe_load(text), "request")
    if text := annotations.get(GANG):
        parse_gang(text)
        conforms(yaml.safe_load(text), "gang")


def check_settings(document):
    parse_config(json.dumps(document), "the block")
    conforms(document, "binder")


@pytest.mark.parametrize("document", DOCUMENTS)
def test_a_block_is_accepted(document, control_plane, tmp_path):
    (file := tmp_path / "block.yaml").write_text(json.dumps(document))
    match document:
        case {"kind": "Pod" | "Job" | "ConfigMap"}:
            if "runtimeClassName" in document.get("spec", {}):
                document = document | {"spec": document["spec"] | {"runtimeClassName": None}}
                file.write_text(json.dumps(document))  # this cluster has no such class
            control_plane.kubectl("create", "--dry-run=server", "--validate=strict", "-f", file)
            for pod in resolve([read_dump(file)]).pods:
                check_annotations(pod.metadata.annotations)
                assert prepare(pod).problem is None
        case {"kind": "NetworkAttachmentDefinition"}:
            assert json.loads(document["spec"]["config"])["capabilities"] == {"deviceID": True}
        case {"kind": "KubeSchedulerConfiguration"}:
            connection = {"clientConnection": {"kubeconfig": str(control_plane.kubeconfig)}}
            file.write_text(json.dumps(document | connection))
            options = f"--config={file}", "--secure-port=0", f"--write-config-to={tmp_path}/read"
            subprocess.run([tool("kube-scheduler"), *options], check=True, timeout=120)
            assert "pigeon-holing" in (tmp_path / "read").read_text()
        case {"groups": _}:
            check_annotations({REQUEST_ANNOTATION: json.dumps(document)})
        case {"isolcpuset.io/gang": _}:
            check_annotations(document)
        case {"arrivals": _}:
            assert "holes" in isolcpuset("simulate", "--trace", file, folder=tmp_path)
        case {"daemon": {"config": settings}}:
            conforms(settings, "daemon")
            assert "node-gpu" in template(f"--values={file}")
        case {"binder": {"config": settings}}:
            check_settings(settings)
            assert settings["gpuResource"] in template(f"--values={file}")
        case _:
            check_settings(document)
