import json
from functools import partial

import pytest
from typer.testing import CliRunner

from moorage.cli.main import build_app
from moorage.kube.resources import DEFRAGS, PODS, Resource
from moorage.sandbox.control_plane import ControlPlane
from tests.support.live import LiveCluster
from tests.support.manifests import node, pod, shares_of
from tests.support.moves import MOVABLE, running
from tests.support.sandbox import wait_until

DEPLOYMENTS = Resource("apps", "v1", "deployments", namespaced=True)


@pytest.fixture
def cluster(binaries):
    with ControlPlane(binaries) as plane:
        yield LiveCluster(plane)


def defrag(cluster, *arguments):
    arguments = ["defrag", *arguments, "--kubeconfig", str(cluster.plane.kubeconfig)]
    return CliRunner().invoke(build_app(["defrag"]), arguments, catch_exceptions=False)


def test_a_deployments_pod_is_moved_on_request(cluster):
    cluster.install_crds()
    cluster.add(node("a", 2))
    cluster.start()
    # With no kubelet, only a pod that has no grace period ever goes.
    spec = pod("", 1, terminationGracePeriodSeconds=0)["spec"]
    template = {"metadata": {"labels": {"app": "web"}, "annotations": MOVABLE}, "spec": spec}
    deployment = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    cluster.call("POST", DEPLOYMENTS.path("default"), {"metadata": {"name": "web"}, "spec": deployment})

    def web(node):
        pods = (pod for pod in cluster.all(PODS) if pod["metadata"]["name"].startswith("web"))
        return next((pod for pod in pods if pod["spec"].get("nodeName") == node), None)

    name = wait_until(partial(web, "a"))["metadata"]["name"]
    fixed = running("fixed", "b", [0], movable=False)
    del fixed["metadata"]["ownerReferences"]
    cluster.add(fixed, node("b", 2), pod("big", 2), pod("huge", 4))

    assert defrag(cluster, "huge").exit_code == 3
    shown = defrag(cluster, "-A")
    assert (shown.exit_code, cluster.all(DEFRAGS)) == (0, [])
    assert f"default/{name} a b 1" in " ".join(shown.output.split())

    applied = defrag(cluster, "big", "--apply", "-o", "json")
    assert (applied.exit_code, json.loads(applied.output)["state"]) == (0, "done")
    assert cluster.bound("big") == "a"
    assert shares_of(wait_until(partial(web, "b"))) == {"main": [("b-gpu1", 16000, 0)]}
    assert "is not waiting" in defrag(cluster, "big").output
