"""Seeded clusters on the real Decider. The harness checks priorities, budgets and gangs' minimums at each eviction."""

import random

import pytest

from moorage.gangs.gang import Gang
from moorage.placement.fit import fit
from moorage.placement.preferences import tightest
from moorage.placement.steps import finish
from moorage.planning.planner import Planner
from tests.support.contest import GANG, Contest, budget, priority_of
from tests.support.gangs import IN_ONE_RACK, member, rack
from tests.support.manifests import pod

SIZES = [(1, 4000), (1, 7000), (1, 10000), (1, None), (1, None), (2, None), (4, None)]


class Minimal(Contest):
    def check_victims(self, heirs, victims):
        """With any pod spared, or any gang, the newcomer would not fit."""
        super().check_victims(heirs, victims)
        cluster, uid = self.cluster, heirs[0]["metadata"]["uid"]
        waiter = found[0] if (found := cluster.roster.find(uid)) else cluster.pending[uid]
        groups = {}
        for metadata in (victim["metadata"] for victim in victims):
            groups.setdefault(metadata["labels"].get(GANG, metadata["name"]), set()).add(metadata["uid"])
        going = set().union(*groups.values())
        assert not [name for name, spared in groups.items() if self._fits(waiter, going - spared)]

    def _fits(self, waiter, going):
        ledger, holds = self.cluster.ledger, self.cluster.holds
        own = holds.by_heir[waiter.key if isinstance(waiter, Gang) else waiter.ref.uid].bookings
        with ledger.without([*going, *own]):
            if isinstance(waiter, Gang):
                return isinstance(finish(Planner(ledger).plan(waiter.problems[-1])), dict)
            return any(fit(book, waiter.need, tightest) for book in ledger.nodes.values())


def job(rng, name, priority):
    fields = {"priority": priority, "cpu": rng.choice([1, 1, 6]), "labels": {"app": rng.choice("abcd")}}
    if rng.random() < 0.7:
        return [pod(name, *rng.choice(SIZES), **fields)]
    minimum, size, topology = rng.randint(2, 3), rng.choice(SIZES[:-1]), rng.choice([None, IN_ONE_RACK])
    count = minimum + rng.choice([0, 0, 1])
    return [member(name, f"{name}-{index}", minimum, *size, topology=topology, **fields) for index in range(count)]


def full_cluster(rng):
    contest = Minimal()
    contest.add(*rack("r1", 2, gpus=4, cpu=16), *rack("r2", 2, gpus=4, cpu=16))
    contest.protect(budget("guard", rng.randint(0, 3), app="a"))
    for index in range(12):
        contest.add(*job(rng, f"early{index}", rng.randint(0, 1)))
        contest.decide()
    contest.settle()
    return contest


@pytest.mark.parametrize("seed", range(20))
def test_every_eviction_is_needed_and_enables_a_placement(seed):
    rng = random.Random(seed)
    contest = full_cluster(rng)
    for index in range(5):
        known = len(contest.evictions)
        contest.add(*job(rng, f"late{index}", 2 + index))
        contest.settle()
        for eviction in contest.evictions[known:]:
            assert set(eviction.heirs) <= contest.ever_bound
    assert contest.evictions


@pytest.mark.parametrize("seed", range(20))
def test_a_rush_of_mixed_priorities_settles_with_no_cycle(seed):
    rng = random.Random(1000 + seed)
    contest = full_cluster(rng)
    for index in range(8):
        contest.add(*job(rng, f"late{index}", rng.randint(1, 4)))
        contest.decide()
    contest.settle()
    assert contest.evictions
    highest = max(map(priority_of, contest.pods.values()))
    for eviction in contest.evictions:
        waiting = [contest.pods[uid] for uid in eviction.heirs if uid not in contest.ever_bound]
        assert all(priority_of(heir) < highest for heir in waiting)  # Only a higher priority can have taken its room.
    evicted = contest.evicted()
    contest.settle(quiet_seconds=60)
    assert contest.evicted() == evicted
