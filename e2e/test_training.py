"""Real PyTorch across the four pods of an Indexed Job, with ranks from Moorage."""

import pytest

from e2e.probe import add_agent, granted, incarnations, on
from e2e.rig.enclosure import shared_directory
from e2e.rig.instances import add_instance, member_template, said, status_of
from e2e.rig.pods import TORCH, WORKLOADS, container, pod, with_host_paths, with_torch
from moorage.kube.resources import CONFIG_MAPS, NODES, PODS
from tests.support.gangs import IN_ONE_RACK, RACK
from tests.support.manifests import node

JOBS = "/apis/batch/v1/namespaces/default/jobs"
RANKS = range(4)
PATIENCE = 300  # Seconds. Eight processes import PyTorch at once.


class Training:
    """An Instance and its Job. With `paused`, it stays between two checkpoints until `go_on`."""

    def __init__(self, cluster, name, *, paused=False):
        self._cluster, self._name = cluster, name
        directory = shared_directory() / name
        directory.mkdir()
        self._gate = directory / "pause"
        if paused:
            self._gate.touch()
        spec = {"role": "training", "engine": "torchrun", "pods": len(RANKS), "parallel": {"data": len(RANKS)}}
        add_instance(cluster, name, model="sines", **spec)
        main = container("main", 1, image=TORCH, command=["torchrun"], args=[f"{WORKLOADS}/train.py", str(directory)])
        manifest = with_torch(pod(name, main, restartPolicy="Never", terminationGracePeriodSeconds=5))
        with_host_paths(manifest, directory, writable=True)
        job = {
            "completionMode": "Indexed",
            "completions": len(RANKS),
            "parallelism": len(RANKS),
            "backoffLimit": 0,  # So the Job fails if a survivor's launcher ends with its engine.
            "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]},
            "template": member_template(name, manifest, IN_ONE_RACK),
        }
        cluster.call("POST", JOBS, {"metadata": {"name": name}, "spec": job})

    def pods(self):
        """The names of those that are not being deleted, by completion index."""
        return {
            int(metadata["annotations"]["batch.kubernetes.io/job-completion-index"]): metadata["name"]
            for metadata in (each["metadata"] for each in self._cluster.all(PODS))
            if metadata.get("labels", {}).get("job-name") == self._name and "deletionTimestamp" not in metadata
        }

    def said(self, word):
        return {index: said(self._cluster, name, word) for index, name in self.pods().items()}

    def outcome(self):
        status = status_of(self._cluster, self._name)
        return status.get("phase"), status.get("restarts")

    def until(self, condition):
        def checked():
            assert "Failed" not in self._conditions()
            return condition()

        return self._cluster.until(checked, PATIENCE)

    def go_on(self):
        self._gate.unlink()

    def last_weights(self):
        """Their digest, once the Job is complete."""
        self.until(lambda: "Complete" in self._conditions())
        ends = self.said("end")
        assert ends == dict.fromkeys(RANKS, ends[0])
        (weights,) = ends[0]
        return weights

    def _conditions(self):
        status = self._cluster.call("GET", f"{JOBS}/{self._name}")["status"]
        return {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}


@pytest.fixture
def rack(cluster, assembler):
    """The agents of two nodes, on which neighbours leave two and three GPUs."""
    # The other route mounts files under /usr, which these pods borrow read-only.
    agents = {name: add_agent(cluster, name, "cdi") for name in ("left", "right")}
    for (name, agent), taken in zip(agents.items(), (6, 5), strict=True):
        agent.node.load(TORCH)
        agent.node.load(assembler.launcher_image)
        agent.ready()
        cluster.call("PATCH", NODES.path(None, name), {"metadata": {"labels": {RACK: "near"}}})
        cluster.add(pod(f"neighbour-{name}", container("main", taken), **on(agent)))
        cluster.bound(f"neighbour-{name}")
    yield agents
    cluster.call("DELETE", CONFIG_MAPS.path("kube-system", "moorage-scheduler-brake"))


def started(rank, *steps):
    return [f"rank {rank} of {len(RANKS)} after step {step}" for step in steps]


@pytest.mark.timeout(900)
def test_after_a_device_fault_training_restarts_once_and_ends_with_the_same_weights(cluster, assembler, rack):
    calm = Training(cluster, "calm")
    expected = calm.last_weights()
    assert calm.said("start") == {rank: started(rank, 0) for rank in RANKS}
    assert calm.outcome() == ("Succeeded", 0)
    (halfway,) = calm.said("pause")[0]
    assert halfway != expected

    job = Training(cluster, "disturbed", paused=True)
    job.until(lambda: job.said("pause") == {rank: [halfway] for rank in RANKS} and job.outcome() == ("Running", 0))
    members = job.pods()
    job.until(lambda: all(incarnations(cluster)[name][0] == "Running" for name in members.values()))
    before, hosts = incarnations(cluster), {rank: cluster.bound(name) for rank, name in members.items()}
    assert set(hosts.values()) == set(rack)

    # The master's loss is the hardest, since its address changes. The other rack fits one member, or all four.
    cluster.add(*(node(f"elsewhere-{gpus}", gpus, 81920, labels={RACK: "far"}) for gpus in (1, 4)))
    (bad,) = (share["id"] for share in granted(cluster, members[0]))
    rack[hosts[0]].simulate({"machine": "h100", "faults": [{"device": bad, "code": "Xid-48", "once": True}]})

    def pauses():
        return {rank: len(lines) for rank, lines in job.said("pause").items()}

    job.until(lambda: pauses() == {0: 1, 1: 2, 2: 2, 3: 2} and job.outcome()[0] == "Running")
    assert job.outcome() == ("Running", 1)
    replacement = job.pods()[0]
    assert replacement != members[0]
    assert cluster.bound(replacement) in rack
    assert bad not in {share["id"] for share in granted(cluster, replacement)}

    saved = status_of(cluster, "disturbed")
    assembler.process.kill()
    assembler.start()
    job.until(lambda: assembler.launchers_heard() == len(RANKS))
    assert status_of(cluster, "disturbed") == saved
    after = incarnations(cluster)
    assert all(after[members[rank]] == before[members[rank]] for rank in RANKS[1:])

    job.go_on()
    assert job.last_weights() == expected
    assert job.pods() == members | {0: replacement}
    assert job.said("start") == {0: started(0, 20)} | {rank: started(rank, 0, 20) for rank in RANKS[1:]}
    assert job.outcome() == ("Succeeded", 1)
