"""Runs replays over time in this process, from small files."""

import json

from typer.testing import CliRunner

from moorage.cli.main import build_app

POD_HEADER = "name,num_gpu,gpu_milli,creation_time,deletion_time,priority,gang,queue,movable,cpu_milli,memory_mib"


def row(name, gpus=1, *, share=1000, at=0, seconds=None, priority="", gang="", queue="", movable=""):
    end = "" if seconds is None else at + seconds
    return f"{name},{gpus},{share if gpus else 0},{at},{end},{priority},{gang},{queue},{movable},1000,1024"


def write_pods(directory, rows):
    (path := directory / "pods.csv").write_text("\n".join([POD_HEADER, *rows, ""]))
    return ["--pods", path]


def write_trace(directory, gpus_by_node, rows):
    nodes = "".join(f"n{number},64000,262144,{gpus},T4\n" for number, gpus in enumerate(gpus_by_node))
    (path := directory / "nodes.csv").write_text(f"sn,cpu_milli,memory_mib,gpu,model\n{nodes}")
    return ["--nodes", path, *write_pods(directory, rows)]


def run_replay(*arguments):
    return CliRunner().invoke(build_app(["replay"]), ["replay", *map(str, arguments)], catch_exceptions=False)


def figures(*arguments):
    """The first policy's, with the waits as (jobs, median, 95th percentile, never placed) by size."""
    done = run_replay(*arguments, "-o", "json")
    assert done.exit_code == 0, done.output
    result = json.loads(done.stdout)["results"][0]
    return result | {"waits": {size: tuple(rest) for size, *rest in map(dict.values, result["waits"])}}
