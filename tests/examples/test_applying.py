"""Every file in examples/, on a real API server with Kubernetes' controllers and the real scheduler.

The nodes are simulated, and no container runs. The add-ons' kinds have stand-in CRDs, which accept any fields and have
no controller. The sandbox's tests go further with the examples that can run there.
"""

from pathlib import Path

import pytest
import yaml

from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.fleet import node_manifest, racked_fleet
from tests.support import volumes
from tests.support.live import LiveCluster
from tests.support.manifests import condition_of, shares_of
from tests.support.sandbox import kubectl, wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
WAITS = None
# The pods that each file leads to, as the number of devices that each is granted.
PODS = {
    "gangs/indexed-job.yaml": [2, 2, 2, 2],
    "gangs/placement-group.yaml": [2],
    "gangs/pods.yaml": [1, 1],
    "instances/cluster/sglang-statefulset.yaml": [8, 8],
    "instances/cluster/torchrun-job.yaml": [8, 8, 8, 8],
    "instances/cluster/torchrun-jobset.yaml": [],
    "instances/cluster/vllm-leaderworkerset.yaml": [],
    "instances/prefill-decode.yaml": [1, 1, 1],
    "instances/training.yaml": [1, 1, 1, 1],
    "monitoring/alerts.yaml": [],
    "queues/notebook.yaml": [1],
    "queues/teams.yaml": [],
    "shared-gpu.yaml": [1, 1, 1, 1, 1, 1],
    "too-big.yaml": [WAITS],
    "training-job.yaml": [4, 4],
}
NEEDS = {"queues/notebook.yaml": ["queues/teams.yaml"]}
ADD_ONS = {
    "InferencePool": "inference.networking.k8s.io/v1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "PrometheusRule": "monitoring.coreos.com/v1",
}


def stand_in(kind, api_version):
    group, version = api_version.split("/")
    plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
        },
    }


def documents_of(name):
    return list(yaml.safe_load_all((EXAMPLES / name).read_text()))


def templates_in(document):
    """What an add-on's controller would make of it, and its stand-in does not check."""
    if document.get("kind") == "JobSet":
        for job in document["spec"]["replicatedJobs"]:
            yield job["template"] | {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": job["name"]}}
    if document.get("kind") == "LeaderWorkerSet":
        template = document["spec"]["leaderWorkerTemplate"]["workerTemplate"]
        yield template | {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | {"name": "worker"}}


class Cluster(LiveCluster):
    def __init__(self, binaries, plane):
        super().__init__(plane)
        self._binaries = binaries

    def kubectl(self, *arguments, documents=()):
        return kubectl(self._binaries, self.plane.kubeconfig, *arguments, stdin=yaml.safe_dump_all(documents))

    def apply(self, name):
        first = documents_of(name)[0]
        if "groups" in first:  # Prometheus' own format, which its operator takes as the spec of a PrometheusRule.
            head = {"apiVersion": ADD_ONS["PrometheusRule"], "kind": "PrometheusRule"}
            rule = head | {"metadata": {"name": Path(name).stem}, "spec": first}
            self.kubectl("apply", "--filename=-", documents=[rule])
        else:
            self.kubectl("apply", "--validate=strict", "--warnings-as-errors", "--filename", EXAMPLES / name)

    def outcomes(self):
        """For each pod on which the scheduler has decided."""
        found = {}
        for pod in self.call("GET", "/api/v1/pods")["items"]:
            if pod["spec"].get("nodeName"):
                found[pod["metadata"]["name"]] = sum(map(len, shares_of(pod).values()))
            elif "short of GPU memory" in (condition_of(pod) or {}).get("message", ""):
                found[pod["metadata"]["name"]] = WAITS
        return found


@pytest.fixture(scope="module")
def cluster(binaries):
    """It has room for all the examples together."""
    with ControlPlane(binaries) as plane:
        cluster = Cluster(binaries, plane)
        cluster.install_crds()
        cluster.kubectl("create", "--filename=-", documents=[stand_in(*add_on) for add_on in ADD_ONS.items()])
        cluster.kubectl("wait", "crds", "--all", "--for=condition=Established")
        for node in racked_fleet(16, nodes_per_rack=8):
            cluster.call("POST", "/api/v1/nodes", node_manifest(node))
        for manifest in volumes.bound("checkpoints", modes=["ReadWriteMany"], accessModes=["ReadWriteMany"]):
            resource, name = volumes.resource_of(manifest), manifest["metadata"]["name"]
            cluster.call("POST", resource.path("default"), manifest)
            cluster.call("PATCH", resource.path("default", name, "status"), {"status": manifest["status"]})
        cluster.start()
        yield cluster


def test_no_example_is_left_out():
    assert {str(path.relative_to(EXAMPLES)) for path in EXAMPLES.rglob("*") if path.is_file()} == set(PODS)


@pytest.mark.lengthy
@pytest.mark.parametrize("name", PODS)
def test_an_example_is_accepted_and_its_pods_get_their_devices(cluster, name):
    earlier = cluster.outcomes()

    def outcomes():
        return [outcome for pod, outcome in cluster.outcomes().items() if pod not in earlier]

    for each in (*NEEDS.get(name, ()), name):
        cluster.apply(each)
    for document in documents_of(name):
        for made in templates_in(document):
            cluster.kubectl("create", "--filename=-", "--dry-run=server", "--validate=strict", documents=[made])
    wait_until(lambda: len(outcomes()) >= len(PODS[name]), 60)
    assert outcomes() == PODS[name]
