import pytest

from tests.placement.machines import fleet_of, node, pod

TERMS = {"requiredDuringSchedulingIgnoredDuringExecution": [{}]}


def cpu(amount, **fields):
    return {"resources": {"requests": {"cpu": amount}}, **fields}


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [cpu("100m"), cpu(0.1), cpu("1e0")]}, 1200),
        ({"containers": [cpu("1")], "initContainers": [cpu("3"), cpu("2")]}, 3000),
        (
            {"containers": [cpu(1)], "initContainers": [cpu(2, restartPolicy="Always"), cpu(2)]},
            4000,
        ),
        (
            {"containers": [cpu(1)], "initContainers": [cpu(2), cpu(2, restartPolicy="Always")]},
            3000,
        ),
        ({"containers": [cpu("1")], "overhead": {"cpu": "250m"}}, 1250),
        ({"containers": [cpu("1")], **cpu("2")}, 2000),
        ({"containers": [{"resources": {"limits": {"cpu": "2"}}}]}, 2000),
    ],
)
def test_the_effective_request(spec, millicores):
    assert pod(**spec).resources == {"pods": 1, "cpu": millicores}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"affinity": {"podAffinity": TERMS}}, "no topologyKey"),
        ({"affinity": {"podAntiAffinity": TERMS}}, "no topologyKey"),
        ({"topologySpreadConstraints": [{"topologyKey": "zone"}]}, "needs a maxSkew"),
        ({"volumes": [{"name": "lun", "iscsi": {}}]}, "inline disk 'lun'"),
        ({"resourceClaims": [{"name": "fpga"}]}, "resource claims"),
        ({"schedulingGates": [{"name": "quota"}]}, "scheduling gates (quota)"),
        ({"containers": [cpu("lots")]}, "cpu: 'lots' is not a quantity"),
        ({"request": "groups: [{cpus: two}]"}, "isolcpuset.io/request: groups[0].cpus"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(spec, words):
    assert words in fleet_of(node()).choose(pod(**spec)).message


def test_soft_and_harmless_fields_refuse_nothing():
    harmless = pod(
        topologySpreadConstraints=[{"whenUnsatisfiable": "ScheduleAnyway"}],
        containers=[{"ports": [{"containerPort": 80}]}],
        volumes=[{"hostPath": {"path": "/run/isolcpuset"}}],
    )
    assert harmless.problem is None


def test_an_allocation_counts_only_on_a_bound_pod():
    assert pod(allocation='{"version": 1}').allocation is None
    assert pod(allocation='{"version": 1}', nodeName="n").allocation is not None
