import pytest

from moorage.model.requests import Policy
from moorage.replay.arrivals import arrivals
from moorage.replay.generated import generate_trace
from moorage.replay.offline import replay_offline, request_for
from moorage.replay.trace import capacity_of
from tests.support.traces import assert_sound, node, pod

NODES, TRACE = generate_trace(seed=3, node_count=60, pod_count=400)
PODS = arrivals(TRACE, capacity_of(NODES), load=1.3, seed=3)

# Nodes, pods, and the node that each pod must get.
CASES = {
    "shares are exact to a thousandth": (
        [node("n")],
        [pod("a", 1, 333), pod("b", 1, 668), pod("c", 1, 667), pod("d", 1, 1)],
        ["n", "", "n", ""],
    ),
    "slots never bind": (
        [node("n")],
        [pod(f"p{number}", 1, 1, cpu=0, memory=0) for number in range(1001)],
        ["n"] * 1000 + [""],
    ),
    "a whole GPU must be empty": ([node("n")], [pod("a", 1, 1), pod("b")], ["n", ""]),
    "several GPUs come from one node": ([node("m"), node("n", 2)], [pod("a", 3), pod("b", 2)], ["", "n"]),
    "shares of several GPUs are on distinct ones": ([node("m"), node("n", 2)], [pod("a", 2, 100)], ["n"]),
    "a model is matched whole": (
        [node("m", model="A100"), node("n", model="A10")],
        [pod("a", models={"A10"}), pod("b", models={"A10"})],
        ["n", ""],
    ),
    "CPU and memory bind": (
        [node("n", 8, cpu=1500, memory=1500)],
        [pod("a"), pod("b", 0, cpu=501, memory=1), pod("c", 0, cpu=1, memory=477), pod("d", cpu=500, memory=476)],
        ["n", "", "", "n"],
    ),
    "a node with no GPU takes pods that want none": (
        [node("m", 0), node("n", cpu=1)],
        [pod("a", 0), pod("b")],
        ["m", ""],
    ),
}


@pytest.mark.parametrize("policy", Policy)
@pytest.mark.parametrize(("nodes", "pods", "expected"), CASES.values(), ids=list(CASES))
def test_the_rules_of_a_trace(nodes, pods, expected, policy):
    placements = replay_offline(nodes, pods, policy).placements
    assert [placement.node for placement in placements] == expected
    assert_sound(nodes, pods, placements)


@pytest.mark.parametrize("policy", Policy)
def test_an_overloaded_cluster_is_never_over_committed_and_refuses_nothing_that_fits(policy):
    result = replay_offline(NODES, PODS, policy)
    assert 0 < result.placed < len(PODS)
    assert_sound(NODES, PODS, result.placements)


def test_pricing_packs_tighter_than_the_other_policies():
    priced, *others = (replay_offline(NODES, PODS, policy).allocation_percent for policy in Policy)
    assert priced > max(others)


def test_progress_counts_every_pod_and_a_second_run_agrees():
    ticks = []
    first = replay_offline(NODES, PODS, on_settled=lambda: ticks.append(1))
    assert len(ticks) == len(PODS)
    assert replay_offline(NODES, PODS).placements == first.placements


def test_equal_pods_share_one_request():
    assert request_for(pod("a", 1, 250)) is request_for(pod("b", 1, 250))
