import pytest

from moorage.dialects.admission.admit import Options
from tests.support.admission import admitted, as_sent, asking, configured, env_of, judge, limits_of, patched
from tests.support.manifests import GPU, GPU_CORES, GPU_MEMORY, GPU_PERCENT, container, sidecar

B3, P310, C910 = (f"huawei.com/Ascend{chip}" for chip in ("910B3", "310P", "910C"))
MR = "iluvatar.ai/MR-V100"


def test_a_bare_count_takes_the_cards_alone():
    stored = admitted(asking({GPU: 1}))
    assert limits_of(stored) == {GPU: 1, GPU_CORES: 100}
    assert stored["spec"]["schedulerName"] == "hami-scheduler"


def test_memory_alone_gets_one_card_and_no_cores():
    assert limits_of(admitted(asking({GPU_MEMORY: 3000}))) == {GPU: 1, GPU_MEMORY: 3000}


@pytest.mark.parametrize(
    ("limits", "added"),
    [
        ({GPU_PERCENT: 100}, {GPU: 1, GPU_CORES: 100}),
        ({GPU: 1, GPU_PERCENT: 100, GPU_MEMORY: 500}, {GPU_CORES: 100}),
        ({GPU: 2, GPU_PERCENT: 99}, {}),
        ({GPU: 1, GPU_CORES: 0}, {}),
        ({GPU: 1, GPU_MEMORY: 0}, {}),
        ({GPU_CORES: 30}, {GPU: 1}),
        ({"hygon.com/dcunum": 1, "hygon.com/dcumem": 2000}, {}),
        ({"amd.com/gpu": 1}, {}),
        ({"birentech.com/gpu": 1}, {}),
        ({"vastaitech.com/va": 1}, {}),
        ({"huawei.com/Ascend910": 8}, {}),
        ({"huawei.com/vnpu-number": 1, "huawei.com/vnpu-cores": 30, "huawei.com/vnpu-memory.1Gi": 4}, {}),
        ({f"{MR}-vgpu": 1, f"{MR}.vCore": 50}, {}),
        ({f"{MR}-vgpu": 2, f"{MR}.vCore": 50}, {f"{MR}.vCore": 200}),
        ({f"{MR}-vgpu": 16}, {f"{MR}.vCore": 1600}),
    ],
)
def test_resources_by_vendor(limits, added):
    stored = admitted(asking(limits))
    assert limits_of(stored) == limits | added
    assert stored["spec"]["schedulerName"] == "hami-scheduler"


def test_init_containers_and_sidecars_get_defaults_too():
    stored = admitted(asking({"cpu": 1}, initContainers=[container("first", 1), sidecar("second", mib=500)]))
    assert [limits_of(stored, index) for index in range(3)] == [
        {GPU: 1, GPU_CORES: 100},
        {GPU: 1, GPU_MEMORY: 500},
        {"cpu": 1},
    ]


def test_the_patch_fits_a_pod_whose_requests_were_not_filled_in():
    manifest = asking({GPU: 1})
    resources = patched(manifest, judge(manifest).patch)["spec"]["containers"][0]["resources"]
    assert resources == {"limits": {GPU: "1", GPU_CORES: "100"}, "requests": {GPU_CORES: "100"}}


def test_the_default_count_is_configured():
    assert limits_of(admitted(asking({GPU_MEMORY: 500}), configured("NVIDIA", default_count=2)))[GPU] == 2


@pytest.mark.parametrize(
    ("chip", "asked", "given"),
    [(B3, 20000, 32768), (P310, 13000, 21527), (P310, 24576, 21527), (P310, 1, 3072), (P310, 6144, 6144)],
)
def test_memory_is_rounded_to_a_template_or_the_whole_chip(chip, asked, given):
    assert limits_of(admitted(asking({chip: 1, f"{chip}-memory": asked}))) == {chip: 1, f"{chip}-memory": given}


def test_rounding_is_written_in_the_configured_unit():
    stored = admitted(asking({B3: 1, f"{B3}-memory": 20}), configured("Ascend910B3", memory_factor=1024))
    assert limits_of(stored)[f"{B3}-memory"] == 32
    stored = admitted(asking({P310: 1, f"{P310}-memory": 13}), configured("Ascend310P", memory_factor=1024))
    assert limits_of(stored)[f"{P310}-memory"] == 13  # 21,527 MiB is no whole number of GiB.


def test_soft_mode_keeps_memory_and_cores_as_asked():
    limits = {B3: 2, f"{B3}-memory": 20000, f"{B3}-core": 30}
    assert limits_of(admitted(asking(limits, annotations={"huawei.com/vnpu-mode": "hami-core"}))) == limits


@pytest.mark.parametrize(("asked", "given"), [(1, 2), (2, 2), (4, 4)])
def test_a_super_pod_chip_comes_in_pairs(asked, given):
    assert limits_of(admitted(asking({C910: asked}))) == {C910: given}


def test_priority_and_core_policy_become_variables():
    stored = admitted(asking({GPU: 1, "nvidia.com/priority": 0}), configured("NVIDIA", core_policy="force"))
    assert env_of(stored) == [("CUDA_TASK_PRIORITY", "0"), ("GPU_CORE_UTILIZATION_POLICY", "force")]
    assert env_of(admitted(asking({GPU: 1}))) == []


def test_iluvatar_containers_learn_their_names():
    stored = admitted(asking({f"{MR}-vgpu": 1}, container("plain")))
    assert (env_of(stored, 0), env_of(stored, 1)) == ([("SOL_CONTINER_NAME", "main")], [])


@pytest.mark.parametrize("source", [{"value": "all"}, {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}])
def test_a_variable_is_replaced_and_never_repeated(source):
    other = container("other", env=[{"name": "NVIDIA_VISIBLE_DEVICES"} | source, {"name": "KEPT", "value": "1"}])
    stored = admitted(asking({GPU: 1}, other), configured("NVIDIA", overwrite_env=True))
    assert env_of(stored, 0) == []
    assert stored["spec"]["containers"][1]["env"] == [
        {"name": "NVIDIA_VISIBLE_DEVICES", "value": "none"},
        {"name": "KEPT", "value": "1"},
    ]


def test_npus_are_hidden_only_from_containers_that_ask_for_none():
    manifest = asking({B3: 1}, container("other-chip", limits={P310: 1}), container("plain"))
    stored = admitted(manifest, configured("Ascend910B3", overwrite_env=True))
    assert [env_of(stored, index) for index in range(3)] == [[], [], [("ASCEND_VISIBLE_DEVICES", "")]]


@pytest.mark.parametrize(("family", "count"), [("NVIDIA", GPU), ("Ascend910B3", B3)])
def test_a_runtime_class_is_set_for_its_vendor_if_the_pod_has_none(family, count):
    catalog = configured(family, runtime_class="special")
    assert admitted(asking({count: 1}), catalog)["spec"]["runtimeClassName"] == "special"
    assert admitted(asking({count: 1}, runtimeClassName="own"), catalog)["spec"]["runtimeClassName"] == "own"
    assert "runtimeClassName" not in admitted(asking({"amd.com/gpu": 1}), catalog)["spec"]


@pytest.mark.parametrize(
    ("written", "options", "stored", "defaulted"),
    [
        ("default-scheduler", Options(), "moorage", True),
        ("", Options(force_overwrite_default_scheduler=False), "moorage", True),
        ("default-scheduler", Options(force_overwrite_default_scheduler=False), "default-scheduler", False),
        ("default-scheduler", Options(scheduler_name=""), "default-scheduler", True),
        ("moorage", Options(), "moorage", True),
        ("hami-scheduler", Options(names=("hami-scheduler",)), "hami-scheduler", True),
        ("volcano", Options(), "volcano", False),
    ],
)
def test_whose_pods_are_taken(written, options, stored, defaulted):
    result = admitted(asking({GPU: 1}, schedulerName=written), options=options)
    assert (result["spec"]["schedulerName"], GPU_CORES in limits_of(result)) == (stored, defaulted)


@pytest.mark.parametrize("limits", [{}, {"cpu": 1}, {GPU: 0, GPU_MEMORY: 0}, {"nvidia.com/priority": 1}])
def test_an_ordinary_pod_is_left_alone(limits):
    manifest = asking(limits, container("root", securityContext={"privileged": True}), nodeName="n1")
    assert admitted(manifest, configured("NVIDIA", overwrite_env=True)) == as_sent(manifest)
