"""Whom the real Decider evicts."""

from moorage.kube.resources import QUOTAS
from moorage.placement.steps import finish
from moorage.scheduler.advice.preemption import advise
from tests.support.contest import Contest, budget
from tests.support.gangs import HOST, IN_ONE_RACK, RACK, gang, rack
from tests.support.manifests import container, node, pod
from tests.support.residents import daemon, running, terminating
from tests.support.tables import cases

PORT = [container(ports=[{"hostPort": 80}])]
SHUNS_NOISE = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": HOST, "labelSelector": {"matchLabels": {"noisy": "yes"}}}
        ]
    }
}
GUARDED = {"app": "guarded"}


def urgent(*ask, name="new", **fields):
    return pod(name, *ask, priority=10, **fields)


def two_racks():
    return [*rack("r1", 2, gpus=1), *rack("r2", 2, gpus=1)]


VICTIMS = {
    "shares on two devices do not add up": (
        [node("n", 2), *(running(f"a{i}", "n", 0, mib=5000) for i in range(3)), running("b", "n", 1, mib=12000)],
        [urgent(1, 10000)],
        ["a0", "a1"],
    ),
    "a lower priority goes before a smaller loss": (
        [node("n", 2), running("small", "n", 0, mib=1000, priority=5), running("large", "n", 1)],
        [urgent(1)],
        ["large"],
    ),
    "the device that is cheapest to empty is chosen": (
        [
            node("n", 2),
            running("one", "n", 0, mib=6000),
            *(running(f"many{i}", "n", 1, mib=4000) for i in range(3)),
        ],
        [urgent(1)],
        ["one"],
    ),
    "of equal losses the youngest goes": (
        [
            *(node("m"), running("old", "m", 0, since="2020-01-01T00:00:00Z")),
            *(node("n"), running("young", "n", 0, since="2021-01-01T00:00:00Z")),
        ],
        [urgent(1)],
        ["young"],
    ),
    "processors count too": (
        [node("n", cpu=4), running("gpu", "n", 0), running("cpu", "n", cpu=3), running("idle", "n", cpu=1)],
        [urgent(1, cpu=2)],
        ["cpu", "gpu"],
    ),
    "a port's holder goes": (
        [node("n"), running("web", "n", containers=PORT), running("other", "n")],
        [urgent(containers=PORT)],
        ["web"],
    ),
    "a pod that it shuns goes": (
        [node("n"), running("noise", "n", labels={"noisy": "yes"}), running("other", "n")],
        [urgent(affinity=SHUNS_NOISE)],
        ["noise"],
    ),
    "equal pods each get their own room": (
        [node("n", 3), running("a", "n", 0), running("b", "n", 1), running("c", "n", 2, priority=1)],
        [urgent(1), urgent(1, name="next")],
        ["a", "b"],
    ),
    "one large victim serves two pods": (
        [node("n", 2), running("a", "n", 0, 1), node("m"), running("b", "m", 0, priority=1)],
        [urgent(1), urgent(1, name="next")],
        ["a"],
    ),
    "a budget sends it to a dearer victim": (
        [node("n", 3), *(running(f"g{i}", "n", i, labels=GUARDED) for i in (0, 1)), running("c", "n", 2, priority=1)],
        [urgent(2)],
        ["c", "g0"],
    ),
    "a gang goes whole": (
        [node("m"), node("n"), running("g-0", "m", 0, gang=("g", 2)), running("g-1", "n", 0, gang=("g", 2))],
        [urgent(1)],
        ["g-0", "g-1"],
    ),
    "a gang is costed whole": (
        [node("n", 3), *(running(f"g-{i}", "n", i, mib=9000, gang=("g", 2)) for i in (0, 1)), running("z", "n", 2)],
        [urgent(1)],
        ["z"],
    ),
    "a gang goes down to its minimum": (
        [node("n", 3), *(running(f"g-{i}", "n", i, gang=("g", 2)) for i in range(3))],
        [urgent(1)],
        ["g-2"],
    ),
    "a gang goes whole rather than below its minimum": (
        [node("n", 3), *(running(f"g-{i}", "n", i, gang=("g", 2)) for i in range(3))],
        [urgent(2)],
        ["g-0", "g-1", "g-2"],
    ),
    "a gang takes the rack that it can have whole": (
        [
            *two_racks(),
            *(running("a", "r1-n0", 0), running("b", "r1-n1", 0, priority=20)),
            *(running("c", "r2-n0", 0, priority=1), running("d", "r2-n1", 0, priority=1)),
        ],
        gang("new", 2, 1, topology=IN_ONE_RACK, priority=10),
        ["c", "d"],
    ),
    "a gang takes the rack that is half free": (
        [*two_racks(), running("a", "r1-n0", 0), running("b", "r1-n1", 0), running("c", "r2-n0", 0)],
        gang("new", 2, 1, topology=IN_ONE_RACK, priority=10),
        ["c"],
    ),
    "a gang that spreads takes from the other rack": (
        [*two_racks(), running("a", "r1-n1", 0), *(running(f"c{i}", f"r2-n{i}", 0, priority=1 + i) for i in (0, 1))],
        gang("new", 2, 1, topology=f"{RACK}=STRICT_SPREAD", priority=10),
        ["c0"],
    ),
    "a gang works round a budget": (
        [node("n", 3), *(running(f"g{i}", "n", i, labels=GUARDED) for i in (0, 1)), running("c", "n", 2, priority=1)],
        gang("new", 2, 1, priority=10),
        ["c", "g0"],
    ),
}


def contest_of(present, arrivals, allowed=1, **settings):
    contest = Contest(**settings)
    contest.protect(budget("guard", allowed, **GUARDED))
    contest.add(*present, *arrivals)
    return contest


@cases(("present", "arrivals", "victims"), VICTIMS)
def test_the_cheapest_set_that_makes_room_is_evicted(present, arrivals, victims):
    contest = contest_of(present, arrivals)
    contest.settle()
    assert contest.evicted() == victims
    assert {manifest["metadata"]["name"] for manifest in arrivals} <= contest.running().keys()
    assert not contest.cluster.holds.by_heir


SPARED = {
    "an equal priority": ([running("a", "n", 0, 1, priority=10), running("low", "n")], [urgent(1)]),
    "a policy of Never": ([running("a", "n", 0, 1)], [urgent(1, preemptionPolicy="Never")]),
    "a DaemonSet's pod": ([daemon(running("a", "n", 0, 1))], [urgent(1)]),
    "half of the room": ([running("a", "n", 0), running("b", "n", 1, priority=10)], [urgent(2)]),
    "half of a gang's room": ([running("a", "n", 0), running("b", "n", 1, priority=10)], gang("g", 2, 1, priority=10)),
    "a budget too small for the set": ([running(f"g{i}", "n", i, labels=GUARDED) for i in (0, 1)], [urgent(2)]),
    "a gang with one urgent member": (
        [running("g-0", "n", 0, gang=("g", 2)), running("g-1", "n", 1, gang=("g", 2), priority=10)],
        [urgent(1)],
    ),
    "a node that it may not use": ([running("a", "n", 0, 1)], [urgent(1, nodeSelector={"pool": "other"})]),
    "room that is coming free": ([terminating(running("a", "n", 0, priority=20)), running("b", "n", 1)], [urgent(1)]),
}


@cases(("present", "arrivals"), SPARED)
def test_nothing_is_evicted_for(present, arrivals):
    contest = contest_of([node("n", 2), *present], arrivals)
    contest.settle()
    assert contest.evicted() == []


def test_preemption_can_be_turned_off():
    contest = contest_of([node("n"), running("a", "n", 0)], [urgent(1)], preempt=False)
    contest.settle()
    assert contest.evicted() == []


def test_no_more_is_evicted_than_a_quota_lets_start():
    contest = Contest()
    hard = {"limits.nvidia.com/gpumem": "16000"}
    contest.feed(QUOTAS, {"metadata": {"name": "q", "namespace": "default"}, "spec": {"hard": hard}})
    others = [running(name, "n", index) for index, name in enumerate("ab")]
    for manifest in others:
        manifest["metadata"]["namespace"] = "other"
    contest.add(node("n", 2), *others, urgent(1), urgent(1, name="next"))
    contest.settle()
    assert (len(contest.evicted()), "new" in contest.running()) == (1, True)


def test_a_pod_that_is_stuck_terminating_is_no_longer_waited_for():
    contest = contest_of([node("n", 2), terminating(running("stuck", "n", 0)), running("b", "n", 1)], [urgent(1)])
    contest.settle(quiet_seconds=100)
    assert contest.evicted() == []
    contest.settle(quiet_seconds=100)
    assert (contest.evicted(), "new" in contest.running()) == (["b"], True)


def test_a_waiting_pod_preempts_a_lower_one_that_starts_later():
    contest = contest_of([node("n"), running("a", "n", 0, priority=10)], [urgent(1)])
    contest.settle()
    contest.add(running("late", "m", 0), node("m", cpu=1))
    contest.settle()
    assert contest.evicted() == ["late"]


def test_stuck_pods_of_one_priority_give_the_preemptor_no_work():
    contest = contest_of([node("n"), running("a", "n", 0)], [pod(f"p{index}", 1, 1000 + index) for index in range(20)])
    contest.decide()
    assert contest.decider.preemptor.due_at() == float("inf")


ADVICE = {
    "whom it would preempt": ([running("a", "n", 0)], [urgent(1)], "It would preempt default/a, to run on n."),
    "the same for a gang": (
        [running("a", "n", 0)],
        gang("g", 2, 1, 8000, priority=10),
        "It would preempt default/a, to run on n.",
    ),
    "the priority that it needs": (
        [running("a", "n", 0, priority=12)],
        [urgent(1)],
        "Its priority is 10. With one above 12, it would preempt default/a, to run on n.",
    ),
    "its own policy": (
        [running("a", "n", 0)],
        [urgent(1, preemptionPolicy="Never")],
        "Its preemptionPolicy is Never. Otherwise it would preempt default/a, to run on n.",
    ),
    "the budget in its way": (
        [running("a", "n", 0, labels=GUARDED)],
        [urgent(1)],
        "The disruption budget default/guard keeps it from preempting default/a, to run on n.",
    ),
    "that it need only wait": (
        [terminating(running("a", "n", 0))],
        [urgent(1)],
        "Pods that are leaving n will make room for it, with no more evicted.",
    ),
    "nothing if nothing helps": ([running("a", "n", 0)], [urgent(2)], None),
    "nothing if it fits": ([], [urgent(1)], None),
}


@cases(("present", "arrivals", "text"), ADVICE)
def test_advice_says(present, arrivals, text):
    cluster = contest_of([node("n"), *present], arrivals, allowed=0).cluster
    cluster.keeper.tidy()
    if waiting := cluster.keeper.first_due():
        finish(cluster.attempts.attempt(waiting, may_evict=False))
    before = dict(cluster.ledger.bookings)
    advice = advise(cluster, waiting or next(iter(cluster.pending.values())))
    assert (advice and advice.text, cluster.ledger.bookings) == (text, before)
