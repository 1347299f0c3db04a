import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from chaos import evidence
from chaos.disturbances import Episode
from chaos.report import Outcome
from chaos.workload import Workload


def run_chaos(directory, *flags):
    return subprocess.run(
        [sys.executable, "-m", "chaos", "--minutes=0", "--racks=6", *flags],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TMPDIR": str(directory)},
        capture_output=True,
        text=True,
    )


@pytest.mark.lengthy
@pytest.mark.usefixtures("binaries")
def test_moorage_comes_through_every_kind_of_disturbance(tmp_path):
    run = run_chaos(tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr
    assert len(re.findall(r"\d s$", run.stdout, re.MULTILINE)) == 11
    assert list(tmp_path.iterdir()) == []


@pytest.mark.lengthy
@pytest.mark.usefixtures("binaries")
def test_two_schedulers_that_both_lead_are_caught_and_the_logs_are_kept(tmp_path):
    run = run_chaos(tmp_path, "--no-leader-elect")
    assert run.returncode == 1
    assert re.search(r"FAILED: .*(is over|breaks)", run.stdout), run.stdout + run.stderr
    [logs] = tmp_path.iterdir()
    assert {"chaos.log", "etcd.log", "scheduler-a.log"} <= {path.name for path in logs.iterdir()}


def test_a_seed_decides_the_workload():
    def draws(seed):
        workload = Workload(seed, devices=200)
        return [(workload.top_up(), workload.disturb_one(), workload.end_one()) for _ in range(50)]

    assert draws(1) == draws(1) != draws(2)


def test_an_empty_run_fails():
    episodes = [Episode("kill", began=0, resumed=1, ended=1)]
    assert Outcome(episodes, work={"binds": 1}, fullness=0.9).failures() == []
    assert Outcome(work={"binds": 0}, fullness=0.1).failures() == [
        "the run proves nothing: it had no disturbances",
        "the run proves nothing: it had no binds",
        "the run proves nothing: only 10% of the devices were in use",
    ]


def test_a_traceback_in_a_services_log_is_found(tmp_path):
    (tmp_path / "scheduler-a.log").write_text(json.dumps({"traceback": "Traceback (most recent call last):\n"}))
    (tmp_path / "assembler-b.log").write_text(json.dumps({"message": "standing by"}))
    assert evidence.tracebacks(tmp_path) == ["scheduler-a.log has 1 tracebacks"]


def test_a_relist_counts_only_if_it_follows_the_expiry_of_an_uncached_watch(tmp_path):
    def expiry(resource, minute):
        message = f"lost the watch of {resource}: the API server answered 410 Expired: too old"
        return json.dumps({"time": f"2026-01-01T00:0{minute}:00.000+00:00", "message": message})

    def listing(resource, minute, agent="Python"):
        when = {"requestReceivedTimestamp": f"2026-01-01T00:0{minute}:01.000000Z"}
        return json.dumps({"objectRef": {"resource": resource}, "requestURI": "/", "userAgent": agent} | when)

    expiries = (expiry("pods", 1), expiry("nodes", 2), expiry("nodes", 3), expiry("nodes", 4), '{"cut sh')
    (tmp_path / "scheduler-a.log").write_text("\n".join(expiries))
    (tmp_path / "lists.log").write_text(
        "\n".join((listing("pods", 1), listing("nodes", 2), listing("nodes", 3, "chaos")))
    )
    assert (len(evidence.expiries(tmp_path)), evidence.relists_after_compaction(tmp_path)) == (4, 1)
