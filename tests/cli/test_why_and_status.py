import json
import re
import subprocess
import sys

import pytest

from moorage.kube.resources import QUEUES
from moorage.sandbox.processes import free_port
from tests.support.live import moorage
from tests.support.manifests import INVENTORY, grant, node, pod


@pytest.fixture
def cluster(live):
    """No scheduler runs: both commands need only the API server."""
    broken = node("broken")
    broken["metadata"]["annotations"][INVENTORY] = "[bold]"
    live.add(
        node("node-12", 2, model="[red]Z1\x1b[0m"), node("off", unschedulable=True), node("old", stock=True), broken
    )
    for name, device, mib in [("a", 0, 12000), ("b", 1, 9856)]:
        live.add(
            pod(name, 1, mib, cpu=2, nodeName="node-12", annotations=grant(main=[(f"node-12-gpu{device}", mib, 10)]))
        )
    live.add(pod("big", 1, 8192), pod("small", 1, 10), pod("bytes", 1, "8Gi"), pod("theirs", schedulerName="other"))
    live.add(pod("gated", schedulingGates=[{"name": "example.com/wait"}]))
    return live


def test_why_counts_nodes_by_reason_and_names_the_nearest_miss(cluster):
    text = cluster.moorage("why", "big", "-n", "default").stdout
    assert text.startswith("default/big is waiting: 0 of 4 nodes fit.")
    assert "Nearest miss: node-12 lacks 2,048 MiB on its roomiest GPU.\n\nWhat would help:" in text
    answer = json.loads(cluster.moorage("why", "big", "-o", "json").stdout)
    assert {reason["reason"]: reason["nodes"] for reason in answer["reasons"]} == {
        "short of GPU memory": 1,
        "cordoned": 1,
        "with only whole GPUs": 1,
        "with an unreadable device inventory": 1,
    }


def test_why_covers_every_state_of_a_pod(cluster):
    expected = {
        "a": "node-12-gpu0  12,000 MiB  10%",
        "small": "fits on 1 of 4 nodes",
        "bytes": "write 8192",
        "theirs": "waits for the scheduler 'other'",
        "gated": "scheduling gates: example.com/wait",
    }
    for name, saying in expected.items():
        assert saying in cluster.moorage("why", name).stdout
    missing = cluster.moorage("why", "nobody")
    assert (missing.returncode, missing.stderr[:42]) == (1, "moorage: there is no pod nobody in the nam")


def test_status_shows_how_full_each_device_is(cluster):
    text = cluster.moorage("status").stdout
    row = next(line for line in text.splitlines() if line.startswith("node-12"))
    *figures, note = row.rstrip().split(maxsplit=8)
    assert figures == ["node-12", "2", r"[red]Z1\x1b[0m", "75", "62", "4/64", "0/256", "2"]
    assert note == "shares are only booked: nothing on the node enforces them"
    assert "Fault: node broken does not offer all of its devices" in text
    assert "default/b" in cluster.moorage("status", "node-12").stdout

    answer = json.loads(cluster.moorage("status", "-o", "json").stdout)
    device = next(view for view in answer["nodes"] if view["name"] == "node-12")["devices"][0]
    assert (device["memoryMiB"], device["pods"]) == ({"used": 12000, "total": 16000}, ["default/a"])
    assert {waiting["pod"] for waiting in answer["waiting"]} == {"default/big", "default/small", "default/bytes"}


@pytest.mark.parametrize("command", [["status"], ["why", "p"]])
def test_an_unreachable_server_is_named(tmp_path, command):
    server = f"https://127.0.0.1:{free_port()}"
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    done = moorage(*command, "--kubeconfig", tmp_path / "config")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert server in done.stderr


def test_help_does_not_load_the_engine():
    code = (
        "import sys; from moorage.cli.main import build_app; build_app(); print({'numpy', 'numba'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_why_says_what_would_help_and_status_shows_the_queues(live):
    live.install_crds()
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": True}
    live.add(node("n", 2))
    for name, device in [("a", 0), ("b", 1)]:
        annotations = grant(main=[(f"n-gpu{device}", 1000, 0)]) | {"moorage.dev/movable": "true"}
        running = pod(name, 1, 1000, nodeName="n", annotations=annotations)
        running["metadata"]["ownerReferences"] = [owner]
        live.add(running)
    live.add(pod("whole", 1), pod("capped", 1, labels={"moorage.dev/queue": "team"}))
    advice = {each["kind"]: each for each in json.loads(live.moorage("why", "whole", "-o", "json").stdout)["advice"]}
    assert {kind: len(each["pods"]) for kind, each in advice.items()} == {"preempt": 1, "move": 1}

    model = json.loads(node("n")["metadata"]["annotations"][INVENTORY])["devices"][0]["model"]
    spec = {"namespaces": ["default"], "devices": [{"model": model, "limit": "500m"}]}
    live.call(
        "POST",
        QUEUES.path(),
        {"apiVersion": "moorage.dev/v1alpha1", "kind": "Queue", "metadata": {"name": "team"}, "spec": spec},
    )
    try:
        text = live.moorage("why", "capped").stdout
        assert "What would help:" in text
        assert "Raise the limit" in text
        assert re.search(rf"team +{model} +0 +\S+ +0 +0\.5 ", live.moorage("status").stdout)
    finally:
        live.call("DELETE", QUEUES.path(None, "team"))
