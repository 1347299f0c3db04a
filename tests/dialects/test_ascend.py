import pytest

from moorage.dialects.admission.triggers import triggers_of
from moorage.dialects.ascend import OWN_ROWS
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.hami.config import read_device_config
from moorage.dialects.pods import read_request
from moorage.dialects.vendors import ASCEND_910, is_ascend
from moorage.model.errors import InvalidInput
from tests.dialects.foreign import ask_of, pod_of
from tests.support.engines import engine_with, place
from tests.support.manifests import container, pod

QUOTA = "huawei.com/scheduler.softShareDev.aicoreQuota"


def test_each_of_ascends_names_has_a_kind_and_calls_the_webhook():
    assert len({row.kind for row in OWN_ROWS if is_ascend(row.kind)}) == len(OWN_ROWS)
    assert all(triggers_of(DEFAULT_CATALOG).match({row.count: "1"}) for row in OWN_ROWS)


@pytest.mark.parametrize("name", ["huawei.com/npu", "huawei.com/Ascend310P-VPro", "huawei.com/Ascend310P-4c.3cpu"])
def test_a_node_with_ascends_own_plugin_serves_them_by_count(name):
    allocatable = {name: "2", "huawei.com/Ascend310P": "3", "pods": "10"}
    engine = engine_with({"metadata": {"name": "n"}, "spec": {}, "status": {"allocatable": allocatable}})
    placed = [place(engine, pod(f"p{n}", containers=[container(limits={name: 1})])) for n in range(3)]
    assert [bool(booking) for booking in placed] == [True, True, False]


@pytest.mark.parametrize(
    ("limits", "metadata", "message"),
    [
        ({"huawei.com/Ascend310P-2c": 2}, {}, "only one vNPU"),
        ({"huawei.com/npu-core": 4}, {}, "npu-core, which Moorage does not serve.*-memory"),
        ({"huawei.com/Ascend910": 8}, {"labels": {QUOTA: "8"}}, "aicoreQuota, which Moorage does not serve"),
        ({"huawei.com/Ascend910": 8}, {"annotations": {QUOTA: "8"}}, "vnpu-mode: hami-core"),
    ],
)
def test_requests_that_are_refused(limits, metadata, message):
    with pytest.raises(InvalidInput, match=f"container 'main' .*{message}"):
        read_request(pod_of(container(limits=limits), **metadata))


def test_no_ai_cores_are_no_request():
    assert read_request(pod_of(container(limits={"huawei.com/npu-core": 0}))).asks == ()


def test_a_custom_name_is_added_to_ascends_own():
    catalog = read_device_config("ascend: {customNames: [{type: Ascend910, resource: example.com/npu}]}")
    for name in ("example.com/npu", "huawei.com/Ascend910"):
        assert ask_of(container(limits={name: 2}), catalog=catalog).kind == ASCEND_910
        assert triggers_of(catalog).match({name: "2"})


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{type: Ascend910, resource: nvidia.com/gpu}", "the resource 'nvidia.com/gpu' is given 2 times"),
        ("{type: Ascend910, resource: npu}", r"ascend.customNames\[0\].resource"),
        ("{type: Ascend920, resource: example.com/npu}", r"ascend.customNames\[0\].type"),
    ],
)
def test_bad_custom_names(entry, message):
    with pytest.raises(InvalidInput, match=message):
        read_device_config(f"ascend: {{customNames: [{entry}]}}")
