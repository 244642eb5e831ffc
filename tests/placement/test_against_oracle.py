import json
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from isolcpuset.placement.allocation import parse_allocation
from isolcpuset.placement.fleet import Placement
from isolcpuset.placement.request import parse_request
from isolcpuset.topology.cpuset import CpuSet
from tests.placement.machines import fleet_of, gpu, machine, nic, place
from tests.placement.oracle import Oracle


def random_machine(rng):
    cores = [rng.randint(1, 3) for _ in range(rng.choice([1, 2, 2, 3]))]
    widths = rng.choice([[1], [2], [2], [4], [1, 2], [1, 2, 4]])

    def somewhere():
        numa = None if rng.random() < 0.08 else rng.randrange(len(cores))
        return numa, *rng.choice([(), (0,), (0,), (1,), (0, 0), (0, 1)])

    def some_nic():
        return nic(
            *somewhere(),
            gbps=rng.choice([None, 10, 25, 25, 25, 25]),
            vfs=rng.choice([0, 1, 2, 2, 3]),
            **rng.choice([{}] * 8 + [{"link": "down"}, {"withheld": "primary"}, {"name": None}]),
        )

    topology = machine(
        cores,
        threads=[rng.choice(widths) for _ in range(sum(cores))],
        gpus=[gpu(*somewhere(), model=rng.choice("AAB")) for _ in range(rng.randint(0, 5))],
        nics=[some_nic() for _ in range(rng.randint(0, 4))],
        pages=[rng.randint(0, 4) for _ in cores],
    )
    return replace(topology, isolated=CpuSet(c for c in topology.online() if rng.random() < 0.95))


def random_request(rng):
    # A request for one kind of hardware fails less often on a plain shortage, so packs tighter.
    only = rng.choice([None, None, "cpus", "nics"])

    def group():
        rates = [0, 4, 9, 10, 13.5, 22.5, 24]
        flows = rng.choice([0, 0, 0, 1, 1, 2])
        wants = {
            "cpus": rng.choice([0, 0, 1, 1, 2, 3]),
            "gpus": rng.choice([0, 0, 0, 1, 1, 2]),
            "nics": [{"rx": rng.choice(rates), "tx": rng.choice(rates)} for _ in range(flows)],
            "hugepages": rng.choice([{}, {}, {}, {"1Gi": "1Gi"}, {"1Gi": "2Gi"}]),
        }
        wants = {key: value for key, value in wants.items() if only in (None, key)}
        if not any(wants.values()):
            return group()
        return wants | {"smt": rng.random() < 0.6, "align": rng.choice(["numa", "pcie", "none"])}

    groups = [group() for _ in range(rng.choice([1, 1, 2, 2, 3]))]
    if len(groups) < 3 and rng.random() < 0.2:
        groups.append(groups[0])
    request = {"groups": groups}
    if rng.random() < 0.2:
        request["helpers"] = {"cpus": rng.randint(1, 2), "smt": rng.random() < 0.5}
    if any(group.get("gpus") for group in groups) and rng.random() < 0.2:
        request["gpuModel"] = "A"
    return json.dumps(request)


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param(range(300), id="quick"),
        pytest.param(range(300, 3000), id="long", marks=pytest.mark.full),
    ],
)
def test_no_invalid_grant_and_no_missed_fit(seeds):
    outcomes = Counter()
    for seed in seeds:
        rng = random.Random(seed)
        topology = random_machine(rng)
        fleet, oracle = fleet_of(n=topology), Oracle(topology)
        empty = fleet.vacancy("n")
        for _ in range(8):
            text = random_request(rng)
            outcome = place(fleet, text)
            if isinstance(outcome, Placement):
                oracle.book(parse_request(text), parse_allocation(outcome.allocation.to_json()))
            else:
                assert not oracle.fits(parse_request(text)), (seed, text, outcome)
            outcomes[type(outcome)] += 1
        for pod in fleet.pods():
            fleet.release(pod.uid)
        assert fleet.vacancy("n") == empty
    assert outcomes[Placement] > len(seeds)


def test_the_oracle_finds_the_fits_that_the_matcher_does():
    """Else it could agree with every refusal by finding nothing."""
    for seed in range(100):
        rng = random.Random(seed)
        topology, text = random_machine(rng), random_request(rng)
        granted = isinstance(place(fleet_of(n=topology), text), Placement)
        assert Oracle(topology).fits(parse_request(text)) == granted, (seed, text)
