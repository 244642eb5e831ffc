from isolcpuset.daemon.manager.health import PATIENCE, Fault, Health

STUCK = Fault("cpuset", "cannot narrow system.slice")


def test_only_what_outlasts_its_repairs_is_a_fault():
    health = Health()
    for found in ([STUCK] * (PATIENCE - 1), [None], [STUCK] * (PATIENCE - 1)):
        for fault in found:
            health.record({}, filter(None, [fault]))
            assert health.faults == []
    health.record({}, [STUCK])
    assert health.faults == [STUCK]
    health.record({}, [])
    assert health.faults == []


def test_a_restart_does_not_clear_a_fault_that_may_still_be_there():
    ailing, sound = Health(), Health()
    ailing.record({}, [STUCK])
    sound.record({}, [])
    assert (ailing.undecided, sound.undecided) == (True, False)
    for _ in range(PATIENCE - 1):
        ailing.record({}, [STUCK])
    assert (ailing.undecided, ailing.faults) == (False, [STUCK])
