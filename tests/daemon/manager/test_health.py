from isolcpuset.daemon.manager.health import PATIENCE, Finding, Health
from isolcpuset.topology.cpuset import CpuSet

STUCK = Finding("cpuset", "cannot narrow system.slice")


def check(health, *findings):
    health.record("controller", list(findings))
    health.check()
    return health.faults


def test_only_what_outlasts_its_repairs_is_a_fault():
    health = Health()
    for findings in [[STUCK]] * (PATIENCE - 1) + [[]] + [[STUCK]] * (PATIENCE - 1):
        assert check(health, *findings) == []
    assert check(health, STUCK) == [STUCK]
    assert check(health) == []


def test_a_restart_does_not_clear_a_fault_that_may_still_be_there():
    ailing, sound = Health(), Health()
    check(ailing, STUCK)
    check(sound)
    assert (ailing.undecided, sound.undecided) == (True, False)
    for _ in range(PATIENCE - 1):
        check(ailing, STUCK)
    assert (ailing.undecided, ailing.faults) == (False, [STUCK])


def test_intruders_that_stay_make_one_fault():
    health = Health()
    for turn in range(PATIENCE):  # they keep changing their names
        names = [f"t{n}.{turn}" for n in range(5)]
        check(health, *(Finding("intruder", t, CpuSet([2]), subject=t[:2]) for t in names))
    assert [f.detail for f in health.faults] == [
        "cannot keep t0.2, t1.2, t2.2 and 2 more off CPUs 2"
    ]
