import pytest

from bench import churn, openb
from bench.audit import audit_history
from bench.suite import ChurnChoice, Sizes, Suite
from moorage.model.devices import Grant, Role, Share
from moorage.model.requests import Booking
from moorage.replay.files import pods_csv
from moorage.replay.timed.scenario import Life, Stay
from moorage.replay.trace import TimedPod
from tests.support.traces import node, pod


def test_every_variant_is_reported_and_the_full_one_is_judged(tmp_path):
    nodes_file, pods_file, *_ = openb.files(tmp_path)
    nodes_file.write_text("sn,cpu_milli,memory_mib,gpu,model\n" + "".join(f"n{n},64000,65536,8,T4\n" for n in range(6)))
    pods_file.write_text(pods_csv([pod("large", 8), *(pod(f"small-{n}", share=(500, 1000)[n % 2]) for n in range(9))]))
    choice = ChurnChoice(traces=["default"], seeds=[42], loads=[0.95])

    findings = churn.run(Suite(Sizes(), traces=tmp_path, churn=choice))

    figures = {figure.name.removeprefix("default at 95%, "): figure for figure in findings.figures}
    wait, allocation, moved = (figure for figure in figures.values() if figure.target)
    assert {name.partition(":")[0] for name in figures} == churn.VARIANTS.keys()
    assert wait.target.bound == figures["baseline: 8-GPU wait, 95th percentile"].value / 2 > 0
    assert allocation.target.bound == figures["baseline: allocation"].value > 0
    assert moved is figures["both: pods moved"]
    assert findings.faults == []


def stay(began, stopped, left, device=0):
    grant = Grant("main", Role.APP, (Share(f"GPU-n-{device}", 1, 0),))
    return Stay(Booking(node="n", grants=(grant,)), 1, began, stopped, left)


HISTORIES = {
    "one after the other": ([stay(10, 20, 20)], []),
    "while the first is terminating": ([stay(9, 19, 19)], ["GPU 0 of n gave out 1200 of its 1000 thousandths"]),
    "on a GPU that is not there": ([stay(10, 20, 20, device=5)], ["b asked for 1 GPUs and got 0 of n's"]),
    "for too long": ([stay(10, 30, 30)], ["b ran for 20 of its 10 seconds"]),
    "before it arrived": ([stay(1, 2, 2, device=1)], ["b started on n before it arrived, or left its last node"]),
}


@pytest.mark.parametrize(("stays", "faults"), HISTORIES.values(), ids=list(HISTORIES))
def test_the_audit_of_a_second_pod(stays, faults):
    shape = pod("", share=600).shape
    pods = [TimedPod("a", shape, seconds=10), TimedPod("b", shape, arrival=5, seconds=10)]
    lives = [Life(None, ours=True, stays=each) for each in ([stay(0, 8, 10)], stays)]
    assert audit_history([node("n", 2)], pods, lives) == faults
