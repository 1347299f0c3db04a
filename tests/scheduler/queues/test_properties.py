"""Seeded clusters on the real decider. Use is counted here from the manifests, not from its books."""

import os
import random
from fractions import Fraction

import pytest

from moorage.kube.resources import QUEUES
from tests.support.contest import GANG, Contest, priority_of
from tests.support.gangs import gang
from tests.support.manifests import GPU, GPU_MEMORY, node, pod
from tests.support.queues import LABEL, queue

MIB = 16000
SEEDS = range(int(os.environ.get("MOORAGE_QUEUE_SEEDS", "20")))


def team_of(manifest):
    return manifest["metadata"]["labels"].get(LABEL, "")


def size_of(manifest):
    limits = manifest["spec"]["containers"][0]["resources"]["limits"]
    return int(limits[GPU]) * Fraction(int(limits.get(GPU_MEMORY, MIB)), MIB)


class Teams(Contest):
    """The teams a and b are in the department lab, and c stands alone."""

    def __init__(self, rng):
        super().__init__()
        nodes = rng.randint(2, 3)
        cuts = sorted(rng.randint(0, 4 * nodes) for _ in range(3))
        self.guarantees = {"a": cuts[0], "b": cuts[1] - cuts[0], "c": cuts[2] - cuts[1], "lab": cuts[1], "": 0}
        self.limits = {
            name: n + rng.randint(0, 4) for name, n in self.guarantees.items() if name and rng.random() < 0.4
        }
        for name in ("lab", "a", "b", "c"):
            spec = {"weight": rng.randint(0, 3), "minimumRunSeconds": rng.choice([0, 0, 5])}
            spec |= {"parent": "lab"} if name in "ab" else {}
            self.feed(QUEUES, queue(name, self.guarantees[name], self.limits.get(name), **spec))
        self.add(*(node(f"n{number}", 4, MIB) for number in range(nodes)))

    def used(self, name, *, leaving=False):
        teams = ("a", "b") if name == "lab" else (name,)
        bound = (each for each in self.pods.values() if each["spec"].get("nodeName") and team_of(each) in teams)
        return sum(size_of(each) for each in bound if leaving or "deletionTimestamp" not in each["metadata"])

    def decide(self):
        super().decide()
        assert not [name for name, limit in self.limits.items() if self.used(name, leaving=True) > limit]

    def check_victims(self, heirs, victims):
        claimant = team_of(heirs[0])
        for victim in victims:
            team, name = team_of(victim), victim["metadata"]["labels"].get(GANG)
            if team == claimant:
                assert priority_of(victim) < priority_of(heirs[0])
                continue
            others = [
                v for v in victims if v is not victim and not (name and v["metadata"]["labels"].get(GANG) == name)
            ]
            branches = {team: (team,)} | (
                {"lab": ("a", "b")} if team in ("a", "b") and claimant not in ("a", "b") else {}
            )
            for branch, teams in branches.items():  # Even if it is the last to go.
                left = self.used(branch) - sum(size_of(other) for other in others if team_of(other) in teams)
                assert left > self.guarantees[branch], f"{claimant} reclaims from {branch} within its guarantee"

    def arrive(self, rng, wave, sizes, gangs):
        team = rng.choice(["a", "b", "c", "a", "b", "c", ""])
        for number in range(rng.randint(1, 6)):
            name, fields = f"w{wave}-{number}", {"labels": {LABEL: team} if team else {}, "priority": rng.randint(0, 2)}
            if rng.random() < gangs:
                self.add(*gang(name, rng.randint(2, 3), rng.randint(1, 2), **fields))
            else:
                self.add(pod(name, *rng.choice(sizes), **fields))


@pytest.mark.parametrize("seed", SEEDS)
def test_guarantees_are_safe_limits_hold_and_the_cluster_settles(seed):
    contest = Teams(rng := random.Random(seed))
    for wave in range(6):
        contest.arrive(rng, wave, [(1,), (1,), (2,), (4,), (1, MIB // 2), (1, MIB // 4)], gangs=0.2)
        contest.settle(quiet_seconds=rng.choice([1, 8]))
    contest.settle()
    evictions = len(contest.evictions)
    contest.settle(quiet_seconds=20)
    assert len(contest.evictions) == evictions
    assert all(hold.tentative for hold in contest.cluster.holds.by_heir.values())


@pytest.mark.parametrize("seed", SEEDS)
def test_an_owner_gets_its_guarantee_back_from_borrowers_of_any_size(seed):
    contest = Teams(rng := random.Random(seed))
    owner = max("abc", key=contest.guarantees.get)
    for number in range(10):
        team = rng.choice([name for name in ("a", "b", "c", "") if name != owner])
        fields = {"labels": {LABEL: team} if team else {}, "priority": 100}
        large = rng.random() < 0.2
        contest.add(*gang(f"b{number}", 2, 1, **fields) if large else [pod(f"b{number}", rng.randint(1, 4), **fields)])
    contest.settle(quiet_seconds=2)
    contest.add(*(pod(f"own-{number}", 1, labels={LABEL: owner}) for number in range(12)))
    contest.settle()
    assert contest.used(owner) >= contest.guarantees[owner]
