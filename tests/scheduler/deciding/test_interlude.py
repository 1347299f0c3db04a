"""Which pods are placed while a long plan pauses."""

import msgspec
import pytest

from moorage.dialects.queues import QueueObject
from moorage.dialects.quotas import ResourceQuota
from tests.scheduler.deciding.test_decider import HOST, Scene, pairs
from tests.support.gangs import gang, member
from tests.support.manifests import GPU_MEMORY, container, node, pod
from tests.support.neighbours import rules, term
from tests.support.queues import LABEL, queue

SIZE = 130  # So that its plan takes a few steps.


def seats_of(planned):
    return sum(bool(seat.booking) for seat in planned.seats.values())


def elsewhere(manifest):
    manifest["metadata"]["namespace"] = "other"
    return manifest


def test_a_pause_leaves_the_gang_its_quota():
    scene = Scene(*pairs(SIZE), node("single", 1), *gang("g", SIZE, 2, 1000))
    quota = {"metadata": {"name": "q", "namespace": "default"}}
    quota["spec"] = {"hard": {f"limits.{GPU_MEMORY}": str(2000 * SIZE)}}
    scene.cluster.apply_quota(msgspec.convert(quota, ResourceQuota))
    arrivals = pod("a-rival", 1, 1000), pod("light", cpu=1), elsewhere(pod("stranger", 1, 2000))
    planned = scene.plan(*arrivals, seconds_a_step=1)
    assert (set(scene.bound), seats_of(planned)) == ({"light", "stranger"}, SIZE)


@pytest.mark.parametrize(("limited", "bound"), [("ours", {"b-sibling"}), ("both", set())])
def test_a_pause_leaves_the_gang_the_limits_of_its_queue_and_those_above(limited, bound):
    scene = Scene()
    for name, spec in {"both": {}, "ours": {"parent": "both"}, "theirs": {"parent": "both"}}.items():
        manifest = queue(name, limit=2 * SIZE if name == limited else None, **spec)
        scene.cluster.queues.apply(msgspec.convert(manifest, QueueObject))
    scene.add(*pairs(SIZE), node("one", 1), node("two", 1), *gang("g", SIZE, 2, labels={LABEL: "ours"}))
    arrivals = pod("a-rival", 1, labels={LABEL: "ours"}), pod("b-sibling", 1, labels={LABEL: "theirs"})
    planned = scene.plan(*arrivals, seconds_a_step=1)
    assert (set(scene.bound), seats_of(planned)) == (bound, SIZE)


@pytest.mark.parametrize(("priority", "bound"), [(0, {"light"}), (1, {"light", "small"})])
def test_a_pause_lets_no_pod_take_the_room_of_another_gang_that_is_ahead_of_it(priority, bound):
    scene = Scene(*pairs(SIZE), node("single", 1, model="Z2", labels={"for": "next"}), *gang("g", SIZE, 2))
    others = gang("next", 1, 1, nodeSelector={"for": "next"})
    scene.plan(*others, pod("small", 1, priority=priority), pod("light", cpu=1), seconds_a_step=1)
    assert set(scene.bound) == bound


def test_a_line_that_must_wait_for_the_plan_holds_up_no_other_and_goes_afterwards():
    scene = Scene(*pairs(SIZE + 1), node("single", 1), *gang("g", SIZE, 2))
    scene.plan(pod("large", 2, priority=1), pod("small", 1), seconds_a_step=1)
    assert scene.bound == {"small": "single"}
    scene.decide()
    assert set(scene.bound) == {"small", "large"}


def test_a_pause_gives_out_what_a_launcher_and_a_worker_together_leave_of_each_node():
    workers = [member("g", f"g-{rank}", SIZE + 1, 2, cpu=50) for rank in range(SIZE)]
    scene = Scene(*pairs(SIZE), *workers, member("g", "g-launcher", SIZE + 1, None, cpu=10))
    arrivals = pod("fits", cpu=4), pod("large", cpu=5), pod("share", 1, 1000)
    planned = scene.plan(*arrivals, seconds_a_step=1)
    scene.cluster.keeper.tidy()
    assert (set(scene.bound), seats_of(planned)) == ({"fits"}, SIZE + 1)


def listening():
    return {"containers": [container("main", ports=[{"containerPort": 80, "hostPort": 80}])]}


@pytest.mark.parametrize(
    ("of_members", "of_pod"),
    [
        (rules(apart=[term(HOST, app="noisy")]), {"labels": {"app": "noisy"}}),
        ({"labels": {"app": "noisy"}}, rules(apart=[term(HOST, app="noisy")])),
        ({}, listening()),
    ],
    ids=["shunned", "shunning", "port"],
)
def test_a_pod_that_may_bar_members_from_a_node_waits_for_the_plan(of_members, of_pod):
    # Its rule makes the label count from the start.
    wary = pod("wary", nodeName="idle", **rules(apart=[term(HOST, app="noisy")]))
    scene = Scene(node("idle", 0, cpu=0), wary, *pairs(SIZE), *gang("g", SIZE, 2, **of_members))
    scene.plan(
        pod("awkward", **{"cpu": 1} | of_pod, nodeSelector={HOST: "pair-0"}), pod("light", cpu=2), seconds_a_step=1
    )
    assert set(scene.bound) == {"light"}


def test_a_pod_whose_quota_allows_only_a_device_of_the_gangs_kind_goes_after_the_plan():
    scene = Scene(*pairs(SIZE + 1), node("roomy", 1, 80000), *gang("g", SIZE, 2))
    quota = {"metadata": {"name": "q", "namespace": "other"}, "spec": {"hard": {f"limits.{GPU_MEMORY}": "16000"}}}
    scene.cluster.apply_quota(msgspec.convert(quota, ResourceQuota))
    scene.plan(elsewhere(pod("whole", 1)), seconds_a_step=1)
    assert scene.bound == {}
    scene.decide()
    assert scene.bound["whole"].startswith("pair-")
