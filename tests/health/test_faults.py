import pytest

from moorage.dialects.fault_policy import read_policy
from moorage.health.codes import HANG
from moorage.health.node import HISTORY
from moorage.health.policy import BUILT_IN
from moorage.model.health import Action, Activity, Change, Checkup, Level, Orders, Phase, Scope, Signal
from tests.health.rig import Rig

FINE, ISOLATED = (True, True, False), (False, False, False)


@pytest.fixture
def rig():
    return Rig(BUILT_IN)


def test_a_restart_is_not_a_repair(rig):
    rig.signal("c", "Xid-48")
    before = rig.health.report()
    rig.restart()
    rig.run(200)
    assert rig.health.report() == before
    assert rig.health.verdict("c").reason == "has the fault Xid-48 (an uncorrectable memory error)"
    rig.order("c", Action.CLEAR)
    assert rig.answers("c") == FINE


@pytest.mark.parametrize("code", ["Xid-31", "Xid-94", "Xid-9999"])
def test_faults_differ_and_an_operator_may_disagree(rig, code):
    rig.signal("c", code)
    rig.signal("d", "Xid-119")
    assert (rig.answers("c"), rig.answers("d")) == (FINE, (False, False, True))
    assert [one.faults[0].code for one in rig.health.report().devices.values()] == [code, "Xid-119"]
    assert rig.health.next_deadline() == rig.now + 60
    rig.run(60)
    assert list(rig.health.report().devices) == ["d"]
    rig.health.set_policy(read_policy({"policy.yaml": "levels: {Xid-119: Degraded}"}), rig.now)
    assert rig.answers("d") == FINE


@pytest.mark.parametrize(("severity", "answers"), [(0, FINE), (1, FINE), (2, ISOLATED), (None, ISOLATED)])
def test_an_unknown_code_goes_by_severity_and_a_known_one_does_not_hide_it(rig, severity, answers):
    rig.signal("c", "80E00209", Change.RAISED)
    rig.signal("c", "8FFFFFFF", Change.RAISED, severity=severity)
    rig.listed["c"] = {"80E00209", "8FFFFFFF"}
    rig.run(5)
    assert rig.answers("c") == answers


def test_a_graver_level_does_not_mask_the_answers_of_a_milder_one(rig):
    rig.signal("c", "unlisted", Change.RAISED)
    assert rig.answers("c") == (True, False, False)
    rig.signal("c", "80FA4E00", Change.RAISED)
    assert rig.answers("c") == (False, False, True)


def test_a_lasting_network_fault_only_cuts_off_and_is_released(rig):
    rig.signal("c", "81078603", Change.RAISED, scope=Scope.NETWORK)
    rig.run(19)
    assert rig.health.verdict("c").networked
    rig.run(100)  # These checkups cannot read the network, and so say nothing of it.
    assert rig.answers("c") == FINE
    rig.signal("c", "81078603", Change.RECOVERED, scope=Scope.NETWORK)
    rig.run(59)
    assert not rig.health.verdict("c").networked
    rig.run(1)
    assert rig.health.verdict("c").networked


def test_a_switch_fault_concerns_every_device(rig):
    rig.signal("", "[0x08520003,na,npu,na]", Change.RAISED, scope=Scope.SWITCH)
    rig.run(5)
    assert {rig.answers(device) for device in "abcd"} == {ISOLATED}
    rig.health.checkup([Checkup(device="", standing={Scope.SWITCH: ()})], rig.now)
    assert rig.health.report().devices == {}


def test_a_count_and_a_quarantine_outlast_reboots_and_policies(rig):
    rig.signal("c", "Xid-48", serial="1")
    rig.restart()
    again = Signal(device="c", code="Xid-48", change=Change.ONCE, serial="1")
    rig.health.checkup([Checkup(device="c", missed=(again,))], rig.now)
    rig.restart("second")
    assert rig.answers("c") == FINE
    rig.signal("c", "Xid-48", serial="1")
    rig.policy = read_policy({"policy.yaml": "levels: {Xid-48: Record}"})
    rig.now += 1e7
    rig.restart("third")
    assert (rig.answers("c"), rig.phase("c")) == (ISOLATED, Phase.NEEDS_PERSON)


def test_a_frequency_rule_releases_once_the_code_has_stayed_away():
    rule = "frequency: [{codes: [Xid-31], times: 2, windowSeconds: 10, level: Isolate, releaseSeconds: 30}]"
    rig = Rig(read_policy({"policy.yaml": rule}))
    for pause, answers in [(0, FINE), (11, FINE), (5, ISOLATED), (20, ISOLATED)]:
        rig.run(pause)
        rig.signal("c", "Xid-31")
        assert rig.answers("c") == answers
    rig.run(29)
    assert rig.answers("c") == ISOLATED
    rig.run(1)
    assert rig.answers("c") == FINE


def test_polling_mends_but_a_checkup_overtaken_by_an_event_does_not(rig):
    rig.signal("c", "80E18008", Change.RAISED)
    rig.look()
    assert not rig.health.verdict("c").usable
    assert rig.health.wants_checkups
    rig.listed["c"], rig.listed["d"] = {"80E18008"}, {"80E18008"}
    rig.run(5)
    assert [[f.level for f in one.faults] for one in rig.health.report().devices.values()] == [[Level.RESET]] * 2
    rig.listed["c"] = rig.listed["d"] = set()
    rig.run(1)
    assert rig.health.report().devices == {}


def test_a_hang_skips_failed_samples_and_outlasts_mending(rig):
    still = Activity(utilisation=0, memory_percent=50, packets=7, cpu_seconds=1)

    def hangs(activity, processes=(1,)):
        rig.now += 60
        rig.health.checkup(
            [Checkup(device="c", standing={Scope.CHIP: ()}, processes=processes, activity=activity)], rig.now
        )
        return HANG in [fault.code for one in rig.health.report().devices.values() for fault in one.faults]

    assert not any(hangs(Activity()) for _ in range(9))
    assert [hangs(still) for _ in range(6)] == [False] * 5 + [True]
    assert hangs(None)
    assert hangs(still, None)
    assert not hangs(still, (2,))


def test_cordon_and_drain_survive_a_restart(rig):
    rig.health.set_orders(Orders(cordoned={"c": "noisy"}, drained={"d": ""}), rig.now)
    rig.restart()
    assert (rig.answers("c"), rig.answers("d")) == ((True, False, False), ISOLATED)
    assert (rig.health.verdict("c").reason, rig.health.bars_starts("c")) == ("is cordoned (noisy)", "")


def test_history_is_bounded(rig):
    for number in range(1000, 1100):
        rig.signal("c", f"Xid-{number}")
    assert (len(rig.health.report().history), len(rig.health.take_happenings())) == (HISTORY, 100)
    assert rig.health.take_happenings() == []
