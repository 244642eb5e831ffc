"""Debouncing, on a clock of our own. tests/guest/test_discovery.py has real uevents."""

import itertools
from types import SimpleNamespace

import pytest
import pyudev

from nfd_hooks import hotplug
from nfd_hooks.hotplug import Uevents, wait_for_round


def rounds(events, *, interval, until):
    """When rounds begin, given the times of events."""
    now, events = 0, itertools.chain(events, [float("inf")])
    event = next(events)

    def changed(seconds):
        nonlocal now, event
        if event > now + seconds:
            now += seconds
            return False
        now, event = event, next(events)
        return True

    while True:
        wait_for_round(changed, interval, lambda: now)
        if now > until:
            return
        yield now


def test_without_events_rounds_keep_the_interval():
    assert list(rounds([], interval=60, until=200)) == [60, 120, 180]


def test_a_burst_of_128_vfs_gives_one_round():
    assert list(rounds((5 + n / 8 for n in range(128)), interval=60, until=60)) == [22.875]


def test_an_endless_storm_cannot_starve_it():
    times = [0, *rounds(itertools.count(0, 0.5), interval=3600, until=600), 600]
    assert max(later - earlier for earlier, later in itertools.pairwise(times)) <= 31


@pytest.mark.parametrize("error", [ImportError("No library named udev"), OSError("no netlink")])
def test_without_uevents_it_warns_and_waits(monkeypatch, caplog, error):
    def refuse():
        raise error

    monkeypatch.setattr(pyudev, "Context", refuse)
    assert Uevents().wait(0.01) is False
    assert str(error) in caplog.text


def test_veths_are_ignored_and_an_overflow_counts_as_a_change(monkeypatch):
    def overflow(_):
        raise OSError("Error while polling fd")

    def reporting(path):
        return SimpleNamespace(poll=lambda _: SimpleNamespace(device_path=path))

    monitors = iter([SimpleNamespace(poll=overflow), reporting("/devices/virtual/net/veth1")])
    monkeypatch.setattr(hotplug, "_listen", lambda: next(monitors))
    uevents = Uevents()
    assert (uevents.wait(60), uevents.wait(0.01)) == (True, False)
