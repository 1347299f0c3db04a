"""What a large cluster needs of the decider, shown on a small one."""

import itertools

import pytest

from moorage.kube.clock import SystemClock
from moorage.kube.resources import Ref
from moorage.placement.steps import finish
from moorage.scheduler.deciding.decider import Decider
from moorage.scheduler.deciding.outlet import Outlet
from moorage.scheduler.settings import Settings
from tests.support.gangs import gang
from tests.support.manifests import as_node, as_pod, node, pod
from tests.support.moves import running
from tests.support.neighbours import rules, term

HOST = "kubernetes.io/hostname"


class Scene(Outlet, SystemClock):
    def __init__(self, *manifests, **settings):
        self.seconds, self.bound = 0.0, {}
        self.decider = Decider(Settings(**settings), self, self)
        self.cluster = self.decider.cluster
        self.cluster.keeper.set_can_save(True)
        self.add(*manifests)

    def monotonic(self):
        return self.seconds

    def bind(self, pod, booking, tenancy):
        self.bound[pod.ref.name] = booking.node

    def add(self, *manifests):
        for manifest in manifests:
            if "containers" in manifest["spec"]:
                self.cluster.apply_pod(as_pod(manifest))
            else:
                self.cluster.apply_node(as_node(manifest))

    def remove(self, manifest):
        metadata = as_pod(manifest).metadata
        self.cluster.remove_pod(Ref(metadata.namespace, metadata.name, metadata.uid))

    def decide(self):
        while turn := self.decider.next_turn():
            if turn is not True:
                finish(self.decider.attempt(turn))

    def plan(self, *arrivals, seconds_a_step):
        """The next turn is a gang's, and these pods come just as it begins."""
        waiting = self.decider.next_turn()
        steps = self.decider.attempt(waiting)
        next(steps)
        self.add(*arrivals)
        for _ in steps:
            self.seconds += seconds_a_step
        return waiting


def pairs(count):
    return [node(f"pair-{number}", 2) for number in range(count)]


@pytest.mark.parametrize(("seconds_a_step", "bound"), [(0, {}), (1, {"small": "single"})], ids=["quick", "slow"])
def test_a_slow_plan_lets_pods_go_to_nodes_that_its_gang_cannot_use(seconds_a_step, bound):
    scene = Scene(*pairs(200), node("single", 1), *gang("g", 200, 2))
    planned = scene.plan(pod("small", 1), pod("rival", 1), seconds_a_step=seconds_a_step)
    assert scene.bound == bound
    scene.decide()
    assert (scene.bound, len({seat.node for seat in planned.seats.values()})) == ({"small": "single"}, 200)


def test_a_claim_stands_while_its_gang_pauses_and_not_when_it_goes_on():
    tenants = [running(f"tenant-{number}", f"pair-{number}", [0]) for number in range(200)]
    scene = Scene(*pairs(200), node("single", 1), *tenants, *gang("g", 200, 2))
    scene.decide()
    scene.remove(tenants.pop())
    scene.plan(pod("small", 1), pod("rival", 1), seconds_a_step=1)
    assert scene.bound == {"small": "single"}
    for tenant in tenants:
        scene.remove(tenant)
    scene.seconds += 60
    planned = scene.plan(pod("light", cpu=1), seconds_a_step=1)
    scene.decide()
    assert ("rival" not in scene.bound, len({seat.node for seat in planned.seats.values()})) == (True, 200)


def test_a_plan_is_checked_where_the_cluster_changed_under_it():
    scene = Scene(*pairs(200), *gang("g", 200, 2))
    planned = scene.plan(running("intruder", "pair-0", [0]), seconds_a_step=0)
    assert planned.suspect_nodes == {"pair-0"}
    scene.decide()
    assert not any(seat.booking for seat in planned.seats.values())


def test_a_placement_counts_once_towards_the_moves_allowed(monkeypatch):
    scene, placements = Scene(auto_defrag=True), itertools.count()
    monkeypatch.setattr(scene.decider.mover.automatic, "note_placement", placements.__next__)
    scene.add(node("a"), pod("p", 1))
    scene.decide()
    scene.add(running("p", "a", [0]))
    assert (scene.cluster.pending, next(placements)) == ({}, 1)


def test_a_label_key_that_rules_ceased_to_use_counts_again_when_one_does():
    scene = Scene(node("a"), node("b"), pod("old", nodeName="a", labels={"key-0": "x"}, cpu=8))
    for number in [*range(100), 0]:
        scene.bound.clear()
        scene.add(wary := pod(f"wary-{number}", cpu=1, **rules(apart=[term(HOST, **{f"key-{number}": "x"})])))
        scene.decide()
        scene.remove(wary)
        assert scene.bound == {f"wary-{number}": "a" if number else "b"}
    assert len(scene.cluster._presences._keys) < 50


def sending(size, *others):
    """A gang whose plan has been saved, so that its binds are next."""
    scene = Scene(*pairs(size), *others, *gang("g", size, 2))
    finish(scene.decider.attempt(planned := scene.decider.next_turn()))
    scene.cluster.keeper.saved(planned, planned.revision)
    return scene


def test_a_backlog_of_pods_gets_one_turn_after_every_eight_of_a_gangs_binds():
    scene = sending(20)
    scene.add(*(pod(f"small-{number}", cpu="10m") for number in range(10)))
    scene.decide()
    order = "".join(name[0] for name in scene.bound)
    assert order == "ggggggggs" * 2 + "gggg" + "s" * 8


def test_a_pod_that_comes_amid_a_gangs_binds_goes_next_and_takes_no_seat():
    scene = sending(40, node("single", 1))
    while len(scene.bound) < 11:
        scene.decider.next_turn()
    scene.add(pod("small", 1), pod("rival", 1))
    scene.decide()
    assert (list(scene.bound.items())[11], len(scene.bound)) == (("small", "single"), 41)


def test_no_plan_holds_up_a_gangs_binds_and_no_pod_passes_the_gang_that_waits_for_one():
    scene = sending(20, node("single", 1))
    scene.add(*gang("next", 1, 1), pod("small", 1))
    assert [scene.decider.next_turn() for _ in range(20)] == [True] * 20
    assert (len(scene.bound), "small" in scene.bound) == (20, False)


def test_room_for_a_few_of_many_parked_lines_gives_the_rest_no_turn(monkeypatch):
    tenant, decisions = running("tenant", "a", [0]), itertools.count()
    scene = Scene(node("a"), tenant, *(pod(f"p-{number:03}", 1, 1600 - number) for number in range(200)))
    scene.decide()
    monkeypatch.setattr(scene, "decided", decisions.__next__)
    scene.remove(tenant)
    scene.decide()
    assert (list(scene.bound), next(decisions)) == ([f"p-{number:03}" for number in range(10)], 10)
