import math

import pytest

from moorage.model.errors import InvalidInput
from moorage.replay.arrivals import arrivals
from moorage.replay.generated import generate_trace
from tests.support.traces import pod

_, PODS = generate_trace(seed=1, pod_count=400)


def demand(pods):
    return sum(each.shape.demand for each in pods)


def test_a_light_trace_is_shuffled_whole_and_then_repeated():
    result = arrivals(PODS, demand(PODS), load=2, seed=7)
    first, repeats = result[: len(PODS)], result[len(PODS) :]
    assert first != PODS
    assert set(first) == set(PODS)
    assert {each.shape for each in repeats} <= {each.shape for each in PODS}
    assert -1000 < demand(result) - 2 * demand(PODS) <= 7000


def test_a_heavy_trace_is_thinned_to_just_under_the_load():
    result = arrivals(PODS, demand(PODS), load=0.5, seed=7)
    assert set(result) < set(PODS)
    assert -8000 < demand(result) - demand(PODS) / 2 <= 0


def test_the_last_draw_is_judged_by_one_device_so_it_may_overshoot():
    assert demand(arrivals([pod("big", 8)], 9000, load=1, seed=0)) == 16_000


def test_the_seed_decides_the_order_and_the_file_does_not():
    result = arrivals(PODS, demand(PODS), load=1.3, seed=7)
    assert arrivals(PODS[::-1], demand(PODS), load=1.3, seed=7) == result
    assert arrivals(PODS, demand(PODS), load=1.3, seed=8) != result


def test_repeats_never_take_a_name_in_use():
    pods = [pod("a"), *(pod(f"a-copy-{number}") for number in range(1, 40, 2))]
    names = [each.name for each in arrivals(pods, 100_000, load=5, seed=3)]
    assert len(set(names)) == len(names) == 500


@pytest.mark.parametrize("load", [0, -1, 130, math.inf, math.nan])
def test_a_senseless_load_is_refused(load):
    with pytest.raises(InvalidInput, match="must be above 0 and at most 10"):
        arrivals(PODS, 1000, load=load, seed=0)


def test_pods_that_want_no_gpu_cannot_reach_a_load():
    with pytest.raises(InvalidInput, match="no pod asks for a GPU"):
        arrivals([pod("a", 0)], 1000, load=1, seed=0)


def test_the_generated_trace_follows_its_seed_and_has_every_kind_of_pod():
    nodes, pods = generate_trace(seed=5)
    assert (nodes, pods) == generate_trace(seed=5) != generate_trace(seed=6)
    assert {each.shape.gpus for each in pods} == {0, 1, 2, 4, 8}
    assert any(0 < each.shape.gpu_milli < 1000 for each in pods)
    assert set() < {model for each in pods for model in each.shape.models} < {each.model for each in nodes}
