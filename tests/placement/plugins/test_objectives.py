import numpy as np
import pytest

from isolcpuset.placement.plugins.objectives import NAMES, Objective, demand_of, priorities


def cpu_and_memory(cpu, gib):
    return demand_of({"cpu": cpu * 1000, "memory": gib << 30})


A, C = cpu_and_memory(2, 24), cpu_and_memory(16, 96)
CAPACITY = np.array([cpu_and_memory(32, 256)] * 4).T
USED = np.array([[0, 8000, 16000, 32000], np.array([0, 32, 96, 128]) * 2.0**30, *[[0] * 4] * 3])


@pytest.mark.parametrize(
    ("name", "seen", "expected", "scores"),
    [
        ("A_BINPACK", [A, A, A], [0.7297, 0.7636, 0.8035], [10, 6, 1, 0]),
        ("A_BINPACK", [A, C, A], [0.1337, 0.0997, 0.0599], [1, 5, 10, 0]),
        ("LOAD_BALANCE", [], [0.3518, 0.3628, 0.3734], [10, 5, 1, 0]),
        ("CONSOLIDATE", [], [-0.3518, -0.3628, -0.3734], [1, 6, 10, 0]),
    ],
)
def test_worked_examples(name, seen, expected, scores):
    objective = Objective(name)
    for uid, demand in enumerate(seen):
        objective.history.observe(str(uid), demand)
        objective.history.observe("0", seen[0])  # a retry
    values = objective.values(USED, CAPACITY, A)
    assert values[:3] == pytest.approx(expected, abs=6e-5)
    assert priorities(values, np.array([True, True, True, False])).tolist() == scores


def gamma(mean, covariance):
    spread = mean @ covariance @ mean
    return spread**0.5 / (mean @ mean) if spread > 0 else 0


def naive(name, resources, prime, seen, used, capacity):
    """The value of a fleet that already holds the pod."""
    use = np.divide(used, capacity, out=(used > 0) * 1.0, where=capacity > 0)
    if name != "A_BINPACK":
        return use[prime].std() * (1 if name == "LOAD_BALANCE" else -1)
    scale = np.array([1 / row[row > 0].mean() if row.any() else 0 for row in capacity])
    mean = moment = 0
    for k, demand in enumerate(seen, 1):
        w, d = 1 / min(k, 100), (demand * scale)[:resources]
        mean, moment = (1 - w) * mean + w * d, (1 - w) * moment + w * np.outer(d, d)
    use = use[:resources].clip(0, 1)
    nodes = gamma(use.mean(axis=1), np.atleast_2d(np.cov(use, bias=True)))
    return abs(nodes - gamma(mean, moment - np.outer(mean, mean)))


@pytest.mark.parametrize("name", NAMES)
def test_the_closed_form_is_a_pass_over_the_fleet_for_each_node(name):
    rng = np.random.default_rng(1)
    units = np.array([1000, 2**30, 1, 1, 2**30], float)
    for _ in range(60):
        nodes, resources, prime = rng.integers(1, 9), rng.integers(1, 6), rng.integers(5)
        capacity = rng.choice([0, 16, 32, 64], (5, nodes)) * units[:, None]
        used = rng.choice([0, 0, 3, 8, 20], (5, nodes)) * units[:, None]
        seen = rng.integers(0, 9, (rng.choice([1, 5, 130]), 5)) * units
        objective = Objective(name, resources=resources, prime=prime)
        for uid, demand in enumerate(seen):
            objective.history.observe(str(uid), demand)
        fleets = [used + np.outer(seen[-1], here) for here in np.eye(nodes)]
        expected = [naive(name, resources, prime, seen, fleet, capacity) for fleet in fleets]
        assert objective.values(used, capacity, seen[-1]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_equal_nodes_have_exactly_equal_values(name):
    kinds = np.random.default_rng(2).uniform(1, 9, (5, 3))
    used = np.tile(kinds, 333)
    values = Objective(name, resources=5).values(used, used * 0 + 11, kinds[:, 0] / 7)
    assert (values.reshape(333, 3) == values[:3]).all()


@pytest.mark.parametrize(
    ("values", "fits", "scores"),
    [
        ([0.3, 0.1 + 0.2], [True, True], [10, 10]),
        ([0.1, 0.2, 0.3], [True] * 3, [10, 6, 1]),
        ([0.5, 0.5 + 1e-10, -9], [True, True, False], [10, 1, 0]),
        ([1.0], [False], [0]),
    ],
)
def test_priorities_tell_rounding_from_difference(values, fits, scores):
    assert priorities(np.array(values), np.array(fits)).tolist() == scores


def test_a_pod_without_requests_still_counts():
    assert demand_of({"nvidia.com/gpu": 2}).tolist() == [10, 16 << 20, 1, 2, 0]
