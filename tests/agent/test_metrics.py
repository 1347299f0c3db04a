from prometheus_client.parser import text_string_to_metric_families

from moorage.agent.metrics import exposition
from moorage.agent.platform import Host
from moorage.agent.settings import Settings
from moorage.agent.stock import Known, take_stock
from moorage.drivers.protocol import ProcessUse, Reading
from moorage.drivers.simulated import Description, survey_of
from tests.support.manifests import as_pod, grant, pod

UID = "01234567-89ab-cdef-0123-456789abcdef"
STOCK = take_stock(Known(survey_of(Description(machine="l4"), "n")), Settings(), Host())


def samples(*arguments):
    families = text_string_to_metric_families(exposition(STOCK, *arguments).decode())
    return {
        (s.name.removeprefix("moorage_"), s.labels.get("pod") or s.labels.get("index")): s.value
        for f in families
        for s in f.samples
    }


def test_use_is_given_by_device_and_by_pod_and_what_was_not_read_is_absent(tmp_path):
    cgroups = {
        10: f"0::/kubepods/burstable/pod{UID}/c",
        11: f"1:cpu:/kubepods-pod{UID.replace('-', '_')}.slice/c",
        12: "0::/",
    }
    for pid, text in cgroups.items():
        (tmp_path / str(pid)).mkdir()
        (tmp_path / str(pid) / "cgroup").write_text(text)
    processes = tuple(ProcessUse(pid=pid, memory_bytes=100, utilisation=20) for pid in (10, 11, 12, 13))
    reading = Reading(device="GPU-n-0", memory_bytes=400, utilisation=80, celsius=61, watts=70.5, processes=processes)
    tenant = as_pod(pod("p", 1, 2, nodeName="n", annotations=grant(main=[("GPU-n-0", 2, 25)])))
    found = samples([reading, Reading(device="GPU-n-1")], {UID: tenant}, tmp_path)
    assert {name: value for (name, subject), value in found.items() if subject in ("0", "p")} == {
        "device_present": 1,
        "device_memory_bytes": 23034 * 2**20,
        "device_memory_used_bytes": 400,
        "device_utilisation_ratio": 0.8,
        "device_temperature_celsius": 61,
        "device_power_watts": 70.5,
        "pod_memory_granted_bytes": 2 * 2**20,
        "pod_cores_granted_ratio": 0.25,
        "pod_memory_used_bytes": 200,
        "pod_utilisation_ratio": 0.4,
    }
    assert [name for name, subject in found if subject == "1"] == ["device_present", "device_memory_bytes"]


def test_a_driver_that_does_not_answer_is_shown_as_down():
    assert samples(None, {})["driver_up", None] == 0
