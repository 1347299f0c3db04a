import pytest

from moorage.dialects.admission.admit import Options
from moorage.dialects.pods import read_request
from moorage.model.errors import InvalidInput
from tests.support.admission import admitted, as_sent, asking, configured, denial, judge, limits_of
from tests.support.manifests import GPU, GPU_CORES, GPU_MEMORY, GPU_PERCENT, as_pod, container, pod

B3, P310, C910 = (f"huawei.com/Ascend{chip}" for chip in ("910B3", "310P", "910C"))
NUMBER, CORES, MEMORY, POLICY = (
    f"huawei.com/vnpu-{name}" for name in ("number", "cores", "memory.1Gi", "soft-scheduler-policy")
)


@pytest.mark.parametrize(
    ("limits", "annotations", "culprit"),
    [
        pytest.param({P310: 1, f"{P310}-memory": 25000}, {}, f"{P310}-memory", id="more than the chip"),
        pytest.param({C910: 3}, {}, C910, id="an odd number in a super pod"),
        ({GPU: 1, GPU_PERCENT: 101}, {}, GPU_PERCENT),
        ({GPU_MEMORY: -1}, {}, GPU_MEMORY),
        ({GPU: "500m"}, {}, GPU),
        ({GPU: "many"}, {}, GPU),
        ({GPU: 0, GPU_MEMORY: 500}, {}, GPU_MEMORY),
        ({GPU: 1}, {"moorage.dev/policy": "tidy"}, "moorage.dev/policy"),
        ({GPU: 1}, {"hami.io/device-scoring-weights": "slot=1"}, "hami.io/device-scoring-weights"),
        ({"hygon.com/dcumem": 500}, {}, "hygon.com/dcunum"),
        ({B3: 1, f"{B3}-core": 10}, {}, f"{B3}-core"),
        ({B3: 2, f"{B3}-memory": 20000}, {}, B3),
        ({C910: 1, f"{C910}-memory": 20000}, {}, f"{C910}-memory"),
        ({NUMBER: 0}, {}, NUMBER),
        ({NUMBER: 1, MEMORY: 0}, {}, MEMORY),
        ({NUMBER: 1, CORES: 101}, {}, CORES),
        ({NUMBER: 2, CORES: 50}, {}, CORES),
        ({NUMBER: 1, CORES: 0}, {}, CORES),
        ({NUMBER: 1}, {POLICY: "generous"}, POLICY),
    ],
)
def test_an_invalid_request_is_denied_in_the_schedulers_words(limits, annotations, culprit):
    manifest = asking(limits, annotations=annotations)
    with pytest.raises(InvalidInput) as refusal:
        read_request(as_pod(manifest))
    assert denial(manifest) == str(refusal.value)
    assert culprit in str(refusal.value)


def test_best_effort_may_reserve_no_cores():
    assert limits_of(admitted(asking({NUMBER: 1, CORES: 0}, annotations={POLICY: "best-effort"})))[CORES] == 0


@pytest.mark.parametrize(("written", "cure"), [("4Gi", "write 4096"), ("1Gi", "write 1024")])
def test_memory_in_bytes_is_denied_with_the_cure(written, cure):
    assert cure in denial(asking({GPU_MEMORY: written}))


def test_a_size_needs_a_count_where_none_is_added():
    assert f"Add {GPU}: 1" in denial(asking({GPU_MEMORY: 500}), configured("NVIDIA", default_count=0))


def test_a_rule_that_only_kube_scheduler_evaluates_is_no_denial():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    assert limits_of(admitted(asking({GPU: 1}, volumes=volumes)))[GPU_CORES] == 100
    assert "write 4096" in denial(asking({GPU_MEMORY: "4Gi"}, volumes=volumes))


def test_a_pod_needs_containers():
    assert denial(pod("p", containers=[])) == "pod has no containers"


def test_any_privileged_container_denies_an_accelerator_pod():
    root = container("root", securityContext={"privileged": True})
    assert denial(asking({GPU: 1}, root)).startswith("container root is privileged")
    assert denial(asking({GPU: 1}, initContainers=[root])).startswith("container root is privileged")
    assert admitted(asking({GPU: 1}, container("user", securityContext={"privileged": False})))


def test_a_preset_node_is_denied_when_the_webhook_picks_the_scheduler():
    assert denial(asking({GPU: 1}, nodeName="n1")).startswith("pod has node assigned")
    assert admitted(asking({GPU: 1}, nodeName="n1"), options=Options(scheduler_name=""))["spec"]["nodeName"] == "n1"


@pytest.mark.parametrize("refusal", ["no cores are left", "exceeding resource quota: no cores are left"])
def test_the_quota_judges_the_pod_with_its_defaults(refusal):
    def over_quota(seen):
        return refusal if GPU_CORES in seen.spec.containers[0].resources.limits else ""

    verdict = judge(as_sent(asking({GPU: 1})), over_quota=over_quota)
    assert (verdict.denial, verdict.patch) == ("exceeding resource quota: no cores are left", [])
    assert not judge(as_sent(asking({GPU_MEMORY: 500})), over_quota=over_quota).denial
