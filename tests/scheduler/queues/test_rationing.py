from types import SimpleNamespace

import pytest

from moorage.dialects.pods import read_request
from moorage.kube.resources import Ref
from moorage.scheduler.queues.rationing import Rationing
from tests.support.manifests import as_pod, pod

EASINGS = {
    "its quota eases": lambda rationing: rationing.review({"team"}),
    "a node gains": lambda rationing: (rationing.node_gained(), rationing.review(set())),
    "a limit eases": lambda rationing: (rationing.limits_eased(), rationing.review(set())),
}


@pytest.mark.parametrize("ease", EASINGS.values(), ids=list(EASINGS))
def test_a_pod_that_is_parked_and_then_too_large_for_its_held_room_does_not_let_itself_through_again(ease):
    heir, request = SimpleNamespace(ref=Ref("team", "p", "u"), account="", order=0), read_request(as_pod(pod("p", 1)))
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
