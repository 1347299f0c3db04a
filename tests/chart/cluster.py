"""A real API server that has the chart, and its callers."""

import http.client
import json
import ssl
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

from moorage.kube.resources import NODES, PODS
from tests.support.helm import NAMESPACE, Helm
from tests.support.sandbox import wait_until

PLUGIN, OTHER_SCHEDULER = "plugin", "other-scheduler"
DEVICE_CONFIG = "vnpus: [{commonWord: HouseChip, chipName: 910B3, memoryAllocatable: 65536}]"
VALUES = {
    "deviceConfig": DEVICE_CONFIG,
    "agent": {"vendor": "ascend", "settings": {"health": {"ascendRecords": True}}},  # The one with the most rights.
    "admission": {
        "devicePlugins": [{"namespace": NAMESPACE, "name": PLUGIN}],
        "otherSchedulers": [{"namespace": NAMESPACE, "name": OTHER_SCHEDULER}],
    },
}
RBAC = "/apis/rbac.authorization.k8s.io/v1"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
RESOURCES = {"cpu": "8", "huawei.com/Ascend910": "0"}
_EVERYWHERE = {"apiGroups": [""], "resources": ["pods", "pods/status", "pods/binding", "bindings"], "verbs": ["*"]}


def pod(name, node="", **metadata):
    spec = {"nodeName": node, "containers": [{"name": "main", "image": "work"}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec}


@dataclass(frozen=True)
class Caller:
    server: str
    trust: ssl.SSLContext
    token: str

    def send(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        with closing(http.client.HTTPSConnection(urlsplit(self.server).netloc, context=self.trust)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            answer = connection.getresponse()
            is_json = answer.getheader("Content-Type") == "application/json"
            return answer.status, json.load(answer) if is_json else answer.read()

    def call(self, method, path, body=None):
        status, answer = self.send(method, path, body)
        assert status < 300, answer
        return answer

    def refusal(self, method, path, body=None):
        """Why the request would be forbidden, or "" if it would succeed. It changes nothing."""
        status, answer = self.send(method, f"{path}?dryRun=All", body)
        assert status < 300 or status == 403, answer
        return answer["message"] if status == 403 else ""


class Cluster:
    def __init__(self, plane):
        self.helm = Helm(plane.kubeconfig)
        self._caller = partial(Caller, plane.server, ssl.create_default_context(cafile=plane.credentials.ca_file))
        self.admin = self._caller(plane.credentials.token)

    @classmethod
    def with_chart(cls, plane):
        """It has the nodes `here` and `there`, a pod named after each, and the unbound pod `waiting`."""
        cluster = cls(plane)
        cluster.helm.install(VALUES)
        for name in ("here", "there"):
            status = {"capacity": RESOURCES, "allocatable": RESOURCES}
            cluster.admin.call("POST", NODES.path(), {"metadata": {"name": name}, "status": status})
            cluster.admin.call("POST", PODS.path("default"), pod(name, name))
        cluster.admin.call("POST", PODS.path("default"), pod("waiting"))
        cluster.admin.call("POST", LEASES, {"metadata": {"name": "another-controller"}})
        cluster.admin.call("POST", f"{RBAC}/clusterroles", {"metadata": {"name": "pods"}, "rules": [_EVERYWHERE]})
        cluster.user = cluster.account("user", "pods")
        cluster.plugin = cluster.account(PLUGIN, "pods", node="here")
        cluster.other_scheduler = cluster.account(OTHER_SCHEDULER, "pods")
        cluster.scheduler = cluster.caller("moorage-scheduler")
        cluster.assembler = cluster.caller("moorage-assembler")
        cluster.agent = cluster.caller("moorage-agent", node="here")
        forged = pod("forged", annotations={"moorage.dev/grant": "{}"})
        wait_until(lambda: "only Moorage's scheduler" in cluster.user.refusal("POST", PODS.path("default"), forged))
        wait_until(lambda: cluster.agent.refusal("PATCH", NODES.path(name="there"), {}))
        wait_until(lambda: cluster.scheduler.refusal("PATCH", NODES.path(name="here"), {"spec": {"podCIDR": "::/0"}}))
        wait_until(lambda: cluster.scheduler.refusal("DELETE", f"{LEASES}/another-controller"))
        return cluster

    def account(self, name, role, node=""):
        self.admin.call("POST", f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts", {"metadata": {"name": name}})
        binding = {
            "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name}],
        }
        self.admin.call("POST", f"{RBAC}/clusterrolebindings", binding)
        return self.caller(name, node)

    def caller(self, account, node=""):
        """With a node, the token is bound to a pod there, as the kubelet would have it."""
        spec = {}
        if node:
            holder = pod(account, node)
            holder["spec"]["serviceAccountName"] = account
            self.admin.call("POST", PODS.path(NAMESPACE), holder)
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": account}
        path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token"
        return self._caller(self.admin.call("POST", path, {"spec": spec})["status"]["token"])

    def kubeconfig_of(self, caller):
        return self.helm.kubeconfig.read_text().replace(self.admin.token, caller.token)
