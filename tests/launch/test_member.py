"""The launcher's decisions."""

import signal

import pytest

from moorage.launch.member import Member
from moorage.launch.protocol import Action, Activity, Order, Process, Start


def run(name="a", port=0):
    start = Start(name, 1, 0, "127.0.0.1", (Process(probe_port=port),) * 2)
    return [("obey", Order(Action.RUN, name, start=start)), ("started", start)]


WAIT, GIVE_UP = ("obey", Order(Action.WAIT, "w")), ("obey", Order(Action.EXIT, "x"))
FINISH, TERM = ("obey", Order(Action.EXIT, "x", success=True)), ("told_to_leave", signal.SIGTERM)
GONE = ("nothing_left",)
UP = [*run(port=80), ("probed", "a", 0, True), ("probed", "a", 1, True)]
MISS, PASS = ("probed", "a", 0, False), ("probed", "a", 0, True)


def after(events):
    member = Member(tolerated_misses=2)
    for name, *arguments in events:
        getattr(member, name)(*arguments)
    return member


ACTIVITIES = {
    "every process must pass a probe": ([*run(port=80), PASS], Activity.STARTING),
    "a slow start is not unready": ([*run(port=80), *[MISS] * 9], Activity.STARTING),
    "misses count only in a row": ([*UP, MISS, MISS, PASS, MISS, MISS], Activity.READY),
    "the third miss is one too many": ([*UP, MISS, MISS, MISS], Activity.UNREADY),
    "a late probe does not undo a failure": ([*UP, ("exited", 1, 1), PASS], Activity.FAILED),
    "a probe of the last run says nothing of this one": ([*UP, *run("b", 80), *UP[2:]], Activity.STARTING),
    "a failure is reported until the order to wait": ([*run(), ("exited", 0, 1), GONE], Activity.FAILED),
    "an exit that it asked for is no failure": ([*run(), WAIT, ("exited", 0, -15)], Activity.STOPPING),
    "it is idle once nothing is left": ([*run(), WAIT, GONE], Activity.IDLE),
    "one success is not all": ([*run(), ("exited", 0, 0)], Activity.READY),
    "an earlier run never returns": ([*run(), *run("b"), WAIT, GONE, run()[0]], Activity.IDLE),
    "one that leaves takes no orders": ([TERM, run()[0]], Activity.LEAVING),
}


@pytest.mark.parametrize(("events", "expected"), ACTIVITIES.values(), ids=list(ACTIVITIES))
def test_activity(events, expected):
    assert after(events).activity is expected


STATUSES = {
    "success forgets earlier failures": ([*run(), ("exited", 0, 3), *run("b"), FINISH], 0),
    "the last failure counts": ([*run(), ("exited", 0, 3), *run("b"), ("exited", 0, 4), WAIT, GIVE_UP], 4),
    "a signal adds 128": ([*run(), ("exited", 0, -9), GIVE_UP], 137),
    "a sibling that it stopped does not count": ([*run(), ("exited", 0, 3), ("exited", 1, -15), GIVE_UP], 3),
    "a peer's failure is 1": ([*run(), GIVE_UP, ("exited", 0, -15)], 1),
    "an engine that leaves cleanly has not finished": ([*run(), TERM, ("exited", 0, 0), ("exited", 1, 0)], 143),
    "its first failure is passed on": ([*run(), TERM, ("exited", 0, 7), ("exited", 1, 9)], 7),
    "one finished engine is no finished instance": ([*run(), ("exited", 0, 0), ("exited", 1, 0), TERM], 143),
    "a failed engine has left already": ([*run(), ("exited", 0, 3), TERM], 3),
    "a run that never started is no success": ([run()[0], TERM], 143),
}


@pytest.mark.parametrize(("events", "expected"), STATUSES.values(), ids=list(STATUSES))
def test_exit_status(events, expected):
    assert after(events).ending.status == expected
