"""Who may write the record of a pod's devices."""

import pytest

from moorage.agent.ascend.metadata import REAL_DEVICES
from moorage.dialects import limits
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.gang_objects import SEAT
from moorage.dialects.hami.config import read_device_config
from moorage.dialects.native import GRANT
from moorage.kube.resources import PODS
from tests.chart.cluster import DEVICE_CONFIG, pod

OWN = (GRANT, SEAT, limits.annotation_key("main", limits.CORES))
OUTPUTS = DEFAULT_CATALOG.output_keys | read_device_config(DEVICE_CONFIG).output_keys
FOREIGN = (*sorted(OUTPUTS), REAL_DEVICES, "hami.io/a-later-chip-devices-allocated")
ORDINARY = ("team", "moorage.dev/gang-size", "hami.io/gpu-scheduler-policy", "huawei.com/vnpu-mode")


def binding(annotations):
    return {"metadata": {"name": "waiting", "annotations": annotations}, "target": {"kind": "Node", "name": "here"}}


def patch(annotations, name="here", subresource=""):
    return "PATCH", PODS.path("default", name, subresource), {"metadata": {"annotations": annotations}}


ROUTES = {
    "a new pod": lambda notes: ("POST", PODS.path("default"), pod("new", annotations=notes)),
    "a patch": patch,
    "a patch of the status": lambda notes: patch(notes, subresource="status"),
    "the pod's binding": lambda notes: ("POST", PODS.path("default", "waiting", "binding"), binding(notes)),
    "the older binding": lambda notes: ("POST", "/api/v1/namespaces/default/bindings", binding(notes)),
}
each_route = pytest.mark.parametrize("route", ROUTES.values(), ids=list(ROUTES))


@pytest.fixture(scope="module")
def granted(installed):
    """The name of a pod that the scheduler has bound, with every key."""
    installed.user.call("POST", PODS.path("default"), pod("granted"))
    body = binding(dict.fromkeys(OWN + FOREIGN, "real"))
    body["metadata"]["name"] = "granted"
    installed.scheduler.call("POST", PODS.path("default", "granted", "binding"), body)
    return "granted"


@each_route
def test_a_user_cannot_forge_any_key(installed, route):
    for key in OWN + FOREIGN:
        assert f"may set, change or remove {key}." in installed.user.refusal(*route({key: "forged"}))


@pytest.mark.parametrize("subresource", ["resize", "ephemeralcontainers"])
def test_the_subresources_that_the_policy_leaves_out_drop_annotations(installed, subresource):
    method, path, body = patch({GRANT: "forged"}, subresource=subresource)
    assert "annotations" not in installed.admin.call(method, f"{path}?dryRun=All", body)["metadata"]


@each_route
def test_a_user_can_write_other_annotations(installed, route):
    assert installed.user.refusal(*route(dict.fromkeys(ORDINARY, "1"))) == ""
    assert installed.user.refusal(*route(None)) == ""


@pytest.mark.parametrize("subresource", ["", "status"])
@pytest.mark.parametrize("value", ["changed", "", None])
def test_a_user_cannot_change_or_remove_a_grant(installed, granted, subresource, value):
    for key in (*OWN, "hami.io/vgpu-devices-allocated", "huawei.com/vnpu-ids-new"):
        assert key in installed.user.refusal(*patch({key: value}, granted, subresource))


def test_not_even_an_administrator_can_remove_all_annotations(installed, granted):
    assert "only Moorage's scheduler" in installed.admin.refusal(*patch(None, granted))


def test_a_user_cannot_forge_the_label_by_which_plugins_find_their_pods(installed):
    forged = pod("new", labels={"hami.io/vgpu-node": "here"})
    assert "hami.io/vgpu-node" in installed.user.refusal("POST", PODS.path("default"), forged)


def test_a_granted_pod_takes_ordinary_updates(installed, granted):
    user, path = installed.user, PODS.path("default", granted)
    assert user.refusal(*patch({"team": "a"}, granted)) == ""
    assert user.refusal("PUT", path, user.call("GET", path)) == ""
    assert user.refusal("PATCH", f"{path}/status", {"status": {"phase": "Running"}}) == ""
    assert user.refusal("DELETE", path) == ""


def test_a_named_plugin_reports_progress_on_its_own_node_only(installed, granted):
    keys = ("hami.io/bind-phase", "hami.io/vgpu-devices-to-allocate", "huawei.com/bind-phase", REAL_DEVICES)
    progress = dict.fromkeys(keys, "done")
    assert installed.plugin.refusal(*patch(progress, granted)) == ""
    assert "only Moorage's scheduler" in installed.plugin.refusal(*patch(progress, "there"))
    assert "only Moorage's scheduler" in installed.plugin.refusal(*ROUTES["a new pod"](progress))


@pytest.mark.parametrize("key", [*OWN, "hami.io/vgpu-devices-allocated", "huawei.com/vnpu-ids-new"])
def test_a_named_plugin_cannot_change_what_was_granted(installed, granted, key):
    assert key in installed.plugin.refusal(*patch({key: "more"}, granted))


def test_a_named_scheduler_writes_its_own_records_and_not_moorages(installed):
    assert installed.other_scheduler.refusal(*patch(dict.fromkeys(FOREIGN, "x"), "waiting")) == ""
    assert GRANT in installed.other_scheduler.refusal(*patch({GRANT: "x"}, "waiting"))


def test_the_assembler_cannot_write_a_grant(installed):
    assert GRANT in installed.assembler.refusal(*patch({GRANT: "x"}))
