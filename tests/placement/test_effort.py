"""The work that a request costs when it fits few nodes or none. Work is counted, never timed."""

import random

import pytest

from moorage.dialects.pods import read_request
from moorage.placement import fit
from moorage.placement.assignment import Search
from moorage.placement.effort import Effort
from moorage.placement.preferences import tightest
from moorage.placement.reasons import explain
from tests.support.engines import engine_with, why
from tests.support.hard_pods import hard_pod, near_misses
from tests.support.manifests import as_pod, container, grant, node, pod
from tests.support.tables import cases
from tests.support.wired import ascend_910a, npu_pod


def request_of(manifest):
    return read_request(as_pod(manifest))


def many(count, **size):
    return [container(f"c{index}", 1, **size) for index in range(count)]


@cases(
    "containers",
    {
        "shares that go two to a device": many(17, percent=40),
        "whole devices": many(9),
        "cores": many(17, mib=100, cores=40),
        "large shares beside a small one": [*many(9, percent=60), container("small", 1, 10)],
        "more memory than there is": [*many(8, percent=90), container("wide", 8, percent=11)],
    },
)
def test_counting_refuses_without_a_search(containers):
    engine, effort, newcomer = engine_with(*near_misses(4)), Effort(), pod("p", containers=containers)
    assert engine.choose(request_of(newcomer), effort=effort) is None
    assert (len(effort.refused), effort.exhausted) == (4, False)
    assert why(engine, newcomer).headline == "without GPU room for all containers together"


@pytest.mark.parametrize("seed", range(4))
def test_counting_never_refuses_what_a_search_places(seed):
    rng, counted_out = random.Random(seed), 0
    for _ in range(150):
        held = [(f"n-gpu{rng.randrange(3)}", rng.randrange(1, 9000), rng.choice([0, 30]))]
        tenant = pod("t", 1, nodeName="n", annotations=grant(main=held))
        book = engine_with(node("n", 3, slots=rng.randrange(2, 5)), tenant).ledger.nodes["n"]
        containers = [
            container(f"c{at}", rng.choice([1, 1, 2]), rng.choice([2000, 4000, 8000, 9000]), cores=cores)
            for at, cores in enumerate(rng.choices([0, 0, 30, 50, 100], k=rng.randrange(2, 7)))
        ]
        asks = request_of(pod("p", containers=containers)).asks
        if not fit.might_serve(book, asks):
            counted_out += 1
            assert next(Search(book, asks, tightest).solutions(), None) is None
    assert counted_out > 10


def test_a_search_that_hits_its_limit_says_so():
    assert why(engine_with(node("n", 8)), hard_pod("p")).headline == "where the search for GPUs hit its limit"


def test_a_failed_search_serves_for_every_node_in_that_state_and_no_other():
    engine = engine_with(node("a", 8), node("b", 8), node("larger", 8, 17000))
    books, request, effort = engine.ledger.nodes, request_of(hard_pod("twins")), Effort()
    assert not engine.has_room(request, [books["a"]])
    assert not engine.has_room(request, [books["b"]], effort)
    assert effort.spent < 20
    assert engine.has_room(request, [books["larger"]])


def test_choosing_and_checking_stop_when_their_effort_is_spent():
    engine, request, effort = engine_with(*near_misses(20)), request_of(hard_pod("stops")), Effort()
    assert engine.choose(request, effort=effort) is None
    assert (len(effort.refused), effort.exhausted) == (1, True)
    assert engine.has_room(request, engine.ledger.nodes.values(), Effort())


def test_refusals_by_wiring_count_as_work():
    engine, effort = engine_with(*(ascend_910a(name=f"n{index}") for index in range(300))), Effort()
    assert engine.choose(request_of(npu_pod("p", 3)), effort=effort) is None
    assert effort.exhausted
    assert len(effort.refused) < 300


def test_explaining_pauses_by_work_done():
    ledger = engine_with(*near_misses(5)).ledger
    assert len(list(explain(ledger, request_of(hard_pod("pauses"))))) == 5
    assert len(list(explain(ledger, request_of(pod("p", 9))))) == 0
