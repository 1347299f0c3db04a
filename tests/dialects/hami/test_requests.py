import pytest

from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.hami.config import read_device_config
from moorage.dialects.hami.policies import read_device_keys
from moorage.dialects.pods import read_request
from moorage.dialects.vendors import ASCEND_310P, ASCEND_910
from moorage.model.errors import InvalidInput
from moorage.model.requests import DeviceKey, DevicePolicy, Policy
from tests.dialects.foreign import ask_of, pod_of
from tests.support.manifests import GPU, container
from tests.support.tables import cases

NODE_POLICY, DEVICE_POLICY = "hami.io/node-scheduler-policy", "hami.io/gpu-scheduler-policy"
WEIGHTS = "hami.io/device-scoring-weights"
SOFT = {"huawei.com/vnpu-mode": "hami-core"}


def request_with(annotations, gpus=1):
    return read_request(pod_of(container(gpus=gpus), annotations=annotations))


def npu(word, count=1, memory=None, cores=None):
    name = f"huawei.com/{word}"
    return container(limits={name: count, f"{name}-memory": memory, f"{name}-core": cores})


def test_model_lists_are_trimmed_substrings_and_both_apply():
    lists = {"nvidia.com/use-gputype": "z1, q9", "nvidia.com/nouse-gputype": "Z10"}
    selector = ask_of(container(gpus=1), lists).selector
    assert [selector.accepts(model) for model in ("NVIDIA Z1", "NVIDIA Z10", "NVIDIA X")] == [True, False, False]


def test_id_lists_are_exact_and_blank_ones_constrain_nothing():
    selector = ask_of(container(gpus=1), {"nvidia.com/use-gpuuuid": "A, b", "nvidia.com/nouse-gpuuuid": " "}).selector
    assert (selector.ids, selector.barred_ids) == ({"A", "b"}, frozenset())


@pytest.mark.parametrize("text", ["hami-core,mig", "mig hami-core"])
def test_a_mode_counts_wherever_it_stands(text):
    modes = ask_of(container(gpus=1), {"nvidia.com/vgpu-mode": text}).selector.modes
    assert modes & {"hami-core", "mig", "mps"} == {"hami-core", "mig"}


@pytest.mark.parametrize(("text", "bound"), [("1", True), ("True", True), ("false", False), ("yes", False)])
def test_numa_binding(text, bound):
    assert ask_of(container(gpus=2), {"nvidia.com/numa-bind": text}).one_numa is bound


@cases(
    ("annotations", "policy"),
    {
        "none": ({}, None),
        "spread": ({NODE_POLICY: "spread"}, Policy.SPREAD),
        "any other word packs": ({NODE_POLICY: "tight"}, Policy.BINPACK),
        "Moorage's own wins": ({NODE_POLICY: "spread", "moorage.dev/policy": "priced"}, Policy.PRICED),
    },
)
def test_node_policy(annotations, policy):
    assert request_with(annotations).policy == policy


@pytest.mark.parametrize(
    ("text", "keys", "sole"),
    [
        ("binpack", "binpack numa", False),
        ("whatever", "spread numa", False),
        ("numa", "numa", False),
        ("numa, binpack", "numa binpack", False),
        ("mutex", "fewest-tenants numa", True),
        ("binpack,mutex", "binpack", True),
        ("mutex,topology-aware", "links spread", True),
    ],
)
def test_device_policy(text, keys, sole):
    request = request_with({DEVICE_POLICY: text})
    assert request.device_policy == DevicePolicy(tuple(map(DeviceKey, keys.split())))
    assert request.asks[0].sole is sole


def test_a_flag_takes_only_known_words():
    assert read_device_keys("topology-aware,binpack") == (DeviceKey.LINKS, DeviceKey.BINPACK)
    with pytest.raises(InvalidInput, match="'sprad' is not a device policy"):
        read_device_keys("sprad")
    with pytest.raises(InvalidInput, match="mutex is for single pods"):
        read_device_keys("mutex")


def test_weights_come_in_any_order_and_leave_the_keys_to_the_cluster():
    assert request_with({WEIGHTS: "memory=3, slot=0,core=1"}).device_policy == DevicePolicy((), (0, 1, 3))


@pytest.mark.parametrize(
    "text", ["", "slot=1,core=1", "slot=0,core=0,memory=0", "slot=1,slot=1,core=1", "slot=-1,core=1,memory=1.5"]
)
def test_bad_weights_refuse_only_pods_with_devices(text):
    with pytest.raises(InvalidInput, match=WEIGHTS):
        request_with({WEIGHTS: text})
    assert request_with({WEIGHTS: text}, gpus=None).device_policy is None


def test_the_factor_scales_what_is_asked_and_not_the_default():
    catalog = read_device_config("nvidia: {memoryFactor: 1024, defaultMemory: 500, defaultCores: 7}")
    mains = (container(gpus=1, mib=3, cores=0), container(gpus=1), container(gpus=1, percent=50))
    asks = [ask_of(main, catalog=catalog) for main in mains]
    assert [(ask.memory_on(16000), ask.cores) for ask in asks] == [(3072, 0), (500, 7), (8000, 7)]
    with pytest.raises(InvalidInput, match=r"steps of 1,024 MiB .* write 4\."):
        ask_of(container(gpus=1, mib="4Gi"), catalog=catalog)
    with pytest.raises(InvalidInput, match="No device has more than"):
        ask_of(container(gpus=1, mib=20000), catalog=catalog)


def test_priority_plays_no_part_in_placement():
    request = read_request(pod_of(container(gpus=1, limits={"nvidia.com/priority": 1})))
    assert request == request_with({})
    assert dict(request.resources) == {GPU: 1, "pods": 1}


@cases(
    ("main", "expected"),
    {
        "memory rounds up to a template": (npu("Ascend910B3", memory=20000), (1, 32768, True)),
        "a template's own size stays": (npu("Ascend310P", memory=3072), (1, 3072, True)),
        "above the largest template is the whole chip": (npu("Ascend310P", memory=13000), (1, 0, False)),
        "so is the webhook's result": (npu("Ascend310P", 2, memory=21527), (2, 0, False)),
        "and no memory": (npu("Ascend910B4", 3), (3, 0, False)),
        "one die of a super pod stays one": (npu("Ascend910C"), (1, 0, False)),
    },
)
def test_templates_apply_without_the_webhook(main, expected):
    ask = ask_of(main)
    assert (ask.count, ask.memory_mib, ask.partitioned) == expected


@cases(
    ("main", "saying"),
    {
        "more than the chip": (npu("Ascend310P", memory=25000), "this NPU has 24,576 MiB"),
        "cores with a template": (npu("Ascend910B3", memory=100, cores=10), "a template has fixed cores"),
        "several parts": (npu("Ascend910B3", 2, memory=100), "several come only whole"),
        "an odd number in a super pod": (npu("Ascend910C", 3), "come in pairs"),
        "no AMD cores": (container(limits={"amd.com/gpu": 1, "amd.com/gpucores": 0}), "Use 1 to 100"),
    },
)
def test_refusals(main, saying):
    with pytest.raises(InvalidInput, match=f"container 'main' .*{saying}"):
        ask_of(main)


def test_soft_shares_keep_their_size_and_stay_apart_from_templates():
    soft = ask_of(npu("Ascend910B3", memory=20000, cores=30), SOFT)
    assert (soft.memory_mib, soft.cores, soft.partitioned, soft.selector.modes) == (20000, 30, False, {"hami-core"})
    assert soft.sharing != ask_of(npu("Ascend910B3", memory=20000)).sharing


def test_a_chip_is_never_taken_for_one_with_a_longer_name():
    ask = ask_of(npu("Ascend910B4"))
    assert ask.kind == ASCEND_910
    assert all(map(ask.selector.accepts, ("Ascend910B4", "910B4", "Ascend 910B4")))
    assert not any(map(ask.selector.accepts, ("Ascend910B4-1", "910B4-1", "910B3")))
    with pytest.raises(InvalidInput, match="rules out"):
        ask_of(npu("Ascend910B4"), {"moorage.dev/device-models": "910B3"})


def test_the_name_that_both_vendors_use_asks_for_any_chip_of_the_kind():
    ask = ask_of(npu("Ascend310P"))
    assert (ask.kind, ask.selector.models) == (ASCEND_310P, frozenset())


@cases(
    ("limits", "expected"),
    {
        "Hygon's cores are all by default": ({"hygon.com/dcunum": 1, "hygon.com/dcumem": 2000}, ("DCU", 2000, 100)),
        "Iluvatar counts steps of 256": (
            {"iluvatar.ai/MR-V100-vgpu": 1, "iluvatar.ai/MR-V100.vMem": 4, "iluvatar.ai/MR-V100.vCore": 25},
            ("MR-V100", 1024, 25),
        ),
        "and totals the cores of several": (
            {"iluvatar.ai/BI-V150-vgpu": 16, "iluvatar.ai/BI-V150.vCore": 1600},
            ("BI-V150", 0, 100),
        ),
        "AMD": ({"amd.com/gpu": 1, "amd.com/gpucores": 25}, ("AMD", 0, 25)),
        "Biren takes only a slot": ({"birentech.com/gpu": 1}, ("Biren", 1, 0)),
        "as does Vastai": ({"vastaitech.com/va": 2}, ("Vastai", 1, 0)),
    },
)
def test_other_vendors(limits, expected):
    ask = ask_of(container(limits=limits))
    assert (ask.family, ask.memory_mib, ask.cores) == expected
    assert ask.relative_cores is (ask.family == "AMD")


def test_meters_carry_the_factor():
    assert DEFAULT_CATALOG.meters["iluvatar.ai/MR-V50.vMem"] == (("MR-V50", "memory"), 256)
    assert DEFAULT_CATALOG.meters["nvidia.com/gpucores"] == (("NVIDIA", "cores"), 1)
    assert GPU not in DEFAULT_CATALOG.meters
