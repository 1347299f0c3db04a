"""The scale benchmark at a toy size. It checks what is measured, never how fast."""

import json

import pytest

from tests.support.bench import bench


@pytest.mark.lengthy
def test_a_whole_run(binaries, tmp_path):
    sizes = ("--scale-nodes", 16, "--scale-pods", 24, "--gang-pods", 4)
    done = bench("scale", *sizes, "--binaries", binaries.directory, "--json", tmp_path / "out.json")
    assert "bench:" not in done.stderr
    outcome = json.loads((tmp_path / "out.json").read_text())
    assert [(trial["bound"], trial["faults"]) for trial in outcome["trials"]] == [(2, []), (6, []), (24, []), (24, [])]
    findings = outcome["benchmarks"]["scale"]
    figures = {figure["name"]: figure["value"] for figure in findings["figures"]}
    assert findings["faults"] == []
    assert figures["SIGKILL to the next binding"] > 10  # The standby had to wait for the Lease.
    for ordeal in ("a scrape", "a gang", "a preemption", "a relist"):
        assert len([value for name, value in figures.items() if name.startswith(ordeal) and value > 0]) == 4


def test_too_few_nodes_are_named_before_anything_runs():
    done = bench("scale", "--scale-nodes", 100, "--scale-pods", 10)
    assert (done.returncode, done.stderr.count("Raise --scale-nodes")) == (1, 1)
