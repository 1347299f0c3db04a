"""Small timelines whose figures can be worked out by hand."""

import json
import os
import subprocess
import sys

import pytest

from moorage.model.errors import MoorageError
from tests.support.timelines import figures, row, run_replay, write_trace

QUEUE = """
apiVersion: moorage.dev/v1alpha1
kind: Queue
metadata: {{name: {}}}
spec: {{namespaces: ["*"], minimumRunSeconds: {}, devices: [{{model: T4, guarantee: 2}}]}}
"""


@pytest.fixture
def replay(tmp_path):
    return lambda nodes, rows, *flags: figures(*write_trace(tmp_path, nodes, rows), "--departures", *flags)


@pytest.fixture
def two_queues(tmp_path):
    (path := tmp_path / "queues.yaml").write_text("---".join(QUEUE.format(name, 200) for name in "ab"))
    return path


def test_a_pod_waits_for_room_and_then_runs_for_its_whole_time(replay):
    result = replay([1], [row("first", seconds=100), row("half", share=500, at=40, seconds=100)])
    assert (result["seconds"], result["allocationPercent"]) == (200, 75)
    assert result["waits"] == {"under 1": (1, 60, 60, 0), "1": (1, 0, 0, 0)}


def test_a_pod_that_is_never_placed_waits_until_the_end(replay):
    result = replay([1], [row("fits", seconds=100), row("huge", 8, at=10, seconds=5)])
    assert result["waits"]["8"] == (1, 90, 90, 1)


PREEMPTIONS = {
    "the victim keeps its progress": ((), 1, 30, 1000 + 30 + 50),
    "the victim starts again": (("--restart",), 1, 30, 100 + 30 + 50 + 1000),
    "the victim is slow to leave": (("--termination", "2m"), 1, 120, 1000 + 120 + 50),
    "preemption is off": (("--no-preempt",), 0, 900, 1000 + 50),
}


@pytest.mark.parametrize(("flags", "evictions", "wait", "seconds"), PREEMPTIONS.values(), ids=list(PREEMPTIONS))
def test_an_urgent_pod_meets_a_full_node(replay, flags, evictions, wait, seconds):
    rows = [row("batch", seconds=1000, priority=-5), row("urgent", 2, at=100, seconds=50, priority=5)]
    result = replay([2], rows, *flags)
    assert (result["evictions"], result["waits"]["up to 2"][1], result["seconds"]) == (evictions, wait, seconds)


def test_a_gang_starts_whole_and_is_one_job(replay):
    gang = [row(f"rank-{rank}", 4, at=10, seconds=100 + rank, gang="train") for rank in range(2)]
    result = replay([4, 4], [row("small", seconds=60), *gang])
    assert (result["waits"]["8"], result["seconds"], result["evictions"]) == ((1, 50, 50, 0), 161, 0)


def test_a_preempted_gang_leaves_whole_and_comes_back(replay):
    gang = [row(f"rank-{rank}", 4, seconds=1000, gang="train") for rank in range(2)]
    result = replay([4, 4], [*gang, row("urgent", at=100, seconds=50, priority=1)])
    assert (result["evictions"], result["waits"]["8"], result["seconds"]) == (2, (1, 50, 50, 0), 1080)


def test_a_reservation_keeps_small_pods_from_starving_a_large_one(replay):
    stream = [row(f"small-{number}", at=100 * number, seconds=190) for number in range(20)]
    rows = [*stream, row("large", 2, at=10, seconds=1)]
    assert replay([2], rows, "--reserve")["waits"]["up to 2"][1] == 180
    assert replay([2], rows)["waits"]["up to 2"][1] == 2080


def test_a_move_lets_a_large_pod_in(replay):
    smalls = [row(f"small-{n}", at=n, seconds=10 if n in (1, 2) else 5000, movable="yes") for n in range(4)]
    rows = [*smalls, row("large", 2, at=20, seconds=1)]
    moved, unmoved = (replay([2, 2], rows, "--policy", "binpack", *flags) for flags in (["--moves"], []))
    assert (moved["moves"], moved["movedPercent"], moved["evictions"], unmoved["moves"]) == (1, 20, 0, 0)
    assert moved["waits"]["up to 2"][1] < 300 < unmoved["waits"]["up to 2"][1]


def test_an_owner_reclaims_its_guarantee_after_the_minimum_run_time(replay, two_queues):
    rows = [row(f"{queue}-{n}", at=at, queue=queue) for queue, at in (("a", 0), ("b", 100)) for n in range(4)]
    flags = ("--queues", two_queues, "--duration", 1100)
    fair, unfair = replay([4], rows, *flags), replay([4], rows, *flags, "--no-preempt")
    assert (fair["evictions"], unfair["evictions"]) == (2, 0)
    shares = {"a": (4 * 100 + 2 * 1000) / 1100, "b": 2 * 1000 / 1100}
    assert {queue["name"]: queue["share"] for queue in unfair["queues"]} == pytest.approx(shares, abs=1e-3)
    assert ([queue["used"] for queue in unfair["queues"]], unfair["fairnessIndex"]) == ([4, 0], 0.5)
    assert fair["queues"][1]["used"] == pytest.approx(2 * 870 / 1100, abs=0.02)
    assert fair["fairnessIndex"] > 0.98


def test_the_text_shows_waits_and_queues(tmp_path, two_queues):
    files = write_trace(tmp_path, [4], [row("one", 4, seconds=600, queue="a"), row("two", seconds=600, queue="a")])
    text = run_replay(*files, "--departures", "--queues", two_queues).stdout
    rows = [line.split() for line in text.splitlines()]
    assert ["1", "1", "10.0", "min", "10.0", "min", "0"] in rows
    assert ["a", "2.50", "2.50", "100.0%"] in rows
    assert "Allocated: 62.50%" in text


def test_pods_of_an_unknown_queue_are_warned_of(tmp_path, two_queues):
    files = write_trace(tmp_path, [4], [row("lost", queue="c"), row("found", seconds=5, queue="a")])
    warning = run_replay(*files, "--departures", "--queues", two_queues).stderr
    assert "1 of the pods could not start" in warning
    assert "the queue c does not exist" in warning


@pytest.mark.parametrize("name", ["/", "a/"])
def test_a_queue_with_a_name_that_no_cluster_would_store_is_refused(tmp_path, name):
    (queues := tmp_path / "queues.yaml").write_text(QUEUE.format(json.dumps(name), 0))
    with pytest.raises(MoorageError, match=f"a queue is named '{name}', but"):
        run_replay(*write_trace(tmp_path, [4], [row("p")]), "--departures", "--queues", queues)


def test_a_seed_gives_one_result_whatever_the_hash_seed(tmp_path, two_queues):
    rows = [
        row(f"p{n}", (1, 1, 2, 4)[n % 4], share=1000 if n % 4 else 300, priority=n % 3, queue="ab"[n % 2])
        for n in range(12)
    ]
    rows += [row(f"rank-{rank}", 2, gang="train", queue="a") for rank in range(2)]
    flags = ["--churn", "--load", 1.1, "--lifetime", "3m", "--moves", "--all-movable", "--queues", two_queues]
    command = [sys.executable, "-m", "moorage", "replay", *write_trace(tmp_path, [4] * 8, rows), *flags, "-o", "json"]
    first, second = (
        subprocess.check_output(list(map(str, command)), env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"
    )
    assert first == second
    assert json.loads(first)["results"][0]["evictions"] > 0


MISTAKES = {
    "an option that needs time": (["--no-preempt"], "--no-preempt needs a replay over time"),
    "an output that has no time": (["--churn", "--placements", "out.csv"], "--placements is for a replay in which"),
    "two sources of times": (["--churn", "--departures"], "does not go with --departures"),
    "times from nowhere": (["--departures"], "takes its times from --pods"),
    "a load in percent": (["--churn", "--load", 90], "Write 0.9 for 90%"),
    "no lifetime": (["--churn", "--lifetime", 0], "--lifetime must be more than 0"),
    "far too many pods": (["--churn", "--lifetime", 1, "--duration", "30d"], "Shorten --duration"),
    "queues that are not there": (["--churn", "--queues", "absent.yaml"], "cannot read absent.yaml"),
}


@pytest.mark.parametrize(("flags", "message"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_is_named(flags, message):
    with pytest.raises(MoorageError, match=message):
        run_replay(*flags)
