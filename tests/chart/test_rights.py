"""What each of the chart's accounts and roles can do, and what it cannot."""

import pytest

from moorage.agent.ascend.health_records import DEVICE_INFO_PREFIX, RESET_INFO
from moorage.agent.ascend.metadata import REAL_DEVICES
from moorage.dialects import health, native
from moorage.dialects.gang_objects import CREATOR_LABEL
from moorage.dialects.writes import NUDGE
from moorage.kube.resources import CONFIG_MAPS, EVENTS, GANGS, NODES, PODS
from tests.chart.cluster import LEASES
from tests.support.live import moorage
from tests.support.sandbox import wait_until


def node(name, body, subresource=""):
    return "PATCH", NODES.path(name=name, subresource=subresource), body


def pod(name, body, subresource=""):
    return "PATCH", PODS.path("default", name, subresource), body


def notes(*keys):
    return {"metadata": {"annotations": dict.fromkeys(keys, "x")}}


def labels(*keys):
    return {"metadata": {"labels": dict.fromkeys(keys, "x")}}


def offering(amounts):
    return {"status": {"capacity": amounts, "allocatable": amounts}}


def config_map(name):
    return "POST", CONFIG_MAPS.path("kube-system"), {"metadata": {"name": name}}


def lease(name):
    return "POST", LEASES, {"metadata": {"name": name}}


def event(name):
    return "POST", EVENTS.path("default"), {"metadata": {"name": "e"}, "involvedObject": {"kind": "Node", "name": name}}


OF_A_NODE = {
    "its records": lambda name: node(name, notes(native.INVENTORY, native.AGENT_NOTICE, health.REPORT, RESET_INFO)),
    "its labels": lambda name: node(name, labels("accelerator", "huawei.com/driver.version")),
    "a withdrawn resource": lambda name: node(name, offering({"huawei.com/Ascend910": None}), "status"),
    "a pod's chips": lambda name: pod(name, notes(REAL_DEVICES)),
    "its ConfigMap": lambda name: config_map(DEVICE_INFO_PREFIX + name),
    "an event": event,
}
NEW_IMAGE = {"spec": {"containers": [{"name": "main", "image": "other"}]}}
TAINT = {"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}
FINALIZER = {"metadata": {"finalizers": ["a.io/b"]}}
NOT_AN_AGENTS = {
    "a taint": (node("here", TAINT), "may not change a spec"),
    "a cordon": (node("here", {"spec": {"unschedulable": True}}), "may not change a spec"),
    "a finalizer": (node("here", FINALIZER), "may not change a spec"),
    "another label": (node("here", labels("pool")), "may not change pool"),
    "a label, through the status": (node("here", labels("pool"), "status"), "may not change pool"),
    "the reset permit": (node("here", notes(health.RESET_PERMIT)), f"may not change {health.RESET_PERMIT}"),
    "device orders": (node("here", notes(health.ORDERS)), f"may not change {health.ORDERS}"),
    "more of a resource": (node("here", offering({"huawei.com/Ascend910": "9"}), "status"), "only remove"),
    "a new resource": (node("here", offering({"a.io/b": "9"}), "status"), "only remove"),
    "the node's CPUs": (node("here", offering({"cpu": None}), "status"), "only remove"),
    "a condition": (node("here", {"status": {"conditions": [{"type": "Ready"}]}}, "status"), "only remove"),
    "a pod's grant": (pod("here", notes(native.GRANT)), native.GRANT),
    "a pod's label": (pod("here", labels("app")), "may not change app"),
    "a pod's image": (pod("here", NEW_IMAGE), "may not change a spec"),
    "the fault policy": (config_map("moorage-fault-policy"), "its own node"),
}
NOT_THE_SCHEDULERS = {
    "a pod's image": (pod("here", NEW_IMAGE), "may not change a spec"),
    "a taint": (node("here", TAINT), "may not change a spec"),
    "an inventory": (node("here", notes(native.INVENTORY)), "only the locks"),
    "a finalizer, through the status": (pod("here", FINALIZER, "status"), "owners or finalizers"),
    "another's ConfigMap": (config_map("coredns"), "only its own"),
    "the agents' fault policy": (config_map("moorage-fault-policy"), "only its own"),
    "the assembler's Lease": (lease("moorage-assembler"), "only its own"),
    "another's Lease": (("DELETE", f"{LEASES}/another-controller"), "only the Leases of programs"),
}


@pytest.mark.parametrize("write", OF_A_NODE.values(), ids=list(OF_A_NODE))
def test_an_agent_writes_for_its_own_node_and_no_other(installed, write):
    assert installed.agent.refusal(*write("here")) == ""
    assert "ValidatingAdmissionPolicy" in installed.agent.refusal(*write("there"))


@pytest.mark.parametrize(("write", "why"), NOT_AN_AGENTS.values(), ids=list(NOT_AN_AGENTS))
def test_on_its_own_node_an_agent_cannot_write(installed, write, why):
    assert why in installed.agent.refusal(*write)


def test_an_agents_token_that_names_no_node_writes_nothing(installed):
    assert "must name its node" in installed.caller("moorage-agent").refusal(*node("here", notes(native.INVENTORY)))


@pytest.mark.parametrize(("write", "why"), NOT_THE_SCHEDULERS.values(), ids=list(NOT_THE_SCHEDULERS))
def test_the_scheduler_cannot_write(installed, write, why):
    assert why in installed.scheduler.refusal(*write)


def test_the_scheduler_keeps_its_own_records(installed):
    installed.admin.call("POST", LEASES, {"metadata": {"name": "a-program", "labels": {CREATOR_LABEL: "x"}}})
    writes = [
        node("there", notes(health.RESET_PERMIT, "hami.io/mutex.lock", "vnpu/mutex.lock")),
        node("there", notes(NUDGE)),
        pod("there", notes(NUDGE)),
        pod("there", labels("hami.io/vgpu-node")),
        config_map("moorage-scheduler-brake"),
        pod("there", {"status": {"nominatedNodeName": "", "message": "x"}}, "status"),
        lease("moorage-scheduler"),
        lease("moorage-kube-scheduler"),
        ("DELETE", f"{LEASES}/a-program"),
    ]
    assert [installed.scheduler.refusal(*write) for write in writes] == [""] * len(writes)


@pytest.mark.parametrize("who", ["scheduler", "assembler"])
def test_a_service_lists_its_own_lease_and_no_other(installed, who):
    caller = getattr(installed, who)
    assert caller.send("GET", f"{LEASES}?fieldSelector=metadata.name%3Dmoorage-{who}", None)[0] == 200
    assert "cannot list" in caller.refusal("GET", LEASES)


def test_the_assembler_labels_a_pod_and_cannot_change_its_image(installed):
    assert installed.assembler.refusal(*pod("here", labels("moorage.dev/serving"))) == ""
    assert "may not change a spec" in installed.assembler.refusal(*pod("here", NEW_IMAGE))


def test_the_assembler_creates_its_own_lease_and_not_the_schedulers(installed):
    assert installed.assembler.refusal(*lease("moorage-assembler")) == ""
    assert "only its own" in installed.assembler.refusal(*lease("moorage-scheduler"))


@pytest.mark.parametrize("who", ["scheduler", "assembler", "agent"])
def test_no_account_reads_secrets_or_creates_pods(installed, who):
    caller = getattr(installed, who)
    assert "cannot list" in caller.refusal("GET", "/api/v1/namespaces/moorage-system/secrets")
    assert "cannot create" in caller.refusal("POST", PODS.path("default"), {})


def test_an_agent_reads_the_fault_policy_and_no_other_config_map(installed):
    path = f"{CONFIG_MAPS.path('kube-system')}?fieldSelector=metadata.name="
    assert [installed.agent.send("GET", path + name)[0] for name in ("moorage-fault-policy", "coredns")] == [200, 403]


def test_a_viewer_can_ask_why_a_pod_waits_and_can_write_nothing(installed, tmp_path):
    viewer = installed.account("viewer", "moorage-viewer")
    wait_until(lambda: not viewer.refusal("GET", NODES.path()))
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(installed.kubeconfig_of(viewer))
    answer = moorage("why", "here", "-n", "default", "--kubeconfig", kubeconfig)
    assert (answer.returncode, answer.stderr) == (0, "")
    assert "cannot patch" in viewer.refusal(*pod("here", labels("app")))


def test_an_editor_writes_a_gang_and_not_its_reservation(installed):
    editor = installed.account("editor", "moorage-edit")
    wait_until(lambda: not editor.refusal("GET", GANGS.path("default")))
    statuses = [editor.send("PATCH", GANGS.path("default", "absent", part), {})[0] for part in ("", "status")]
    assert statuses == [404, 403]
