"""Selectors, exclusive use, sharing and device policies."""

import pytest

from moorage.model.devices import DeviceSelector, Role, Share
from moorage.model.gangs import Topology
from moorage.model.nodes import Node
from moorage.model.requests import DeviceKey, DevicePolicy, Policy, Request
from moorage.placement.preferences import node_score
from moorage.placement.steps import finish
from moorage.planning.planner import Planner, Problem
from tests.placement.builds import ask, card, engine_of, ids, linked, put, refusal, shares_of
from tests.support.tables import cases

BINPACK, SPREAD, NUMA, FEWEST_TENANTS, LINKS = DeviceKey
UNEVEN = [Share("A", 2000, 15), Share("A", 2000, 15), Share("B", 8000, 10)]


def only(**fields):
    return ask(500, selector=DeviceSelector(**{name: frozenset(values) for name, values in fields.items()}))


@cases(
    "device, wish, reason",
    {
        "ids": ({}, only(ids="B"), "has no usable GPU whose id the pod accepts"),
        "barred ids": ({}, only(barred_ids="A"), "has no usable GPU whose id the pod accepts"),
        "mode": ({"mode": "mps"}, only(modes=["mig"]), "has GPUs in the mode mps, which the pod does not accept"),
        "build": (
            {"memory_mib": 8000},
            only(barred_builds=[("Z1", 8000)]),
            "has the GPU model Z1 with 8,000 MiB, which the pod does not accept",
        ),
        "closed": ({"closed": "is cordoned"}, ask(500), "has a closed GPU: A is cordoned"),
    },
)
def test_an_excluded_device_is_passed_over_and_named(device, wish, reason):
    assert refusal(engine_of(card("A", **device)), wish) == f"n {reason}"
    for wirings in ((), linked(2, {(0, 1): 5})):
        assert ids(put(engine_of(card("A", **device), card("B"), wirings=wirings), wish)) == "B"


def test_a_device_known_only_by_count_cannot_promise_an_id_or_a_numa_node():
    engine = engine_of(card("A", anonymous=True), card("B", anonymous=True))
    assert "whose id" in refusal(engine, ask(selector=DeviceSelector(barred_ids=frozenset("X"))))
    assert "NUMA" in refusal(engine, ask(count=2, one_numa=True))


@pytest.mark.parametrize("cores", [30, 100, 200])
@pytest.mark.parametrize("wish", [ask(500, 100), ask(500, sole=True), ask(500, 100, relative_cores=True)])
def test_exclusive_use_holds_both_ways_on_any_number_of_cores(cores, wish):
    assert "no usable idle GPU" in refusal(engine_of(card("A", cores=cores), held=[Share("A", 500, 0)]), wish)
    engine = engine_of(card("A", cores=cores))
    (share,) = put(engine, wish)
    assert share.sole
    assert share.cores <= cores
    assert "taken whole" in refusal(engine, ask(500))


def test_relative_cores_are_booked_as_the_devices_own():
    engine = engine_of(card("A", cores=304))
    assert [put(engine, ask(500, part, relative_cores=True))[0].cores for part in (50, 33, 16)] == [152, 100, 48]
    assert refusal(engine, ask(500, 10, relative_cores=True)) == "n lacks 9% of the cores on its roomiest GPU"
    assert put(engine_of(card("A", cores=16)), ask(500, 1, relative_cores=True))[0].cores == 1


def test_tenants_agree_on_sharing():
    engine = engine_of(card("A"), card("B"), card("C"), held=[Share("A", 500, 0)])
    assert [ids(put(engine, ask(500, sharing=way))) for way in ("x", "y", "", "x")] == list("BCAB")
    assert "shared by the policy" in refusal(engine, ask(500, sharing="z"))


def test_a_share_takes_the_lowest_free_number_and_its_asks_family():
    engine = engine_of(card("A", numbered=True), held=[Share("A", 500, 0, number=number) for number in (0, 2)])
    booking = engine.choose(Request(asks=(ask(500, role=Role.INIT), ask(500, family="f"), ask(600))))
    assert [(grant.family, grant.shares[0].number) for grant in booking.grants] == [("", 1), ("f", 1), ("", 3)]


@cases(
    "cluster, own, expected",
    {
        "spread": (None, DevicePolicy((SPREAD,)), "B"),
        "binpack": (None, DevicePolicy((BINPACK,)), "A"),
        "weights alone spread": (None, DevicePolicy(weights=(1, 1, 3)), "A"),
        "weights take the cluster's keys": (DevicePolicy((BINPACK,)), DevicePolicy(weights=(1, 1, 3)), "B"),
        "the cluster's": (DevicePolicy((BINPACK,)), None, "A"),
        "the pod's beats the cluster's": (DevicePolicy((BINPACK,)), DevicePolicy((SPREAD,)), "B"),
        "fewest tenants": (None, DevicePolicy((FEWEST_TENANTS,), (1, 1, 3)), "B"),
    },
)
@pytest.mark.parametrize("policy", Policy)
def test_a_device_policy_chooses_under_any_node_policy(policy, cluster, own, expected):
    engine = engine_of(card("A"), card("B"), held=UNEVEN, policy=policy, device_policy=cluster)
    assert ids(put(engine, ask(500), device_policy=own)) == expected


@cases(
    "keys, wish, expected",
    {
        "ties go to the higher NUMA node": ((BINPACK,), ask(500), "B"),
        "a list's ties go to the highest index": ((SPREAD, BINPACK), ask(500), "D"),
        "NUMA as a key": ((NUMA,), ask(500), "C"),
        "bound and packed takes the lowest": ((BINPACK,), ask(500, count=2, one_numa=True), "AD"),
        "bound and spread takes the highest": ((SPREAD,), ask(500, count=2, one_numa=True), "BC"),
    },
)
def test_ties_among_idle_devices(keys, wish, expected):
    engine = engine_of(card("A"), card("B", numa=1), card("C", numa=1), card("D"))
    assert ids(put(engine, wish, device_policy=DevicePolicy(keys))) == expected


def test_the_ask_counts_in_a_devices_score():
    engine = engine_of(card("A"), card("B", memory_mib=80000))
    assert ids(put(engine, ask(8000), device_policy=DevicePolicy((SPREAD,)))) == "B"


@pytest.mark.parametrize(("policy", "expected"), [(Policy.BINPACK, "n"), (Policy.SPREAD, "idle")])
def test_nodes_are_ranked_by_their_score_before_the_pod(policy, expected):
    engine = engine_of(card("A"), card("B"), held=UNEVEN, policy=policy)
    engine.set_node(Node(name="idle", allocatable={}, devices=(card("C"),)))
    assert [node_score(book) for book in engine.ledger.nodes.values()] == pytest.approx([7.25, 0])
    assert engine.choose(Request(asks=(ask(500),))).node == expected


def test_devices_bound_to_one_numa_node():
    wish = ask(500, count=2, one_numa=True)
    assert ids(put(engine_of(card("A"), card("B", numa=1), card("C", numa=1)), wish)) == "BC"
    engine = engine_of(card("A"), card("B", numa=1), card("C", numa=1, healthy=False))
    assert refusal(engine, wish) == "n has no 2 free GPUs known to share a NUMA node"


@pytest.mark.parametrize(("count", "expected"), [(2, "AB"), (1, "C")])
@pytest.mark.parametrize("held", [[], [Share("A", 9000, 50)], [Share("C", 9000, 50)]])
def test_links_come_before_fullness(count, expected, held):
    engine = engine_of(*map(card, "ABC"), wirings=linked(3, {(0, 1): 420, (0, 2): 20, (1, 2): 10}), held=held)
    assert ids(put(engine, ask(500, count=count), device_policy=DevicePolicy((LINKS,)))) == expected


def test_links_are_compared_over_all_numa_nodes():
    devices = card("A"), card("B"), card("C", numa=1), card("D", numa=1)
    engine = engine_of(*devices, wirings=linked(4, {(0, 1): 50, (1, 2): 900, (2, 3): 10}))
    assert ids(put(engine, ask(500, count=2, one_numa=True), device_policy=DevicePolicy((LINKS,)))) == "AB"


def planned(engine, *requests):
    plan = finish(Planner(engine.ledger).plan(Problem(topology=Topology(), wanted=dict(enumerate(requests)))))
    return [ids(shares_of(plan[rank])) for rank in sorted(plan)]


def test_a_gangs_members_follow_their_own_device_policy():
    engine = engine_of(card("A"), card("B"))
    assert planned(engine, *[Request(asks=(ask(500),))] * 2) == ["A", "A"]
    assert planned(engine, *[Request(asks=(ask(500),), device_policy=DevicePolicy((SPREAD,)))] * 2) == ["A", "B"]


def test_a_member_leaves_the_device_that_a_later_one_names():
    assert planned(engine_of(card("A"), card("B")), Request(asks=(ask(),)), Request(asks=(only(ids="A"),))) == [
        "B",
        "A",
    ]
