import msgspec
import pytest

from benchmarks.hard import affinity, spread
from isolcpuset.manifests.pods import PodManifest
from isolcpuset.manifests.prepare import prepare
from tests.placement.machines import pod_document

LIMITS = [
    (100, spread),
    (100, affinity),
    (100, lambda count: spread(count - 1) | affinity(1, "podAntiAffinity")),
    (1000, lambda count: {"nodeSelector": {f"k{n}": "v" for n in range(count)}}),
    (256, lambda count: {"tolerations": [{"key": f"k{n}"} for n in range(count)]}),
    (100, lambda count: {"overhead": {f"a.io/r{n}": "1" for n in range(count - 1)}}),  # and `pods`
]


def problem(**spec):
    return prepare(msgspec.convert(pod_document(**spec), PodManifest)).problem


@pytest.mark.parametrize(("limit", "spec"), LIMITS)
def test_a_waiting_pod_is_refused_just_past_a_limit_and_a_running_one_never(limit, spec):
    assert problem(**spec(limit)) is None
    assert problem(**spec(limit + 1)).startswith(f"the pod has {limit + 1} ")
    assert f"the limit is {limit}" in problem(**spec(limit + 1))
    assert problem(nodeName="n", **spec(limit + 1)) is None
