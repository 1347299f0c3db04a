"""Seeded comparisons of the choice of linked devices with trying every set."""

import itertools
import random

import pytest

from moorage.dialects.pods import read_request
from moorage.model.requests import Policy
from moorage.placement.fit import every_fit, misses
from moorage.placement.preferences import tightest
from tests.support.engines import engine_with, place
from tests.support.manifests import as_pod, container, pod
from tests.support.wired import holding, indexes_of, wired_node

SIZE = 16000


def is_allowed(chosen, field, width, counts):
    """The rules as the manual gives them, for groups of `width` consecutive devices."""
    places = {}
    for index in chosen:
        places.setdefault(index // width, set()).add(index % width)
    if counts and len(chosen) not in counts:
        return False
    if not field or len(places) == 1:
        return True
    if field == "module":
        return all(len(taken) == width for taken in places.values())
    return len(places) == -(-len(chosen) // width) and len(set(map(frozenset, places.values()))) == 1


def can_hold(free, asks, rules):
    if not asks:
        return True
    count, mib = asks[0]
    roomy = [index for index, left in enumerate(free) if left >= mib]
    return any(
        can_hold([left - mib * (index in chosen) for index, left in enumerate(free)], asks[1:], rules)
        for chosen in itertools.combinations(roomy, count)
        if is_allowed(chosen, *rules)
    )


def random_case(rng):
    total, width = rng.choice([(6, 2), (6, 3), (8, 2), (8, 4), (9, 3)])
    field = rng.choice(["ring", "ring", "module", None])
    counts = rng.choice([None, None, sorted(rng.sample(range(1, total + 1), 4))])
    fields = {field: lambda index: index // width} if field else {}
    manifest = wired_node(total, counts=counts, numa=lambda index: rng.randrange(2), **fields)
    free = [rng.choice([SIZE, SIZE, SIZE, SIZE, 8000, 0]) for _ in range(total)]
    tenants = [holding(index, mib=SIZE - left) for index, left in enumerate(free) if left < SIZE]
    asks = [(rng.choice([1, 1, 2, 2, 3, 4, 6]), rng.choice([SIZE, 8000])) for _ in range(rng.randint(1, 3))]
    return [manifest, *tenants], free, asks, (field, width, counts)


@pytest.mark.parametrize("seed", range(12))
def test_a_pod_is_placed_exactly_when_some_allowed_sets_hold_it(seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(60):
        cluster, free, asks, rules = random_case(rng)
        waiting = pod("p", containers=[container(f"c{at}", *ask) for at, ask in enumerate(asks)])
        engine, fits = engine_with(*cluster, policy=list(Policy)[seed % 3]), can_hold(free, asks, rules)
        assert fits != bool(misses(engine.ledger.nodes["n"], read_request(as_pod(waiting))))
        booking = place(engine, waiting)
        assert bool(booking) == fits
        outcomes.add(fits)
        if booking:
            assert [len(chosen) for chosen in indexes_of(booking)] == [count for count, _ in asks]
            assert all(is_allowed(chosen, *rules) for chosen in indexes_of(booking))
            assert all(used.memory_mib <= SIZE for used in engine.ledger.nodes["n"].devices)
    assert outcomes == {True, False}


def can_stack(ledger, requests):
    if not requests:
        return True
    for booking in every_fit(ledger.nodes["n"], requests[0], tightest):
        ledger.book(str(len(requests)), booking)
        stacked = can_stack(ledger, requests[1:])
        ledger.release(str(len(requests)))
        if stacked:
            return True
    return False


@pytest.mark.parametrize("seed", range(12))
def test_the_sets_that_every_fit_skips_never_matter_to_later_pods(seed):
    rng = random.Random(seed)
    for _ in range(60):
        cluster, free, asks, rules = random_case(rng)
        requests = [read_request(as_pod(pod("p", *ask))) for ask in asks]
        assert can_stack(engine_with(*cluster).ledger, requests) == can_hold(free, asks, rules)


def taken_and_best(links, busy, count):
    """The merits of the set that is taken and of the best one: its own links, then those left among idle devices."""
    free = set(range(len(links))) - set(busy)

    def among(devices):
        return sum(links[a][b] for a, b in itertools.combinations(devices, 2))

    def merit(chosen):
        return among(chosen), among(free - set(chosen))

    (chosen,) = indexes_of(place(engine_with(wired_node(len(links), links=links), holding(*busy)), pod("p", count)))
    return merit(chosen), max(map(merit, itertools.combinations(free, count)))


@pytest.mark.parametrize("seed", range(6))
def test_of_eight_devices_the_best_set_is_taken_and_the_best_left(seed):
    rng = random.Random(seed)
    for _ in range(30):
        links = [[0] * 8 for _ in range(8)]
        for a, b in itertools.combinations(range(8), 2):
            links[a][b] = links[b][a] = rng.choice([10, 20, 50, 120, 220])
        busy = rng.sample(range(8), rng.randrange(4))
        taken, best = taken_and_best(links, busy, rng.randint(1, 8 - len(busy)))
        assert taken == best


@pytest.mark.parametrize("seed", range(6))
def test_of_sixteen_devices_in_a_tree_the_local_search_comes_near_the_best_set(seed):
    rng = random.Random(seed)
    leaf = rng.sample(range(16), 16)
    links = [[[0, 450, 40, 20, 10][(a ^ b).bit_length()] for b in leaf] for a in leaf]
    for _ in range(8):
        taken, best = taken_and_best(links, rng.sample(range(16), rng.randrange(6)), rng.randint(2, 8))
        assert taken[0] >= 0.95 * best[0]
