from types import SimpleNamespace

import pytest

from moorage.dialects.pods import read_request
from moorage.kube.resources import Ref
from moorage.model.quotas import Account
from moorage.scheduler.queues.rationing import Rationing
from tests.support.manifests import as_pod, pod

EASINGS = {
    "its quota eases": lambda rationing: rationing.review({"team"}),
    "a node gains": lambda rationing: (rationing.node_gained(), rationing.review(set())),
    "a limit eases": lambda rationing: (rationing.limits_eased(), rationing.review(set())),
}


def waiter(number):
    return SimpleNamespace(ref=Ref("team", f"p{number}", f"u{number}"), account=Account("team"), order=number)


def asking(gpus):
    return read_request(as_pod(pod("p", gpus)))


@pytest.mark.parametrize("ease", EASINGS.values(), ids=list(EASINGS))
def test_a_pod_that_is_parked_and_then_too_large_for_its_held_room_does_not_let_itself_through_again(ease):
    heir, request = waiter(0), asking(1)
    let_through = []
    rationing = Rationing(lambda _pod, _request: True, let_through.append)
    rationing.hold(heir, request, by_size=False)
    rationing.review({"team"})
    rationing.settled(heir)
    rationing.hold(heir, request, by_size=True)
    rationing.review(set())
    assert let_through == [heir]
    ease(rationing)
    assert let_through == [heir, heir]


TURNS = {
    "is placed": (lambda rationing, first: rationing.settled(first), 2),
    "is held back for another request": (lambda rationing, first: rationing.hold(first, asking(2), by_size=True), 2),
    "is still too large": (lambda rationing, first: rationing.hold(first, asking(1), by_size=True), 1),
}


@pytest.mark.parametrize(("turn", "followers"), TURNS.values(), ids=list(TURNS))
def test_the_next_in_line_follows_unless_the_first_has_shown_it_too_large(turn, followers):
    line, let_through = [waiter(number) for number in range(3)], []
    rationing = Rationing(lambda _pod, _request: True, let_through.append)
    for each in line:
        rationing.hold(each, asking(1), by_size=True)
    rationing.review({"team"})
    turn(rationing, line[0])
    rationing.review(set())
    assert let_through == line[:followers]
