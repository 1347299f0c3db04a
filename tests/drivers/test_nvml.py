"""The real nvidia-ml-py against a C library that stands in for NVIDIA's."""

from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from moorage.drivers.protocol import DriverError, DriverMissing, Found, Instance, ProcessUse, Reading, Survey
from moorage.model.partitions import Partition, Span
from tests.drivers.nvml_child import Child
from tests.support.native import build_library

A, B, C, D, SWITCH = range(5)
NOT_SUPPORTED, NO_PERMISSION, NOT_LOADED, LOST, MISMATCH, IN_USE = 3, 4, 9, 15, 18, 19
TWO_SLICES = Partition("2g.10gb", Span(2, 2))


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    source = Path(__file__).parent / "stubs/nvml.c"
    return build_library(source, "libnvidia-ml.so.1", tmp_path_factory.mktemp("nvml")).parent


@pytest.fixture
def child(libraries):
    with closing(Child(libraries)) as child:
        yield child


@pytest.fixture
def driver(child, tmp_path):
    for bus, numa in (("1a", "1\n"), ("2a", "-1\n"), ("3a", "garbled")):
        (folder := tmp_path / f"sys/bus/pci/devices/0000:{bus}:00.0").mkdir(parents=True)
        (folder / "numa_node").write_text(numa)
    (caps := tmp_path / "proc/driver/nvidia-caps").mkdir(parents=True)
    lines = (f"gpu3/gi{gi}/access {gi}00\ngpu3/gi{gi}/ci0/access {gi}01\n" for gi in range(1, 8))
    (caps / "mig-minors").write_text("config 1\nmonitor 2\n" + "".join(lines))
    child.start(tmp_path / "sys", tmp_path / "proc")
    return child


@pytest.fixture
def mig(driver):
    driver.stub_mig(A)
    return driver


def ids(survey):
    return "".join(found.id.removeprefix("GPU-") for found in survey.devices)


def score(survey, a, b):
    a, b = ids(survey).index(a), ids(survey).index(b)
    assert survey.links[a][b] == survey.links[b][a]
    return survey.links[a][b]


def test_gpus_are_listed_by_their_minor_numbers(driver):
    survey = driver.survey()
    assert survey.devices == tuple(
        Found(id=f"GPU-{letter}", index=minor, model="NVIDIA Z1", memory_mib=40960, numa=int(letter == "a"))
        for minor, letter in enumerate("dcba")
    )
    assert (survey.driver_version, survey.problems, survey.clique) == ("570.86.15", (), "")


def test_a_library_that_does_not_load_is_a_missing_driver(tmp_path):
    (tmp_path / "libnvidia-ml.so.1").write_text("This hides any real one, and is no library." * 10)
    with closing(Child(tmp_path)) as child, pytest.raises(DriverMissing, match=r"libnvidia-ml\.so\.1"):
        child.start()


@pytest.mark.parametrize(("code", "missing"), [(NOT_LOADED, True), (MISMATCH, False)])
def test_a_failed_start_names_the_call(child, code, missing):
    child.stub_fail(-1, b"nvmlInit", code)
    with pytest.raises(DriverError, match="nvmlInit failed") as raised:
        child.start()
    assert isinstance(raised.value, DriverMissing) == missing


@pytest.mark.parametrize(
    ("function", "name"),
    [(b"", "number 1"), (b"nvmlDeviceGetMemoryInfo", "GPU-b"), (b"nvmlDeviceGetMigMode", "GPU-b")],
)
def test_a_lost_gpu_hides_no_other(driver, function, name):
    driver.stub_fail(B, function, LOST)
    survey = driver.survey()
    (problem,) = survey.problems
    assert name in problem
    assert "lost" in problem
    assert (ids(survey), score(survey, "c", "d"), len(survey.links)) == ("dca", 30, 3)
    assert {"GPU-a", "GPU-c", "GPU-d"} <= {reading.device for reading in driver.readings()}


def test_a_gpu_without_mig_is_no_problem(driver):
    driver.stub_fail(B, b"nvmlDeviceGetMigMode", NOT_SUPPORTED)
    assert ids(driver.survey()) == "dcba"


def test_direct_links_count_while_they_are_up(driver):
    for gpu, peer, count, up in ((A, B, 4, 1), (B, A, 4, 1), (A, C, 2, 0), (C, A, 2, 0), (A, D, 1, 1), (D, A, 1, 1)):
        driver.stub_links(gpu, peer, count, up)
    survey = driver.survey()
    assert [score(survey, *pair) for pair in ("aa", "ab", "ac", "ad", "cd")] == [0, 450, 10, 110, 30]


def test_behind_a_switch_the_gpu_with_fewer_links_decides(driver):
    for gpu, count in ((A, 18), (B, 18), (C, 12)):
        driver.stub_links(gpu, SWITCH, count, 1)
    survey = driver.survey()
    assert [score(survey, *pair) for pair in ("ab", "ac", "ad")] == [1850, 1210, 10]


@pytest.mark.parametrize(
    ("usual", "last", "clique"),
    [
        ((0xAB, 7, 3, 0), (0xAB, 7, 3, 0), "abababab-abab-abab-abab-abababababab.7"),
        ((0xAB, 7, 3, 0), (0xAB, 8, 3, 0), ""),
        ((0xAB, 7, 3, 0), (0xAB, 7, 2, 0), ""),
        ((0xAB, 7, 3, 0), (0xAB, 7, 3, 999), ""),
        ((0, 7, 3, 0), (0, 7, 3, 0), ""),
    ],
    ids=["joined", "split", "joining", "failed", "no cluster"],
)
def test_there_is_a_clique_when_every_gpu_has_joined_it(driver, usual, last, clique):
    for gpu in (A, B, C, D):
        driver.stub_fabric(gpu, *(last if gpu == D else usual))
    assert driver.survey().clique == clique


def test_mig_profiles_come_smallest_first_with_their_best_places_first(mig):
    survey = mig.survey()
    *plain, found = survey.devices
    assert [other.partitioning for other in plain] == [None] * 3
    assert [(p.name, p.memory_mib, p.cores, [s.start for s in p.spans]) for p in found.partitioning.profiles] == [
        ("1g.5gb", 4864, 14, [6, 5, 4, 3, 2, 1, 0]),
        ("2g.10gb", 9984, 28, [0, 2, 4]),
        ("3g.20gb", 20096, 42, [4, 0]),
        ("7g.40gb", 40320, 100, [0]),
    ]
    assert found.partitioning.required
    assert msgspec.json.decode(msgspec.json.encode(survey), type=Survey) == survey


def test_instances_that_others_made_are_listed_whatever_their_state(mig):
    mig.stub_instance(A, 20, 6, 1)
    mig.stub_instance(A, 9, 0, 0)
    assert [(each.partition, each.handle, len(each.nodes)) for each in mig.survey().instances] == [
        (Partition("3g.20gb", Span(0, 4)), "gi1", 0),
        (Partition("1g.5gb+me", Span(6, 1)), "MIG-1", 2),
    ]


def test_an_instance_is_made_where_it_is_asked_for_and_destroyed(mig):
    made = mig.create("GPU-a", TWO_SLICES)
    nodes = ("nvidia-caps/nvidia-cap300", "nvidia-caps/nvidia-cap301")
    assert made == Instance(device="GPU-a", partition=TWO_SLICES, handle="MIG-1", memory_mib=9984, nodes=nodes)
    other = mig.create("GPU-a", Partition("3g.20gb", Span(4, 4)))
    assert mig.survey().instances == (made, other)
    mig.destroy(made)
    mig.destroy(made)
    assert mig.survey().instances == (other,)


def test_destroying_spares_a_later_instance_in_the_same_place(mig):
    first = mig.create("GPU-a", TWO_SLICES)
    mig.destroy(first)
    second = mig.create("GPU-a", TWO_SLICES)
    mig.destroy(first)
    assert mig.survey().instances == (second,)


@pytest.mark.parametrize("function", [b"nvmlComputeInstanceDestroy", b"nvmlGpuInstanceDestroy"])
def test_a_destruction_that_failed_can_be_tried_again(mig, function):
    made = mig.create("GPU-a", TWO_SLICES)
    mig.stub_fail(A, function, IN_USE)
    with pytest.raises(DriverError, match=function.decode()):
        mig.destroy(made)
    mig.stub_fail(A, function, 0)
    mig.destroy(made)
    assert mig.survey().instances == ()


@pytest.mark.parametrize(
    ("device", "partition", "message"),
    [
        ("GPU-a", Partition("3g.20gb", Span(0, 4)), "WithPlacement failed: Insufficient Resources"),
        ("GPU-a", Partition("2g.10gb", Span(5, 2)), "lies on slices 5 to 6"),
        ("GPU-a", Partition("2g.10gb"), "no given slices"),
        ("GPU-a", Partition("9g.1gb", Span(0, 1)), "no MIG profile '9g.1gb'"),
        ("GPU-b", TWO_SLICES, "not in MIG mode"),
        ("GPU-z", TWO_SLICES, "not on this node"),
    ],
)
def test_an_instance_that_cannot_be_made_says_why(mig, device, partition, message):
    made = mig.create("GPU-a", TWO_SLICES)
    with pytest.raises(DriverError, match=message):
        mig.create(device, partition)
    assert mig.survey().instances == (made,)


def test_a_failure_half_way_leaves_nothing(mig):
    mig.stub_fail(A, b"nvmlGpuInstanceCreateComputeInstance", NO_PERMISSION)
    with pytest.raises(DriverError, match="CreateComputeInstance failed: Insufficient Permissions"):
        mig.create("GPU-a", TWO_SLICES)
    assert mig.survey().instances == ()


def test_an_instance_without_device_nodes_is_taken_back(driver):
    driver.stub_mig(B)
    with pytest.raises(DriverError, match="no device nodes"):
        driver.create("GPU-b", TWO_SLICES)
    assert driver.survey().instances == ()


def test_readings_have_each_process_once_with_its_latest_sample(driver):
    busy, idle, *_ = driver.readings()
    processes = (ProcessUse(pid=41, memory_bytes=3 << 30, utilisation=65), ProcessUse(pid=42, utilisation=0))
    usual = {"memory_bytes": 5 << 30, "celsius": 61, "watts": 250.5}
    assert busy == Reading(device="GPU-a", utilisation=70, processes=processes, **usual)
    assert idle == Reading(device="GPU-b", utilisation=0, **usual)
    assert [process.utilisation for process in driver.readings()[0].processes] == [0, 0]


def test_what_cannot_be_read_is_not_zero(mig):
    mig.stub_fail(A, b"nvmlDeviceGetPowerUsage", NOT_SUPPORTED)
    mig.stub_fail(A, b"nvmlDeviceGetProcessUtilization", NOT_SUPPORTED)
    reading = mig.readings()[0]
    assert (reading.utilisation, reading.watts, reading.celsius) == (None, None, 61)
    assert [process.utilisation for process in reading.processes] == [None, None]
