import pytest

from bench.audit import audit_hami
from bench.workload import Job
from moorage.dialects.objects import Metadata, Pod, PodSpec
from moorage.sandbox.fleet import NodeSpec

FLEET = [NodeSpec(name="a", cpu_milli=8000, memory_mib=65536, device_count=2, device_memory_mib=100)]
GOOD = "GPU-a-0,NVIDIA,60,10:GPU-a-1,NVIDIA,60,10:;"


def bound(name, text=GOOD, changes=()):
    written = {
        "vgpu-devices-allocated": text,
        "vgpu-devices-to-allocate": text,
        "vgpu-node": "a",
        "bind-phase": "allocating",
    }
    annotations = {f"hami.io/{key}": value for key, value in (written | dict(changes)).items()}
    return Pod(Metadata(name=name, annotations=annotations), PodSpec(node_name="a"))


def test_cards_are_added_up_from_hamis_list():
    jobs, pods = [Job(name, 2, 60, 10) for name in "pq"], [bound(name) for name in "pq"]
    assert audit_hami(FLEET, jobs[:1], pods[:1]) == []
    assert audit_hami(FLEET, jobs, pods) == [f"GPU-a-{n} gave out 120 of its 100 MiB" for n in (0, 1)]


FAULTS = {
    "no list": (bound("p", ""), "its list of devices is ''"),
    "another vendor word": (bound("p", GOOD.replace("NVIDIA", "nvidia")), "its list of devices is"),
    "a second container": (bound("p", f";{GOOD}"), "its list of devices is"),
    "too few cards": (bound("p", "GPU-a-0,NVIDIA,60,10:;"), "asked for 2 GPUs"),
    "another work list": (bound("p", changes={"vgpu-devices-to-allocate": ";"}), "to-allocate is ';'"),
    "another node": (bound("p", changes={"vgpu-node": "b"}), "vgpu-node is 'b'"),
    "another phase": (bound("p", changes={"bind-phase": "failed"}), "bind-phase is 'failed'"),
}


@pytest.mark.parametrize(("pod", "text"), FAULTS.values(), ids=list(FAULTS))
def test_what_the_plugin_could_not_serve_is_a_fault(pod, text):
    [fault] = audit_hami(FLEET, [Job("p", 2, 60, 10)], [pod])
    assert text in fault
