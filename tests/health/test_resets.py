import random

import pytest

from moorage.health.node import CHECK_SECONDS, Reset
from moorage.health.policy import BUILT_IN
from moorage.model.health import Action, Change, Level, Phase
from tests.health.rig import GROUPS, Rig


@pytest.fixture
def rig():
    rig = Rig()
    rig.signal("a", "Xid-119")
    return rig


def test_a_fault_that_a_reset_cures(rig):
    rig.busy = {"b", "c", "d"}
    assert rig.run(100) is None
    assert rig.answers("b") == (True, False, False)
    assert rig.health.bars_starts("b")
    assert rig.answers("c") == (True, True, False)
    assert not rig.health.bars_starts("c")
    rig.busy.remove("b")
    assert rig.run(100) == Reset(("a", "b"), ("a",))
    assert rig.health.state().devices["a"].resets == 1
    rig.health.reset_ended("", rig.now)
    assert rig.phase("b") is Phase.CHECKING
    assert rig.health.wants_checkups
    assert rig.request
    rig.look()
    assert (rig.phase("a"), rig.phase("b"), rig.request) == (Phase.IN_SERVICE, Phase.IN_SERVICE, "")


@pytest.mark.parametrize("processes", [None, (7,)])
def test_a_process_or_a_failed_query_restarts_the_idle_clock(rig, processes):
    rig.run(9)
    rig.processes["b"] = processes
    assert rig.run(1) is None
    rig.processes.clear()
    assert rig.run(10) is None
    assert rig.run(3)


def test_a_permit_must_match_and_idleness_is_checked_again(rig):
    assert rig.run(50, permits=False) is None
    first = rig.request
    assert rig.health.advance(rig.now, (), "another") is None
    rig.now += 60
    assert rig.health.advance(rig.now, (), first) is None  # The last checkup is too old.
    rig.look()
    assert rig.health.advance(rig.now, {"b"}, first) is None
    rig.run(50, permits=False)
    assert rig.request not in ("", first)


def test_one_reset_at_a_time_and_a_busy_group_holds_up_no_other(rig):
    rig.signal("c", "Xid-119")
    rig.busy = {"b"}
    assert rig.run(20).devices == ("c",)
    rig.busy.clear()
    assert rig.run(50) is None
    rig.end_reset()
    assert rig.run(5).devices == ("a", "b")


def test_the_budget_is_kept_spent_and_refilled(rig):
    rig.listed["a"] = {"80FA4E00"}
    for boot in ("second", "third"):
        assert rig.run(20)
        rig.end_reset()
        rig.restart(boot)
    assert rig.run(100) is None
    assert (rig.phase("a"), rig.phase("b")) == (Phase.NEEDS_PERSON, Phase.IN_SERVICE)
    rig.now = rig.health.next_deadline()
    assert rig.run(20)


@pytest.mark.parametrize("restarts", [True, False])
def test_a_reset_that_failed_or_was_interrupted_cures_nothing(rig, restarts):
    assert rig.run(20)
    if restarts:
        rig.restart()
        assert rig.phase("b") is Phase.CHECKING
    rig.end_reset("" if restarts else "exit status 255")
    assert not rig.health.verdict("a").usable
    assert rig.health.report().devices["a"].resets_left == 1


def test_the_check_waits_to_its_deadline_and_then_keeps_the_unread_out(rig):
    rig.run(20)
    rig.health.reset_ended("", rig.now)
    del rig.listed["b"]
    rig.run(int(CHECK_SECONDS) - 1)
    assert rig.phase("a") is Phase.CHECKING
    rig.run(1)
    assert (rig.phase("a"), rig.phase("b")) == (Phase.IN_SERVICE, Phase.NEEDS_PERSON)


@pytest.mark.parametrize("device", ["a", "b"])
@pytest.mark.parametrize("lost", [True, False])
def test_a_group_with_a_dropped_card_is_not_reset_even_on_an_order(rig, device, lost):
    if lost:
        rig.health.set_devices(GROUPS, {device}, rig.now)
    else:
        rig.signal(device, "Xid-79")
    rig.order("a", Action.RESET)
    assert rig.run(50) is None
    assert rig.phase("a") is Phase.NEEDS_PERSON
    assert "DeviceOrderRefused" in [one.kind for one in rig.health.take_happenings()]


def test_with_resets_off_only_an_order_resets_and_only_once():
    rig = Rig(BUILT_IN)
    rig.signal("c", "Xid-119")
    assert rig.run(100) is None
    orders = rig.order("c", Action.RESET)
    assert rig.run(60) is None
    assert rig.run(5)
    rig.end_reset()
    rig.restart()
    rig.health.set_orders(orders, rig.now)
    assert rig.run(100) is None
    assert rig.phase("c") is Phase.IN_SERVICE


@pytest.mark.parametrize("seed", range(12))
def test_a_device_in_use_is_never_reset_and_a_quarantine_never_lifts_itself(seed):
    rng, rig = random.Random(seed), Rig()
    used_at, quarantined, running, resets = dict.fromkeys(GROUPS, 0.0), set(), None, 0
    for step in range(1200):
        device, roll = rng.choice("abcd"), rng.random()
        if roll < 0.03:
            rig.signal(device, rng.choice(["Xid-31", "Xid-48", "Xid-94", "Xid-119"]))
        elif roll < 0.04:
            rig.listed[device] ^= {"80E18005"}
            if rng.random() < 0.5:
                rig.signal(device, "80E18005", Change.RAISED if rig.listed[device] else Change.RECOVERED)
        elif roll < 0.09:
            rig.busy.add(device)  # Even on a withdrawn device, as a late bind would.
        elif roll < 0.11:
            rig.processes[device] = rng.choice([None, (1,)])
        elif roll < 0.45:
            rig.busy.discard(device)
            rig.processes.pop(device, None)
        elif roll < 0.46:
            rig.restart(rng.choice([None, str(step)]))
            running = None
        elif roll < 0.475:
            rig.order(device, action := rng.choice(list(Action)))
            if action is Action.CLEAR:
                quarantined.discard(device)
        elif roll < 0.6 and running:
            rig.end_reset(rng.choice(["", "", "failed"]))
            running = None
        reset = rig.run(1, permits=rng.random() < 0.7)
        used_at.update(dict.fromkeys([*rig.busy, *rig.processes], rig.now))
        if reset:
            assert running is None
            assert reset.devices in [("a", "b"), ("c",), ("d",)]
            assert all(rig.now - used_at[member] > 10 for member in reset.devices)
            running, resets = reset, resets + 1
        for member in running.devices if running else ():
            assert rig.health.bars_starts(member)
            assert not rig.health.verdict(member).schedulable
        for name, report in rig.health.report().devices.items():
            if any(fault.level is Level.QUARANTINE for fault in report.faults):
                quarantined.add(name)
        assert not any(rig.health.verdict(name).schedulable for name in quarantined)
    assert resets
