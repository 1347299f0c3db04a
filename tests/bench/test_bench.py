"""The benchmarks at toy sizes. These check what is measured and reported, never how fast."""

import json
from dataclasses import replace

import pytest

from bench import openb
from bench.ceiling import ceiling_subject
from bench.findings import Figure, Target
from bench.report import Outcome
from bench.rig import run_trial
from bench.suite import Sizes
from bench.workload import Job
from moorage.replay.files import pods_csv
from tests.support.bench import ROOT, bench
from tests.support.traces import pod


def write_traces(directory, pods):
    nodes_file, *pods_files = openb.files(directory)
    rows = "".join(f"node-{number},64000,262144,8,T4\n" for number in range(4))
    nodes_file.write_text(f"sn,cpu_milli,memory_mib,gpu,model\n{rows}")
    for path in pods_files:
        path.write_text(pods_csv(pods))


@pytest.mark.lengthy
def test_a_whole_run_without_the_openb_trace(binaries, tmp_path):
    sizes = ("--nodes", 20, "--pods", 30, "--engine-nodes", 50, "--seeds", 1, "--gang-pods", 18, "--groups", 20)
    sizes += ("--members", 16, "--steady-seconds", 1)
    sizes += ("--growth-nodes", 1000, "--pod-lifetimes", 500, "--stall-nodes", 32)
    done = bench(*sizes, "--extender-pods", 24, "--binaries", binaries.directory, "--json", tmp_path / "out.json")
    assert "Traceback" not in done.stderr
    outcome = json.loads((tmp_path / "out.json").read_text())

    *trials, gang_ceiling, gang, native, extender = outcome["trials"]
    assert (native["subject"], extender["subject"]) == ("hami native", "hami extender")
    for trial, pods in ((native, 30), (extender, 24)):
        assert (trial["bound"], trial["writes"]["POST pods/binding"], trial["faults"]) == (pods, pods, [])
        assert trial["writes"]["PATCH nodes"] >= 2 * pods  # Each lock is taken and released.
        assert 3 <= trial["nodes_used"] <= 20
        assert f"{trial['subject']}: PATCH nodes" in done.stdout
    assert {"moorage", "kube-scheduler"} <= extender["usage"].keys()

    assert (gang_ceiling["subject"], gang["subject"]) == ("gang ceiling", "gang")
    for trial in (gang_ceiling, gang):
        assert (trial["bound"], trial["writes"]["POST pods/binding"], trial["faults"]) == (18, 18, [])
    assert gang["writes"]["POST pods"] == 1  # Only the last member is created on the clock.
    assert outcome["benchmarks"]["gangs"]["faults"] == []
    assert "moorage: placement groups made ready" in done.stdout
    assert "Not run: the comparison with Ray" in done.stdout

    assert [trial["subject"] for trial in trials] == ["ceiling", "kube-scheduler", "moorage", "moorage (cold cache)"]
    for trial in trials:
        assert (trial["bound"], trial["writes"]["POST pods/binding"], trial["faults"]) == (30, 30, [])
    assert trials[1]["writes"]["POST events"] > 0
    assert not [kind for kind in trials[2]["writes"] if kind.startswith(("GET", "LIST", "WATCH"))]
    assert trials[2]["usage"]["moorage"]["peak_mib"] > 0

    healing = outcome["benchmarks"]["healing"]
    median_eviction, worst_eviction, median_bind, worst_bind = (figure["value"] for figure in healing["figures"])
    assert 0 < median_eviction <= worst_eviction
    assert 0 < median_bind <= worst_bind
    assert healing["faults"] == []

    assembly = outcome["benchmarks"]["assembly"]
    *times, growth, steady_writes = (figure["value"] for figure in assembly["figures"])
    assert (len(times), growth, steady_writes, assembly["faults"]) == (4, times[-1] / times[0], 0, [])

    figures = [figure for findings in outcome["benchmarks"].values() for figure in findings["figures"]]
    verdicts = [figure["met"] for figure in figures if figure["target"]]
    assert len(verdicts) == 46
    assert len(outcome["failures"]) == verdicts.count(False) == done.stdout.count("MISSED")
    assert done.returncode == (0 if all(verdicts) else 1)
    assert "A generated trace" in done.stdout
    assert "Not run: the openb traces" in done.stdout


def test_a_missed_target_fails_the_run(tmp_path):
    write_traces(tmp_path, [pod("one-to-a-gpu", share=600)])
    done = bench("packing", "--seeds", 1, "--traces", tmp_path)
    assert done.returncode == 1
    assert "missed: packing: default, priced: allocation at 130% arrived" in done.stdout
    assert "60.00 %" in done.stdout
    assert ">= 95.99 % (FGD 95.39, published)" in done.stdout


async def test_a_failed_audit_fails_the_run(binaries):
    subject = ceiling_subject(nodes=2, pods=4)
    greedier = [Job(subject.jobs[0].name, gpus=8), *subject.jobs[1:]]
    trial = await run_trial(binaries, replace(subject, jobs=greedier))
    failures = Outcome(hardware="", sizes=Sizes(), rounds=1, trials=[trial]).failures()
    assert failures[0].startswith("audit: ceiling: pod-000000 asked for 8 GPUs")


MISTAKES = {
    "an unknown benchmark": (["speed"], "no benchmark named 'speed'"),
    "a folder without the trace": (["--traces", ROOT / "bench"], "lacks openb_node_list_gpu_node.csv"),
    "more pods than fit": (["throughput", "--nodes", 1], "Raise --nodes"),
    "a gang that is too large": (["gangs", "--nodes", 8], "hold only 8 of the 1,024 pods"),
    "more groups than fit": (["gangs", "--nodes", 2, "--gang-pods", 2], "hold only 54 of the 250 groups"),
    "nowhere to write": (["--json", ROOT / "bench"], "it is a directory"),
}


@pytest.mark.parametrize(("arguments", "message"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_mistake_is_named_before_anything_runs(arguments, message):
    done = bench(*arguments)
    assert done.returncode == 1
    assert done.stderr.startswith("bench: ")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("relation", "expected"), [(">=", [False, True, True]), ("<=", [True, True, False]), ("<", [True, False, False])]
)
def test_targets_below_at_and_above_the_bound(relation, expected):
    assert [Figure("f", value, "s", Target(relation, 2)).met for value in (1, 2, 3)] == expected
