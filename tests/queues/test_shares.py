import random

import pytest

from moorage.model.queues import Allotment, Queue
from moorage.queues.shares import fair_shares, guarantees
from moorage.queues.tree import ROOT, Tree


def queue(name, guarantee=0, limit=None, **fields):
    return Queue(name=name, allotments={"m": Allotment(guarantee=guarantee, limit=limit)}, **fields)


def tree_of(queues):
    return Tree({each.name: each for each in queues})


CASES = {
    "an unused guarantee is lent": ([queue("a", 8), queue("b")], {"a": 2, "b": 20}, {"a": 2, "b": 10}),
    "what is idle goes by weight": ([queue("a", 4), queue("b", weight=3)], {"a": 20, "b": 20}, {"a": 6, "b": 6}),
    "a limit passes the rest on": ([queue("a", limit=2), queue("b")], {"a": 20, "b": 20}, {"a": 2, "b": 10}),
    "no weight comes last": ([queue("a", weight=0), queue("b")], {"a": 20, "b": 9}, {"a": 3, "b": 9}),
    "guarantees are scaled to the cluster": ([queue("a", 18), queue("b", 6)], {"a": 20, "b": 20}, {"a": 9, "b": 3}),
    "work in no queue only borrows": ([queue("a", 8)], {"a": 20, "": 20}, {"a": 10, "": 2}),
    "siblings have first call on a guarantee": (
        [queue("p", 8), queue("a", 4, parent="p"), queue("b", 4, parent="p"), queue("c")],
        {"b": 20, "c": 20},
        {"b": 10, "c": 2},
    ),
}


@pytest.mark.parametrize(("queues", "demand", "expected"), CASES.values(), ids=list(CASES))
def test_shares_of_twelve(queues, demand, expected):
    tree = tree_of(queues)
    shares = fair_shares(tree, "m", guarantees(tree, "m", 12), demand)
    assert {name: shares[name] for name in expected} == expected


def test_shares_honour_guarantees_limits_and_demand_and_leave_nothing_idle_that_is_wanted():
    for seed in range(300):
        rng, queues = random.Random(seed), []
        for number in range(rng.randint(1, 8)):
            guarantee, parent = rng.randint(0, 400), rng.choice(["", "", *(each.name for each in queues)])
            limit = rng.choice([None, guarantee + rng.randint(0, 400)])
            queues.append(queue(f"q{number}", guarantee, limit, parent=parent, weight=rng.randint(0, 3)))
        tree = tree_of(queues)
        demand = {path[-1]: rng.choice([0, rng.randint(0, 900)]) for path in tree.paths.values()}
        lines = guarantees(tree, "m", 1000)
        shares = fair_shares(tree, "m", lines, demand)
        for parent, children in tree.children.items():
            assert sum(lines[child] for child in children) <= lines[parent], seed
            assert sum(shares[child] for child in children) <= shares[parent], seed
        idle = shares[ROOT] - sum(shares[leaf] for leaf in demand)
        for path in tree.paths.values():
            leaf, limits = path[-1], [(shares[b], tree.terms(b, "m").limit) for b in path]
            assert min(lines[leaf], demand[leaf]) <= shares[leaf] <= demand[leaf], seed
            assert all(limit is None or share <= limit for share, limit in limits), seed
            assert not idle or shares[leaf] == demand[leaf] or any(share == limit for share, limit in limits), seed
