"""The search on one node, held to trying every set."""

import itertools
import random

import pytest

from moorage.dialects.nodes import read_node
from moorage.dialects.pods import read_request
from moorage.eviction.survey import ENOUGH_PROSPECTS, Survey
from moorage.eviction.terms import FREE, Cost, Terms, share_of
from moorage.eviction.victims import clear_node, victims_of
from moorage.placement.fit import fit
from moorage.placement.ledger import Ledger
from moorage.placement.preferences import tightest
from moorage.placement.steps import finish
from tests.support.manifests import as_node, as_pod, node, pod


class Tariff(Terms):
    def __init__(self):
        self.costs, self.asked = {}, set()

    def toll(self, key):
        self.asked.add(key)
        return self.costs.get(key)


def request_for(*ask, **fields):
    return read_request(as_pod(pod("p", *ask, **fields)))


def house(ledger, terms, name, key, request, rank=0, seconds=0):
    book = ledger.nodes[name]
    if booking := fit(book, request, tightest):
        ledger.book(key, booking)
        terms.costs[key] = Cost(rank, share_of(book, booking), 1, seconds)


@pytest.mark.parametrize("seed", range(40))
def test_no_set_that_makes_room_is_cheaper(seed):
    rng, ledger, terms = random.Random(seed), Ledger(), Tariff()
    ledger.set_node(read_node(as_node(node("n", 3, cpu=20))))
    for index in range(8):
        request = request_for(rng.choice([1, 1, 2]), rng.randint(3, 9) * 1000, cpu=rng.randint(1, 3))
        house(ledger, terms, "n", f"p{index}", request, rng.randint(0, 1), rng.randint(0, 99))
    request, book = request_for(rng.randint(1, 2), rng.randint(8, 16) * 1000, cpu=rng.randint(1, 12)), ledger.nodes["n"]
    sets = (keys for size in range(len(terms.costs) + 1) for keys in itertools.combinations(terms.costs, size))
    enough = [keys for keys in sets if fit(book.draft(lambda key, _, keys=keys: key not in keys), request, tightest)]
    assert finish(clear_node(ledger, "n", request, terms)).loss.cost == min(terms.loss(keys).cost for keys in enough)


def test_a_pod_that_has_begun_to_leave_since_it_was_measured_is_no_victim():
    class LiveTariff(Tariff):
        def loss(self, keys):  # Like the scheduler's, it leaves out what goes anyway.
            return super().loss([key for key in keys if self.toll(key) != FREE])

    terms = LiveTariff()
    terms.costs = {"leaving": FREE, "staying": Cost(0, 1, 1, 0)}
    assert [victim.keys for victim in victims_of(terms.costs, terms)] == [{"staying"}]


def large_cluster(rank_of):
    ledger, terms, request = Ledger(), Tariff(), request_for(1)
    for index in range(2 * ENOUGH_PROSPECTS):
        ledger.set_node(read_node(as_node(node(f"n{index}"))))
        house(ledger, terms, f"n{index}", f"p{index}", request, rank_of(index))
    return terms, finish(Survey(ledger, request, terms).cheapest())


def test_a_survey_stops_once_it_has_enough_nodes_of_the_lowest_rank():
    terms, clearance = large_cluster(lambda _index: 0)
    assert len(clearance.loss.keys) == 1
    assert len(terms.asked) < 1.1 * ENOUGH_PROSPECTS


def test_a_survey_finds_the_only_node_of_the_lowest_rank():
    last = 2 * ENOUGH_PROSPECTS - 1
    assert large_cluster(lambda index: int(index != last))[1].loss.keys == {f"p{last}"}
