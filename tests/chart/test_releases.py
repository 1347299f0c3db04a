"""Helm against the real API server."""

import pytest
import yaml

from moorage.dialects.native import GRANT
from moorage.kube.resources import CRDS, NODES, PODS, QUEUES, Resource
from moorage.sandbox.control_plane import ControlPlane
from tests.chart.cluster import Cluster, pod
from tests.support.helm import NAMESPACE, Helm, one
from tests.support.sandbox import wait_until

EXTENDER = {"image": "example.com/kube-scheduler:test"}
ACCOUNTS = [{"namespace": "123", "name": "true"}]  # Which YAML would take for a number and a boolean.
COMBINATIONS = {
    "the defaults": {},
    "an extender, for an existing plugin": {
        "mode": "extender",
        "extender": EXTENDER,
        "agent": {"enabled": False},
        "admission": {"devicePlugins": ACCOUNTS},
    },
    "both, on Ascend, with all the options": {
        "mode": "both",
        "extender": EXTENDER,
        "image": {"repository": "example.com:5000/moorage", "pullSecrets": ["pull"]},
        "listenHost": "[::]",
        "leaseNamespace": "default",
        "deviceConfig": "nvidia: {}",
        "xpuTemplates": "{}",
        "agent": {
            "vendor": "ascend",
            "runtimeClassName": "ascend",
            "extraHostPaths": ["/usr/local/bin/npu-smi"],
            "settings": {
                "nodes": [{"names": ["a"], "health": {"ascendRecords": True, "policyConfigMap": "default/b"}}]
            },
        },
        "monitoring": {"readers": ACCOUNTS, "serviceMonitor": True, "prometheusRule": True, "grafanaDashboard": True},
    },
    "a certificate that another tool injects": {
        "scheduler": {"tlsSecret": "own"},
        "webhook": {"annotations": {"cert-manager.io/inject-ca-from": "a/b"}},
    },
    "only a scheduler": {name: {"enabled": False} for name in ("agent", "assembler", "webhook", "admission")},
}


def serve_anything(admin, kind):
    """Stands in for the Prometheus operator's definition, which is not at hand."""
    resource = Resource("monitoring.coreos.com", "v1", f"{kind.lower()}s", namespaced=True)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": resource.group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": resource.plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    admin.call("POST", CRDS.path(), {"metadata": {"name": str(resource)}, "spec": spec})
    wait_until(lambda: admin.send("GET", resource.path())[0] == 200)


@pytest.fixture(scope="module")
def bare(binaries):
    with ControlPlane(binaries, controllers=False) as plane:
        cluster = Cluster(plane)
        for kind in ("ServiceMonitor", "PrometheusRule"):
            serve_anything(cluster.admin, kind)
        yield cluster


def test_moorages_own_pods_are_admitted_while_the_webhook_is_down(installed):
    for name in ("moorage-scheduler", "moorage-assembler", "moorage-agent"):
        kind = "daemonsets" if name == "moorage-agent" else "deployments"
        own = installed.admin.call("GET", f"/apis/apps/v1/namespaces/{NAMESPACE}/{kind}/{name}")["spec"]["template"]
        own["metadata"]["name"] = "own"
        assert installed.admin.refusal("POST", PODS.path(NAMESPACE), own) == ""


def test_the_services_pods_meet_the_restricted_standard(installed):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    installed.admin.call("POST", "/api/v1/namespaces", {"metadata": {"name": "strict", "labels": labels}})
    objects = Helm().render({"mode": "both", "extender": EXTENDER})

    def refusal(kind, name):
        template = one(objects, kind, name)["spec"]["template"]
        return installed.admin.refusal("POST", PODS.path("strict"), template | {"metadata": {"name": name}})

    assert refusal("Deployment", "moorage-scheduler") == refusal("Deployment", "moorage-assembler") == ""
    assert "privileged" in refusal("DaemonSet", "moorage-agent")


@pytest.mark.lengthy
@pytest.mark.parametrize("values", COMBINATIONS.values(), ids=list(COMBINATIONS))
def test_the_api_server_accepts_every_object(bare, values):
    for each in Helm(release="gpus.v2", namespace="default").render(values):
        group, _, version = each["apiVersion"].rpartition("/")
        plural = f"{each['kind'].lower()}s".replace("policys", "policies")
        namespace = each["metadata"].get("namespace")
        path = Resource(group, version, plural, bool(namespace)).path(namespace)
        bare.admin.call("POST", f"{path}?dryRun=All&fieldValidation=Strict", each)


@pytest.mark.lengthy
@pytest.mark.parametrize("major", [3, 4])
def test_upgrade_and_uninstall_leave_pods_and_records_alone(binaries, major):
    with ControlPlane(binaries, controllers=False) as plane:
        cluster, helm = Cluster(plane), Helm(plane.kubeconfig, major=major)
        admin = cluster.admin
        assert "moorage.dev/agent=enabled" in helm.install()
        admin.call("POST", PODS.path("default"), pod("work"))
        binding = {"metadata": {"name": "work", "annotations": {GRANT: "{}"}}, "target": {"name": "node"}}
        cluster.caller("moorage-scheduler").call("POST", PODS.path("default", "work", "binding"), binding)
        queue = {"apiVersion": "moorage.dev/v1alpha1", "kind": "Queue", "metadata": {"name": "team"}, "spec": {}}
        wait_until(lambda: admin.send("POST", QUEUES.path(), queue)[0] == 201)

        def kept():
            return admin.call("GET", PODS.path("default", "work")), admin.call("GET", QUEUES.path(name="team"))

        def secrets():
            return [each["data"] for each in helm.installed() if each["kind"] == "Secret"]

        before, certificates = kept(), secrets()
        helm.upgrade({"mode": "both", "extender": EXTENDER})
        assert secrets() == certificates
        assert kept() == before

        helm.uninstall()
        assert kept() == before
        for kind in ("mutatingwebhookconfigurations", "validatingadmissionpolicies"):
            assert admin.call("GET", f"/apis/admissionregistration.k8s.io/v1/{kind}")["items"] == []

        helm.install()  # It takes up the definitions that it left.
        assert kept() == before


@pytest.mark.lengthy
def test_kube_scheduler_leads_and_binds_with_the_charts_configuration_and_account(binaries, tmp_path):
    with ControlPlane(binaries, controllers=False) as plane:
        cluster = Cluster(plane)
        cluster.helm.install({"mode": "extender", "extender": EXTENDER})
        kubeconfig, config = tmp_path / "kubeconfig", tmp_path / "config"
        kubeconfig.write_text(cluster.kubeconfig_of(cluster.caller("moorage-scheduler")))
        text = one(cluster.helm.installed(), "ConfigMap", "moorage-scheduler")["data"]["kube-scheduler.yaml"]
        config.write_text(text + yaml.safe_dump({"clientConnection": {"kubeconfig": str(kubeconfig)}}))
        plane.processes.start(
            "kube-scheduler", [binaries.path("kube-scheduler"), "--config", config, "--secure-port=0"]
        )

        cluster.admin.call("POST", NODES.path(), {"metadata": {"name": "node"}, "status": {"allocatable": {"pods": 1}}})
        plain = pod("plain")  # It asks for no device, so the extender is not called.
        plain["spec"]["schedulerName"] = "moorage-extender"
        cluster.admin.call("POST", PODS.path("default"), plain)
        assert wait_until(lambda: cluster.admin.call("GET", PODS.path("default", "plain"))["spec"].get("nodeName"))
