import json

import msgspec
import pytest
from typer.testing import CliRunner

from moorage.cli.main import build_app
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.gang_objects import GangObject
from moorage.dialects.instances.objects import Instance
from moorage.model.errors import InvalidInput
from moorage.replay.timed.pruning import Pruner
from tests.support.manifests import container, grant, node, pod
from tests.support.timelines import figures, row, run_replay, write_pods
from tests.support.volumes import bound, mounts


def running(name, device, *, owner="ReplicaSet", **fields):
    annotations = grant(main=[(f"n-gpu{device}", 16000, 0)]) | fields.pop("annotations", {})
    manifest = pod(name, 1, nodeName="n", annotations=annotations, **fields)
    reference = {"apiVersion": "apps/v1", "kind": owner, "name": name, "uid": f"owner-{name}", "controller": True}
    manifest["metadata"]["ownerReferences"] = [reference] if owner else []
    return manifest


@pytest.fixture
def listing(tmp_path):
    """Flags for a snapshot as kubectl prints it, of a node with two GPUs."""

    def write(*pods, others=(), encoding="utf-8"):
        items = [{"apiVersion": "v1", "kind": "Node"} | node("n", 2), *others]
        items += [{"apiVersion": "v1", "kind": "Pod"} | each for each in pods]
        (path := tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": items}), encoding)
        return ["--snapshot", path]

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_service_runs_to_the_end_and_a_job_makes_way(listing, encoding):
    pods = running("web", 0), running("job", 1, owner="Job"), pod("next", 1), pod("pair", 2)
    result = figures(*listing(*pods, encoding=encoding), "--lifetime", "1m", "--duration", "1d", "--no-reserve")
    jobs, wait, _, never_placed = result["waits"]["1"]
    assert (jobs, never_placed, result["waits"]["up to 2"]) == (1, 0, (1, 86400, 86400, 1))
    assert 0 < wait < 1000
    assert 50 < result["allocationPercent"] < 51


@pytest.mark.parametrize(("owner", "allocation"), [("ReplicaSet", 98.5), ("", 58.5)])
def test_only_a_pod_with_an_owner_comes_back(listing, tmp_path, owner, allocation):
    snapshot = listing(running("web", 0, priority=9), running("victim", 1, owner=owner))
    trace = write_pods(tmp_path, [row("urgent", seconds=170, priority=5)])
    result = figures(*snapshot, *trace, "--lifetime", "9999d", "--duration", 1000)
    assert (result["evictions"], result["allocationPercent"]) == (1, allocation)


def test_a_budget_allows_no_more_until_its_pod_runs_again(listing, tmp_path):
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "status": {"disruptionsAllowed": 1}}
    budget |= {"metadata": {"name": "web", "namespace": "default"}, "spec": {"selector": {}}}
    snapshot = listing(running("web-0", 0), running("web-1", 1), others=[budget])
    for seconds, evictions in ((5000, 1), (100, 2)):
        rows = [row("first", seconds=seconds, priority=5), row("second", at=500, priority=5)]
        assert figures(*snapshot, *write_pods(tmp_path, rows), "--duration", 1000)["evictions"] == evictions


def test_a_pod_that_cannot_be_read_closes_its_node_and_stops_nothing(listing):
    result = figures(*listing(running("garbled", 0, priority="high"), pod("next", 1)), "--duration", 10)
    assert result["waits"] == {"1": (1, 10, 10, 1)}


def test_objects_of_kinds_that_are_not_read_are_counted_in_a_warning(listing):
    misspelt = [{"apiVersion": "v1", "kind": "Node."} | node(name, 2) for name in "ab"]
    unneeded = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}}
    read = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}}
    done = run_replay(*listing(pod("p", 1), others=[unneeded, read, *misspelt]), "--duration", 10)
    assert (done.exit_code, done.stderr) == (
        0,
        "moorage: passed over 3 objects of kinds that a replay does not read: 2 of 'v1/Node.', 1 of "
        "'apps/v1/Deployment'. If they matter, check their spelling\n",
    )


BAD_FILES = {
    "text": ("NAME STATUS", "is not JSON"),
    "something else": ("[1]", "is not a snapshot"),
    "a later version": ('{"version": 2}', "has version 2, and this Moorage reads version 1"),
    "a part missing": ('{"version": 1}', "is garbled"),
    "no nodes": ('{"items": []}', "has no node"),
    "an object of no kind": ('{"items": [{}]}', "object 1 needs an apiVersion"),
}


@pytest.mark.parametrize(("text", "message"), BAD_FILES.values(), ids=list(BAD_FILES))
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(InvalidInput, match=message):
        figures("--snapshot", tmp_path / "bad.json")


def test_a_saved_snapshot_has_no_secrets_and_replays_as_the_cluster_does(live, tmp_path):
    secretive = container("main", 1, command=["hunter2"], env=[{"name": "KEY", "value": "hunter2"}])
    notes = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2", "example.com/token": "hunter2"}
    volumes = [{"name": "data", "hostPath": {"path": "/hunter2"}}]
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    live.add(node("n", 2, labels={"env": "prod"}))
    live.add(running("web", 0, annotations=notes, containers=[secretive], volumes=volumes))
    live.add(pod("fits", 1, 4000, nodeSelector={"env": "prod"}, **tolerant))
    live.add(pod("picky", 1, nodeSelector={"env": "test"}, **tolerant))
    path, kubeconfig = tmp_path / "snapshot.json", str(live.plane.kubeconfig)

    done = CliRunner().invoke(build_app(["snapshot"]), ["snapshot", str(path), "--kubeconfig", kubeconfig])

    assert done.stdout == f"Saved 1 nodes and 3 pods in {path}.\n"
    assert "hunter2" not in path.read_text()
    flags = ("--lifetime", "9999d", "--duration", 60)
    result = figures("--snapshot", path, *flags)
    assert result == figures("--kubeconfig", kubeconfig, *flags)
    assert (result["allocationPercent"], result["waits"]) == (62.5, {"under 1": (1, 0, 0, 0), "1": (1, 60, 60, 1)})


def test_a_pod_with_a_claim_starts_though_the_listing_lacks_some_kinds_of_storage(listing):
    storage = [{"apiVersion": "v1"} | each for each in bound("data")]
    result = figures(*listing(pod("next", 1, volumes=mounts("data")), others=storage), "--duration", 10)
    assert result["waits"] == {"1": (1, 0, 0, 0)}


def pruned(kind, manifest):
    return Pruner(DEFAULT_CATALOG).prune(msgspec.json.decode(json.dumps(manifest), type=kind))


def test_an_instance_is_saved_without_what_its_engine_said():
    spec = {"model": "m", "pods": 2}
    secrets = {"spec": spec, "status": {"lastFailure": "hunter2"}}
    assert pruned(Instance, {"metadata": {}} | secrets) == {"metadata": {}, "spec": spec, "status": {}}


def test_a_bundle_is_saved_with_its_whole_selector():
    group = {"metadata": {}, "spec": {"bundles": [{"labelSelector": {"env": "prod"}}]}}
    assert pruned(GangObject, group) == group
