"""The archive, run as a real process with real engines."""

import json
import os
import signal
from pathlib import Path

import pytest

from moorage.model.orders import Action, Process
from tests.launch.rig import ENGINE


async def test_each_process_gets_its_assignment_and_all_must_succeed(pod):
    await pod.launch(command=(*ENGINE, "--port=$(PORT)", "$HOME; $(OTHER)"), CARDS="a,b,c,d")
    assert (await pod.assembler.hears("idle")).run == ""
    pod.assembler.start(
        "run-1",
        Process(arguments=("--rank", "0"), environment={"PORT": "80"}, device_variables={"CARDS": (0, 1)}),
        Process(arguments=("--rank", "1"), environment={"PORT": "81"}, device_variables={"CARDS": (2, 3)}),
    )
    first, second = sorted([await pod.engine(), await pod.engine()], key=lambda engine: engine.arguments)
    assert second.arguments == ["--port=81", "$HOME; $(OTHER)", "--rank", "1"]
    assert [engine.environment["CARDS"] for engine in (first, second)] == ["a,b", "c,d"]
    assert [os.getpgid(engine.pid) for engine in (first, second)] == [first.pid, second.pid]
    await first.do("exit 0")
    assert await second.do("ping") == "ping"
    await second.do("exit 0")
    await pod.assembler.hears("succeeded")
    pod.assembler.order(Action.EXIT, success=True)
    assert await pod.status() == 0


async def test_a_repeated_start_order_starts_nothing(pod):
    [engine] = await pod.running()
    pod.assembler.start("run-1")
    await pod.assembler.hears("ready")
    assert await engine.do("ping") == "ping"
    pod.assembler.order(Action.WAIT)
    await pod.assembler.hears("idle")
    pod.assembler.start("run-1")
    await pod.assembler.hears("idle")
    assert [engine.exists for engine in pod.engines] == [False]


async def test_one_death_stops_the_rest_and_the_launcher_outlives_it(pod):
    first, second = await pod.running(processes=2)
    await second.do("exit 3")
    assert (await pod.assembler.hears("failed")).detail == "process 1 exited with status 3"
    assert await first.says() is None
    pod.assembler.order(Action.EXIT, message="the budget is used up")
    assert await pod.status() == 3
    assert pod.termination_log.read_text() == "the budget is used up\n"
    await pod.prints("the budget is used up")


async def test_idle_means_that_even_stubborn_workers_in_other_sessions_are_gone(pod):
    [engine] = await pod.running("--grace=0.3")
    for kind in ("attached", "orphaned"):
        await engine.do(f"worker {kind}")
        await (await pod.engine()).do("trap")
    pod.assembler.order(Action.WAIT)
    await pod.assembler.hears("idle")
    assert [one.exists for one in pod.engines] == [False] * 3
    for worker in pod.engines[1:]:
        assert [await worker.says(), await worker.says()] == [signal.SIGTERM, None]


async def test_a_new_run_waits_for_the_old_one_and_inherits_neither_its_exit_nor_its_addresses(pod):
    await pod.launch("--grace=600")
    pod.assembler.tables["run-1"] = {"master": "10.0.0.1"}
    pod.assembler.start("run-1", Process(environment={"MASTER": "10.0.0.1", "PEER": "10.0.0.1"}), rank_table=True)
    old = await pod.engine()
    await old.do("trap")
    pod.assembler.start("run-2", Process(environment={"MASTER": "10.0.0.2"}))
    assert await old.says() == signal.SIGTERM
    assert (await pod.assembler.hears("starting")).run == "run-2"
    assert pod.engines == [old]
    await old.do("exit 1")
    new = await pod.engine()
    await pod.assembler.hears("ready")
    assert new.environment["MASTER"] == "10.0.0.2"
    assert "10.0.0.1" not in json.dumps(new.environment)
    assert not os.access(old.environment["RANK_TABLE_FILE"], os.F_OK)
    assert "failed" not in [report.activity for report in pod.assembler.reports]


async def test_the_engine_starts_only_with_its_own_runs_whole_rank_table(pod, tmp_path):
    path = tmp_path / "new" / "hccl.json"
    await pod.launch(RANK_TABLE_FILE=str(path))
    pod.assembler.start("run-1", rank_table=True)
    await pod.assembler.until(lambda: any("503: not ready" in one.detail for one in pod.assembler.reports))
    pod.assembler.tables["run 2&"] = table = {"server_list": [{"server_id": str(index)} for index in range(999)]}
    pod.assembler.start("run 2&", rank_table=True)
    engine = await pod.engine()
    assert json.loads(engine.table) == table
    assert list(path.parent.iterdir()) == [Path(engine.environment["RANK_TABLE_FILE"])] == [path]
    assert (await pod.assembler.hears("ready")).detail == ""


async def test_what_cannot_be_started_is_a_failure_with_its_cause(pod, tmp_path):
    await pod.launch(command=["no-such-engine"], RANK_TABLE_FILE=str(pod.token_file / "table"))
    pod.assembler.tables["run-1"] = {}
    pod.assembler.start("run-1", rank_table=True)
    assert "Set RANK_TABLE_FILE to a path in a writable volume" in (await pod.assembler.hears("failed")).detail
    pod.assembler.start("run-2")
    assert (await pod.assembler.hears("failed")).detail == "cannot start 'no-such-engine': No such file or directory"
    pod.assembler.order(Action.EXIT)
    assert await pod.status() == 127


async def test_probes_decide_between_starting_ready_and_unready(pod):
    await pod.launch()
    pod.assembler.start("run-1", Process(probe_port=pod.port, probe_path="/health"), Process(probe_port=pod.port))
    await pod.assembler.until(lambda: pod.assembler.probes > 4)
    await pod.assembler.hears("starting")
    for pod.assembler.healthy, activity in [(True, "ready"), (False, "unready"), (True, "ready")]:
        report = await pod.assembler.hears(activity)
        assert report.detail == ("" if pod.assembler.healthy else "process 0 fails its probes")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
async def test_it_leaves_at_once_and_ends_with_the_engines_status(pod, number):
    [engine] = await pod.running()
    await engine.do("trap")
    for passed in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, number):
        assert pod.assembler.reports[-1].activity == "ready"
        pod.launcher.send_signal(passed)
        assert await engine.says() == passed
    await pod.assembler.hears("leaving")
    pod.assembler.order(Action.WAIT)
    await pod.assembler.hears("leaving")
    assert await engine.do("ping") == "ping"
    await engine.do("exit 7")
    assert await pod.status() == 7


async def test_a_launcher_that_is_ended_while_it_waits_says_so_and_claims_no_success(pod):
    await pod.launch()
    await pod.assembler.hears("idle")
    pod.launcher.terminate()
    assert await pod.status() == 143
    assert pod.assembler.reports[-1].activity == "leaving"
