"""The command against a real API server, with the real chart and a real scheduler, webhook and assembler.

No kubelet runs, so the test writes what controllers and agents would: ready replicas, endpoints, a node and its agent.
"""

import base64
import json
import sys
from contextlib import contextmanager

import pytest
import yaml

from moorage.cli.exits import Exit
from moorage.doctor import objects as api
from moorage.kube.resources import CONFIG_MAPS, CRDS, LEASES, NODES, PODS, Resource
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.processes import free_port
from tests.doctor import clinic
from tests.support.helm import NAMESPACE, Helm
from tests.support.live import LiveCluster, moorage
from tests.support.sandbox import wait_until

pytestmark = pytest.mark.lengthy

SERVICES, SECRETS, ACCOUNTS = (Resource("", "v1", name, True) for name in ("services", "secrets", "serviceaccounts"))
ROLES = Resource("rbac.authorization.k8s.io", "v1", "clusterroles", namespaced=False)


@pytest.fixture(scope="module")
def cluster(binaries):
    with ControlPlane(binaries, controllers=False) as plane:
        live, port = LiveCluster(plane), free_port()
        live.add(clinic.node(), clinic.agent_pod(), clinic.tenant("a"))  # Before the policies forbid such a grant.
        live.call("PATCH", PODS.path("default", "agent-n1", "status"), {"status": clinic.agent_pod()["status"]})
        Helm(plane.kubeconfig).install()
        _route_to_loopback(live, port)
        secret = live.call("GET", SECRETS.path(NAMESPACE, "moorage-scheduler-tls"))["data"]
        for name in ("tls.crt", "tls.key"):
            (plane.directory / name).write_bytes(base64.b64decode(secret[name]))
        assembler = ["assembler", "--kubeconfig", plane.kubeconfig, "--listen", f"127.0.0.1:{free_port()}"]
        plane.processes.start("assembler", [sys.executable, "-m", "moorage", *assembler])
        tls = ["--tls-cert-file", plane.directory / "tls.crt", "--tls-key-file", plane.directory / "tls.key"]
        live.start("--webhook-listen", f"127.0.0.1:{port}", "--wire-limits", *tls)
        wait_until(lambda: live.call("GET", LEASES.path("kube-system", "moorage-assembler")))
        for name in ("moorage-scheduler", "moorage-assembler"):
            ready = {"status": {"replicas": 2, "readyReplicas": 2}}
            live.call("PATCH", api.DEPLOYMENTS.path(NAMESPACE, name, "status"), ready)
        yield live


def _route_to_loopback(live, port):
    """The API server then calls the webhook here, and still checks the chart's certificate against the chart's CA."""
    metadata = {"name": "moorage-webhook", "labels": {"kubernetes.io/service-name": "moorage-webhook"}}
    live.call("DELETE", SERVICES.path(NAMESPACE, "moorage-webhook"))
    alias = {"type": "ExternalName", "externalName": "localhost"}
    live.call("POST", SERVICES.path(NAMESPACE), {"metadata": metadata, "spec": alias})
    configuration = live.get(api.WEBHOOKS, "moorage")
    configuration["webhooks"][0]["clientConfig"]["service"]["port"] = port
    live.call("PUT", api.WEBHOOKS.path(name="moorage"), configuration)
    endpoints = {"addressType": "FQDN", "endpoints": [{"addresses": ["webhook.example.invalid"]}]}
    live.call("POST", api.ENDPOINT_SLICES.path(NAMESPACE), {"metadata": metadata} | endpoints)


@contextmanager
def changed(live, path, **fields):
    before = live.call("GET", path)
    live.call("PATCH", path, fields)
    try:
        yield
    finally:
        before["metadata"]["resourceVersion"] = live.call("GET", path)["metadata"]["resourceVersion"]
        live.call("PUT", path, before)


def statuses(answer):
    return {check["name"]: check["status"] for check in yaml.safe_load(answer.stdout)["checks"]}


def test_a_sound_installation_passes_and_is_left_as_it_was(cluster):
    def stored():
        return [each["metadata"]["uid"] for each in cluster.all(PODS)], cluster.get(NODES, "n1")

    before = stored()
    answer = cluster.moorage("doctor", "--strict", "-o", "yaml")
    assert {name for name, status in statuses(answer).items() if status != "passed"} == {"runtime-classes"}, answer
    assert answer.returncode == Exit.OK
    assert stored() == before


def test_a_caller_with_no_rights_is_told_that_nothing_was_checked(cluster, tmp_path):
    cluster.call("POST", ACCOUNTS.path("default"), {"metadata": {"name": "nobody"}})
    token = cluster.call("POST", ACCOUNTS.path("default", "nobody", "token"), {"spec": {}})["status"]["token"]
    config = yaml.safe_load(cluster.plane.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    answer = moorage("doctor", "--kubeconfig", tmp_path / "kubeconfig", "--strict", "-o", "json")
    assert set(statuses(answer).values()) == {"not checked"}
    assert all("forbidden" in check["note"] for check in json.loads(answer.stdout)["checks"])
    assert answer.returncode == Exit.NEGATIVE


def test_several_breakages_are_each_named_with_a_cure(cluster):
    role, gangs = cluster.get(ROLES, "moorage-assembler"), cluster.get(CRDS, "gangs.moorage.dev")
    rules = [rule for rule in role["rules"] if "instances/status" not in rule["resources"]]
    del gangs["spec"]["versions"][0]["additionalPrinterColumns"]
    (webhook,) = cluster.get(api.WEBHOOKS, "moorage")["webhooks"]
    webhook["clientConfig"]["caBundle"] = base64.b64encode(clinic.authority(1)).decode()
    binding = cluster.all(api.POLICY_BINDINGS)[0]["metadata"]["name"]
    notice = {"moorage.dev/agent-notice": "no \x1b[2J[red]driver"}
    with (
        changed(cluster, ROLES.path(name="moorage-assembler"), rules=rules),
        changed(cluster, CRDS.path(name="gangs.moorage.dev"), spec=gangs["spec"]),
        changed(cluster, api.WEBHOOKS.path(name="moorage"), webhooks=[webhook]),
        changed(cluster, api.POLICY_BINDINGS.path(name=binding), spec={"validationActions": ["Audit"]}),
        changed(cluster, api.ENDPOINT_SLICES.path(NAMESPACE, "moorage-webhook"), endpoints=None),
        changed(cluster, CONFIG_MAPS.path(NAMESPACE, "moorage-agent"), data={"agent.yaml": "handoff: usb"}),
        changed(cluster, NODES.path(name="n1"), metadata={"annotations": notice}),
    ):
        answer = cluster.moorage("doctor")
    for expected in (
        "moorage-system/moorage-assembler may not update instances.moorage.dev/status",
        "gangs.moorage.dev at spec.versions[0].additionalPrinterColumns",
        "certificate signed by unknown authority",
        "[policy-unbound]",
        "[webhook-no-endpoints]",
        "[agent-settings-invalid]",
        r"n1: no \x1b[2J[red]driver",
        "passed       Grants of bound pods",
        "Run: moorage crds | kubectl apply",
    ):
        assert expected in answer.stdout
    assert (answer.returncode, answer.stderr) == (Exit.NEGATIVE, "")
