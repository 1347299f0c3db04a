"""The CRD and the examples on a real API server. The devices are simulated."""

from pathlib import Path

import yaml

from moorage.kube.resources import PODS, QUEUES
from tests.support.live import wait_until
from tests.support.manifests import node
from tests.support.queues import condition, queue

EXAMPLES = Path(__file__).parents[3] / "examples/queues"
H100 = "NVIDIA H100 80GB HBM3"


def test_the_examples_are_accepted_and_their_status_is_stored_as_written(live, installed_crds):
    def stored(name):
        return live.get(QUEUES, name)

    try:
        for manifest in [*yaml.safe_load_all((EXAMPLES / "teams.yaml").read_text()), queue("orphan", parent="gone")]:
            live.call("POST", QUEUES.path(), manifest)
        live.add(node("queued", 16, 81920, model=H100))
        live.call("POST", PODS.path("default"), yaml.safe_load((EXAMPLES / "notebook.yaml").read_text()))
        live.start()
        assert live.bound("notebook") == "queued"
        wait_until(lambda: all("status" in each for each in live.all(QUEUES)))
        wait_until(lambda: stored("research")["status"]["used"] == "0.25")
        amounts = {"guarantee": "12", "limit": "24", "used": "0.25", "share": "0.25", "waiting": "0"}
        assert stored("research")["status"]["devices"] == [{"model": H100} | amounts]
        assert stored("speech")["status"]["guarantee"] == "3.5"
        assert condition(stored("vision"), "AsSpecified")["status"] == "True"
        assert condition(stored("orphan"), "Active")["reason"] == "UnknownParent"
        assert stored("scavengers")["status"].keys() == stored("research")["status"].keys()
    finally:
        live.remove(QUEUES)
