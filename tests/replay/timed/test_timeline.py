import math

import pytest

from moorage.model.errors import InvalidInput
from moorage.replay.timed.churn import churn
from moorage.replay.timed.timeline import read_timed_pods
from moorage.replay.trace import Standing, TimedPod
from tests.support.traces import pod


@pytest.fixture
def read(tmp_path):
    def read(columns, *rows, needs_times=False):
        lines = "".join(f"p{number},1,1,1,1000,{row}\n" for number, row in enumerate(rows))
        (path := tmp_path / "pods.csv").write_text(f"name,cpu_milli,memory_mib,num_gpu,gpu_milli,{columns}\n{lines}")
        return read_timed_pods(path, needs_times=needs_times)

    return read


def test_pods_arrive_in_time_order_and_run_from_when_they_were_scheduled(read):
    pods, skipped = read("creation_time,deletion_time,scheduled_time", "130,200,150", "100,160,", "110,NA,")
    assert [(p.name, p.arrival, p.seconds) for p in pods] == [("p1", 0, 60), ("p2", 10, math.inf), ("p0", 30, 50)]
    assert not skipped


def test_a_gang_with_no_size_has_as_many_pods_as_name_it(read):
    pods, _ = read("Priority,Gang,Gang Size,Queue,Movable", "-3,g,,a,TRUE", ",g,,,no", ",h,4,,")
    assert [p.standing for p in pods] == [
        Standing(priority=-3, gang="g", gang_size=2, queue="a", movable=True),
        Standing(gang="g", gang_size=2),
        Standing(gang="h", gang_size=4),
    ]


BAD_ROWS = {
    "it ends before it begins": ("creation_time,deletion_time", "9,5", "1,2", "before its creation_time of 9"),
    "a date": ("creation_time", "2024-01-02", "1", "not a number"),
    "a priority class": ("priority", "high", "1", "not a number"),
    "a size of no gang": ("gang,gang_size", ",4", ",", "Name the gang"),
    "neither true nor false": ("movable", "maybe", "", "Write true or false"),
}


@pytest.mark.parametrize(("columns", "bad", "good", "message"), BAD_ROWS.values(), ids=list(BAD_ROWS))
def test_a_bad_row_is_named_and_spoils_no_other(read, columns, bad, good, message):
    pods, [skipped] = read(columns, bad, good)
    assert [p.name for p in pods] == ["p1"]
    assert message in skipped.message


def test_departures_need_both_times(read):
    with pytest.raises(InvalidInput, match="lacks deletion_time"):
        read("creation_time", "1", needs_times=True)


def test_churn_offers_its_load_from_start_to_end_and_draws_gangs_whole():
    pair = Standing(gang="pair", gang_size=2)
    trace = [TimedPod("half", pod("", share=500).shape), *(TimedPod(name, pod("").shape, pair) for name in "ab")]
    pods = churn(trace, 4_000_000, load=0.9, lifetime=100, duration=300, seed=1)
    for moment in (0, 150, 299):
        demand = sum(p.shape.demand for p in pods if p.arrival <= moment < p.arrival + p.seconds)
        assert demand == pytest.approx(3_600_000, rel=0.06)
    members = [(p.standing.gang, p.arrival, p.seconds) for p in pods if p.standing.gang]
    assert members[::2] == members[1::2]
    assert len({gang for gang, _, _ in members}) == len(members) / 2
