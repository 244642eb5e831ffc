import json

import pytest

from isolcpuset.manifests.files import parse_objects
from isolcpuset.manifests.nodes import BROKEN_CONDITION, ENABLED_LABEL, to_node
from tests.placement.machines import node_document


@pytest.mark.parametrize(
    ("labels", "broken", "problem"),
    [
        ({}, "False", None),
        ({ENABLED_LABEL: "true"}, "False", None),
        ({ENABLED_LABEL: "false"}, "False", "the label isolcpuset.io/enabled=false"),
        ({}, "True", "broken isolation (condition IsolationBroken)"),
    ],
)
def test_a_node_without_a_working_daemon_takes_no_pod(labels, broken, problem):
    document = node_document(extra_labels=labels)
    document["status"]["conditions"].append({"type": BROKEN_CONDITION, "status": broken})
    [manifest] = parse_objects(json.dumps(document)).nodes
    assert to_node(manifest).problem == problem
