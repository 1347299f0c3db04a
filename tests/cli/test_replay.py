import contextlib
import json
import os
import pty
import subprocess
import sys
from xml.etree import ElementTree

import pytest

NODES = "sn,cpu_milli,memory_mib,gpu,model\nsmall,8000,32768,1,T4\nbig,64000,262144,2,A10\n"
PODS = """name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec
pair,16000,1024,2,1000,
half,1000,1024,1,500,T4
late,1000,1024,1,600,
etl,32000,1024,0,0,
"""
PLACEMENTS = "name,node,gpus\npair,big,0|1\nhalf,small,0\nlate,,\netl,big,\n"
COMMAND = [sys.executable, "-m", "moorage", "replay"]
FILES = ["--nodes", "nodes.csv", "--pods", "pods.csv"]


@pytest.fixture
def replay(tmp_path):
    (tmp_path / "nodes.csv").write_text(NODES)
    (tmp_path / "pods.csv").write_text(PODS)
    return lambda *args: subprocess.run([*COMMAND, *args], cwd=tmp_path, capture_output=True, text=True)


def test_the_bare_command_writes_placements_and_shows_the_result(replay, tmp_path):
    done = replay(*FILES, "--placements", "out.csv")
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "out.csv").read_text() == PLACEMENTS
    rows = [line.split()[:5] for line in done.stdout.splitlines()]
    assert ["priced", "3", "83.33%", "83.33%", "100.00%"] in rows
    assert "Arrived load: 103.3%" in done.stdout
    assert "GPUs allocated, %" in done.stdout
    assert "binpack" not in done.stdout


def test_a_live_replay_writes_the_same_file(replay, tmp_path, binaries):
    done = replay(*FILES, "--placements", "out.csv", "--live", "--binaries", binaries.directory.absolute())
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Replayed the trace on a sandbox")
    assert (tmp_path / "out.csv").read_text() == PLACEMENTS


def test_bad_rows_are_reported_and_the_rest_are_placed(replay, tmp_path):
    (tmp_path / "nodes.csv").write_text(NODES + "odd,lots,1,1,T4\n")
    (tmp_path / "pods.csv").write_text(PODS.replace("half", "[/red],-5,1,0,0,\nhalf"))
    done = replay(*FILES, "--placements", "out.csv", "-o", "json")
    assert done.returncode == 1
    node_line, pod_line, last_line = done.stderr.splitlines()
    assert node_line.startswith("moorage: nodes.csv, line 4: node 'odd': cpu_milli is 'lots'")
    assert pod_line.startswith("moorage: pods.csv, line 3: pod '[/red]': cpu_milli is '-5'")
    assert last_line == "moorage: the results leave out 2 bad rows, named above"
    assert len(json.loads(done.stdout)["skippedRows"]) == 2
    assert (tmp_path / "out.csv").read_text() == PLACEMENTS.replace("half", "[/red],,\nhalf")


def test_a_model_that_no_node_has_is_pointed_out(replay, tmp_path):
    (tmp_path / "pods.csv").write_text(PODS.replace("T4", "t4"))
    done = replay(*FILES)
    assert done.returncode == 0
    assert "no node has a model that they accept. The first is 'half', which wants 't4'" in done.stderr


def test_a_trace_with_no_pods_gives_an_empty_result(replay, tmp_path):
    (tmp_path / "pods.csv").write_text(PODS.splitlines()[0])
    assert replay(*FILES, "--placements", "out.csv", "--chart", "out.svg").returncode == 0
    assert (tmp_path / "out.csv").read_text() == "name,node,gpus\n"


def test_policies_are_compared_on_a_generated_trace(replay, tmp_path):
    done = replay("--policy", "spread", "--compare", "-o", "json", "--placements", "out.csv", "--chart", "out.svg")
    report = json.loads(done.stdout)
    spread, priced, _ = report["results"]
    assert [result["policy"] for result in report["results"]] == ["spread", "priced", "binpack"]
    assert (report["generated"], round(report["arrivedPercent"])) == (True, 130)
    assert priced["curve"][-1]["allocationPercent"] == priced["allocationPercent"] > spread["allocationPercent"]
    rows = (tmp_path / "out.csv").read_text().splitlines()[1:]
    assert len(rows) == report["pods"]
    assert sum(not row.endswith(",,") for row in rows) == spread["placed"] != priced["placed"]
    assert len(ElementTree.parse(tmp_path / "out.svg").findall(".//{*}polyline")) == 6


def test_saved_arrivals_replay_to_the_same_placements(replay, tmp_path):
    replay(*FILES, "--load", "4", "--seed", "1", "--arrivals", "arrivals.csv", "--placements", "first.csv")
    replay("--nodes", "nodes.csv", "--pods", "arrivals.csv", "--placements", "second.csv")
    assert "-copy-" in (tmp_path / "first.csv").read_text()
    assert (tmp_path / "first.csv").read_text() == (tmp_path / "second.csv").read_text()


REFUSED = {
    "one file without the other": (FILES[:2], "--nodes and --pods go together"),
    "a missing file": ([*FILES[:3], "absent.csv"], "cannot read absent.csv: No such file"),
    "the files swapped": (["--nodes", "pods.csv", "--pods", "nodes.csv"], "pods.csv, line 1: the header lacks sn"),
    "a cluster with no GPU": (["--nodes", "cpu.csv", *FILES[2:]], "cpu.csv has no usable node with a GPU"),
    "an output over an input": ([*FILES, "--chart", "pods.csv"], "cannot write pods.csv: it is an input"),
    "a load in percent": ([*FILES, "--load", "130"], "the load is 130"),
}


@pytest.mark.parametrize(("args", "message"), REFUSED.values(), ids=list(REFUSED))
def test_an_unusable_command_gets_one_line_and_writes_nothing(replay, tmp_path, args, message):
    (tmp_path / "cpu.csv").write_text("sn,cpu_milli,memory_mib,gpu,model\nplain,8000,1024,0,\n")
    before = {path: path.read_text() for path in tmp_path.iterdir()}
    done = replay(*args, "--placements", "out.csv")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert done.stderr.startswith(f"moorage: {message}")
    assert {path: path.read_text() for path in tmp_path.iterdir()} == before


def test_a_terminal_sees_progress_while_json_stays_clean():
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        [*COMMAND, "-o", "json"], stdout=subprocess.PIPE, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(screen, 4096):
                shown += chunk
        os.close(screen)
        count = json.load(process.stdout)["pods"]
    assert f"{count}/{count}" in shown.decode()


def test_the_command_loads_the_engine_only_to_run():
    probe = "import sys, moorage.cli.replay; print(sorted({'aiohttp', 'numba', 'numpy'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "[]\n"
