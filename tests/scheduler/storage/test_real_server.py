"""The API server and the volume controllers are real. The nodes and the provisioner are simulated."""

import pytest

from moorage.kube.resources import CLAIMS, PODS, VOLUMES
from moorage.scheduler.storage.inventory import CLASSES
from tests.support.manifests import node, pod
from tests.support.sandbox import wait_until
from tests.support.volumes import NO_PROVISIONER, claim, mounts, resource_of, selected_node, storage_class, volume


@pytest.fixture
def volume_controllers(live, binaries):
    command = [binaries.path("kube-controller-manager"), f"--kubeconfig={live.plane.kubeconfig}", "--secure-port=0"]
    command += ["--leader-elect=false", "--controllers=persistentvolume-binder,ephemeral-volume"]
    manager = live.plane.processes.start("volume-controllers", command)
    yield
    manager.stop()
    for resource in (CLAIMS, VOLUMES, CLASSES):
        for one in live.all(resource):
            live.call("PATCH", resource.path("default", one["metadata"]["name"]), {"metadata": {"finalizers": None}})
        live.remove(resource)


@pytest.mark.usefixtures("volume_controllers")
def test_existing_and_new_volumes_are_bound_before_their_pod(live):
    def create(*manifests):
        for manifest in manifests:
            live.call("POST", resource_of(manifest).path("default"), manifest)

    create(node("a"), node("b"), storage_class(), storage_class("local", NO_PROVISIONER))
    create(claim("data", storageClassName="local"))
    create(*(volume(name, size, on="b", storageClassName="local") for name, size in (("big", "1Ti"), ("fit", "10Gi"))))
    wait_until(lambda: all(one["status"]["phase"] == "Available" for one in live.all(VOLUMES)))
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim("")["spec"]}}}
    create(pod("p", volumes=[*mounts("data"), scratch]))
    live.start()

    assert wait_until(lambda: (made := live.get(CLAIMS, "p-scratch")) and selected_node(made)) == "b"
    assert wait_until(lambda: live.get(CLAIMS, "data")["spec"].get("volumeName")) == "fit"
    assert "nodeName" not in live.get(PODS, "p")["spec"]

    uid = live.get(CLAIMS, "p-scratch")["metadata"]["uid"]
    create(volume("made", on="b", claimRef={"namespace": "default", "name": "p-scratch", "uid": uid}))
    assert live.bound("p") == "b"
    assert live.get(CLAIMS, "p-scratch")["spec"]["volumeName"] == "made"
