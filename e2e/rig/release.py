"""The chart, installed by the real Helm, and the pods that Kubernetes' controllers make of it."""

from e2e.rig.cluster import Cluster
from e2e.rig.enclosure import run_directory
from e2e.rig.images import Image
from e2e.rig.mapping import MappedPod, MappedService
from moorage.kube.resources import NODES, PODS
from tests.support.helm import NAMESPACE, RELEASE, Helm

SCHEDULER, WEBHOOK, ASSEMBLER, AGENT = (f"{RELEASE}-{part}" for part in ("scheduler", "webhook", "assembler", "agent"))
IMAGE = Image("moorage")  # Only its name. Nodes get one that holds the launcher and nothing else.
_APPS = f"/apis/apps/v1/namespaces/{NAMESPACE}"
_REVISION = "deployment.kubernetes.io/revision"


class Release:
    """Making one installs it, and starts one replica of the scheduler."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._helm = cluster, Helm(cluster.plane.kubeconfig)
        self._agent: dict = {}
        self._helm.install(self._values())
        self.assembler = self._replica(ASSEMBLER)
        self.assembler_service = MappedService(cluster, ASSEMBLER, self.assembler)
        self._scheduler = self._replica(SCHEDULER)
        self._start_scheduler()
        webhook = MappedService(cluster, WEBHOOK, self._scheduler)
        assert webhook.selects_its_pod()
        webhook.publish()

    def configure_agent(self, node: str, settings: dict, **values: object) -> None:
        """Upgrade. `values` go under `agent`, and so must be the same for all the nodes of a test."""
        entries = self._agent.get("settings", {}).get("nodes", [])
        assert not entries or values.items() <= self._agent.items(), "a release has one DaemonSet"
        self._agent = values | {"settings": {"nodes": [*entries, {"names": [node]} | settings]}}
        self._helm.upgrade(self._values())
        if self._current_pods(SCHEDULER)[0]["metadata"]["labels"] != self._scheduler.labels:
            self._cluster.plane.processes[SCHEDULER].stop()
            self._scheduler = self._replica(SCHEDULER)
            self._start_scheduler()

    def agent_pod(self, node: str) -> dict:
        """Label the node as its owner would, and bind the DaemonSet's pod as kube-scheduler would."""
        call, until = self._cluster.call, self._cluster.until
        selector = self._observed("daemonsets", AGENT)["spec"]["template"]["spec"]["nodeSelector"]
        until(lambda: call("PATCH", NODES.path(None, node), {"metadata": {"labels": selector}}))
        (pod,) = until(lambda: [pod for pod in self._pods_of(AGENT) if _node_meant_for(pod) == node])
        name = pod["metadata"]["name"]
        call("POST", PODS.path(NAMESPACE, name, "binding"), {"metadata": {"name": name}, "target": {"name": node}})
        return call("GET", PODS.path(NAMESPACE, name))

    def forget_agents(self) -> None:
        """Once their nodes are gone. Kubernetes would take a minute."""

        def removed() -> bool:
            for pod in (left := self._pods_of(AGENT)):
                self._cluster.call("DELETE", PODS.path(NAMESPACE, pod["metadata"]["name"]), {"gracePeriodSeconds": 0})
            return not left

        self._agent = {}
        self._cluster.until(removed)

    def _values(self) -> dict:
        repository, tag = IMAGE.reference.split(":")
        return {"image": {"repository": repository, "tag": tag, "pullPolicy": "Never"}, "agent": self._agent}

    def _start_scheduler(self) -> None:
        self._cluster.plane.processes.start(SCHEDULER, self._scheduler.argv(self.assembler_service.urls))
        self._cluster.until(lambda: self._scheduler.is_ready() and self._scheduler.ask("/leader"), 240)

    def _replica(self, deployment: str) -> MappedPod:
        return MappedPod(self._cluster, self._current_pods(deployment)[0], run_directory() / deployment)

    def _current_pods(self, deployment: str) -> list[dict]:
        """No kube-scheduler runs, so they stay Pending, and those of earlier revisions stay too."""

        def find() -> list[dict]:
            revision = self._observed("deployments", deployment)["metadata"]["annotations"].get(_REVISION)
            for metadata in (each["metadata"] for each in self._cluster.call("GET", f"{_APPS}/replicasets")["items"]):
                owner = metadata["ownerReferences"][0]["name"]
                if (owner, metadata["annotations"][_REVISION]) == (deployment, revision):
                    return self._pods_of(metadata["name"])
            return []

        return self._cluster.until(find)

    def _pods_of(self, owner: str) -> list[dict]:
        pods = self._cluster.call("GET", PODS.path(NAMESPACE))["items"]
        return [pod for pod in pods if pod["metadata"]["ownerReferences"][0]["name"] == owner]

    def _observed(self, plural: str, name: str) -> dict:
        """The object, once its controller has acted on its latest spec."""

        def fetch() -> dict | None:
            found = self._cluster.call("GET", f"{_APPS}/{plural}/{name}")
            return found if found["status"].get("observedGeneration") == found["metadata"]["generation"] else None

        return self._cluster.until(fetch)


def _node_meant_for(pod: dict) -> str:
    required = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]
