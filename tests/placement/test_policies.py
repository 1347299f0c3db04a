import random

import numpy as np
import pytest

from moorage.model.requests import Policy
from moorage.placement.gaps import SMALLEST_SHARE, GapMarket
from moorage.placement.table import GRID
from tests.support.engines import devices_of, engine_with, place
from tests.support.manifests import container, grant, node, pod
from tests.support.tables import cases

BUSY = pod("busy", 1, 4000, cpu=8, nodeName="b", annotations=grant(main=[("b-gpu1", 4000, 0)]))


@cases(
    ("cluster_policy", "annotations", "device"),
    {
        "priced fills the gap": (Policy.PRICED, {}, "b-gpu1"),
        "binpack takes the fullest": (Policy.BINPACK, {}, "b-gpu1"),
        "spread takes the emptiest": (Policy.SPREAD, {}, "a-gpu0"),
        "a pod overrides the cluster": (Policy.BINPACK, {"moorage.dev/policy": "spread"}, "a-gpu0"),
    },
)
def test_policies(cluster_policy, annotations, device):
    engine = engine_with(node("a", 2), node("b", 2), BUSY, policy=cluster_policy)
    assert devices_of(place(engine, pod("p", 1, 4000, annotations=annotations))) == {"main": [device]}


@pytest.mark.parametrize(("policy", "expected"), [(Policy.BINPACK, "b"), (Policy.SPREAD, "a")])
def test_pods_with_no_device_follow_cpu_and_memory(policy, expected):
    assert place(engine_with(node("a"), node("b", 2), BUSY, policy=policy), pod("p", cpu=1)).node == expected


@pytest.mark.parametrize("mib", [200, 1000, 2100, 4000, 5000, 6000, 8000])
def test_priced_fills_one_device_before_it_opens_the_next(mib):
    engine = engine_with(*(node(name, 8, slots=100, cpu=500) for name in "ab"))
    bookings = [place(engine, pod(f"p{index}", 1, mib, cpu=1)) for index in range(2 * (16000 // mib))]
    assert len({devices_of(booking)["main"][0] for booking in bookings}) == 2


def test_priced_keeps_cpu_for_idle_devices():
    engine = engine_with(node("gpus", 8, cpu=64), node("plain", 0, cpu=128))
    assert place(engine, pod("p", cpu=60)).node == "plain"


def test_priced_keeps_a_scarce_model_for_those_who_need_it():
    engine = engine_with(node("rare", 8, model="rare"), *(node(f"n{index}", 8) for index in range(4)))
    for index in range(4):
        place(engine, pod(f"choosy{index}", 1, annotations={"moorage.dev/device-models": "rare"}))
    assert all(place(engine, pod(f"easy{index}", 1)).node != "rare" for index in range(4))


def allocation(policy, shares, seed):
    """Devices' worth placed on 240 devices, as more than that arrives."""
    rng, engine = random.Random(seed), engine_with(*(node(f"n{i}", 8, 24000) for i in range(30)), policy=policy)
    placed = arrived = 0
    while arrived < 250:
        share = rng.choice(shares)
        main = container(gpus=1, mib=int(24000 * share), cpu=rng.choice([1, 2, 4, 8]))
        arrived += share
        placed += share * bool(place(engine, pod(f"p{arrived}", containers=[main])))
    return placed


@pytest.mark.parametrize("shares", [(1 / 8, 1 / 3, 3 / 8, 2 / 3, 5 / 8, 1), (0.23, 0.32, 0.46, 0.81, 1)])
def test_priced_packs_tighter_than_binpack_and_binpack_than_spread(shares):
    priced, binpack, spread = (sum(allocation(policy, shares, seed) for seed in range(3)) for policy in Policy)
    assert priced > binpack > spread


@pytest.mark.parametrize("sizes", [[SMALLEST_SHARE], [SMALLEST_SHARE, GRID - 1], range(SMALLEST_SHARE, GRID, 7)])
def test_gap_values_stay_finite_and_ordered_under_extreme_demand(sizes):
    sizes, market = np.array(sizes), GapMarket()
    ones = np.ones(len(sizes))
    for _ in range(20):
        gaps = market.settle(sizes, 1e9 * ones, ones, ones, np.zeros(GRID, np.int64))[:GRID]
    assert all(np.isfinite(gaps[field]).all() for field in gaps.dtype.names)
    assert (np.diff(gaps["room"]) >= 0).all()
