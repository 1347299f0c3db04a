from moorage.model.requests import Policy
from moorage.replay.result import Placement, Point, summarize
from tests.support.traces import pod


def scored(capacity, *outcomes):
    """Each outcome is a GPU count, a share, and whether the pod was placed."""
    pods = [pod(f"p{number}", gpus, share) for number, (gpus, share, _) in enumerate(outcomes)]
    placements = [
        Placement(each.name, "n" if placed else "") for each, (*_, placed) in zip(pods, outcomes, strict=True)
    ]
    return summarize(Policy.PRICED, pods, placements, capacity=capacity, seconds=1)


def test_unplaced_pods_count_as_arrived_but_not_as_allocated():
    result = scored(5000, (2, 1000, True), (2, 1000, False), (1, 1000, True), (1, 500, True), (0, 0, True))
    assert result.placed == 4
    assert (result.allocation_at_100_percent, result.allocation_percent) == (60, 70)
    assert result.multi_gpu_placed_percent == 50
    assert result.curve == [Point(0, 0), Point(40, 40), Point(80, 40), Point(100, 60), Point(110, 70)]


def test_the_pod_that_crosses_full_load_is_not_counted_at_100():
    assert scored(1000, (1, 600, False), (1, 300, True), (1, 101, True)).allocation_at_100_percent == 30


def test_figures_that_do_not_apply_are_absent_not_zero():
    result = scored(2000, (1, 1000, True))
    assert (result.allocation_at_100_percent, result.multi_gpu_placed_percent) == (None, None)


def test_the_curve_keeps_the_last_arrival_of_each_percent():
    result = scored(100_000, *[(1, 400, True)] * 6)
    assert [point.arrived_percent for point in result.curve] == [0, 0.8, 2.0, 2.4]
