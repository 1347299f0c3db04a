"""HAMi's series, as Prometheus's own parser reads them."""

import asyncio
import json
from types import SimpleNamespace

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from moorage.cli.main import build_app as build_cli
from moorage.dialects.hami.config import read_device_config
from moorage.http.listening import serving
from moorage.http.probes import probes_app
from moorage.kube.resources import NODES, PODS, QUOTAS
from moorage.model.errors import InvalidInput
from moorage.scheduler import process
from tests.dialects.foreign import MIG_PROFILES
from tests.support.gangs import gang, remove, succeed
from tests.support.hami import REGISTER, hami_node
from tests.support.manifests import container, exited, node, pod
from tests.support.world import simulated

MIB = 2**20
ZONE = {"zone": "vGPU"}
MIG = "hami.io/vgpu-mig-allocations"


def parsed(text):
    """{name: [(labels, value)]}. No family may be split, and no series repeated."""
    families = list(text_string_to_metric_families(text))
    assert len({family.name for family in families}) == len(families)
    for family in families:
        assert len({(s.name, *sorted(s.labels.items())) for s in family.samples}) == len(family.samples)
    return {family.name: [(s.labels, s.value) for s in family.samples] for family in families}


def scrape(replica):
    return parsed(b"".join(replica.scheduler.scrape()).decode())


def values(replica, name, *labels):
    return {tuple(found[label] for label in labels): value for found, value in scrape(replica)[name]}


def with_card(manifest, **fields):
    [card] = json.loads(manifest["metadata"]["annotations"][REGISTER])
    manifest["metadata"]["annotations"][REGISTER] = json.dumps([card | fields])
    return manifest


def quota(world, name, **hard):
    limits = {f"limits.nvidia.com/{resource}": str(amount) for resource, amount in hard.items()}
    world.api.put(QUOTAS, {"metadata": {"name": name}, "spec": {"hard": limits}})


async def settled(world, **settings):
    replica = await world.start(hami_metrics=True, **settings)
    await world.pass_time(2)
    return replica


@pytest.mark.parametrize("legacy", [False, True])
@simulated
async def test_every_series_with_its_labels_and_unit(world, legacy):
    quota(world, "q", gpumem=9000)
    world.add(hami_node("n"), pod("p", 1, 4000, cores=30))
    found = scrape(await settled(world, legacy_metrics=legacy))
    [(build, one)] = found.pop("hami_build_info")
    assert (set(build), one) == ({"version", "revision", "build_date", "go_version", "compiler", "platform"}, 1)

    card = {"node": "n", "device_uuid": "n-gpu0", "device_index": "0", "device_type": "NVIDIA Z1"} | ZONE
    share = {"namespace": "default", "node": "n", "pod": "p", "container_index": "0", "device_uuid": "n-gpu0"} | ZONE
    memory, cores = ({"namespace": "default", "quota_name": f"nvidia.com/{r}"} | ZONE for r in ("gpumem", "gpucores"))
    expected = {
        "hami_gpu_memory_limit_bytes": [(card, 16000 * MIB)],
        "hami_gpu_memory_allocated_bytes": [(card | {"device_cores": "100"}, 4000 * MIB)],
        "hami_gpu_core_limit_ratio": [(card, 100)],
        "hami_gpu_core_allocated_ratio": [(card, 30)],
        "hami_gpu_shared_count": [(card, 1)],
        "hami_node_gpu_overview": [(card | {"device_cores": "100", "device_memory_limit": "16000"}, 4000 * MIB)],
        "hami_node_gpu_memory_allocated_ratio": [(card, 0.25)],
        "hami_node_gpu_mig_instance_info": [],
        "hami_vgpu_memory_allocated_bytes": [(share, 4000 * MIB)],
        "hami_vgpu_core_allocated_ratio": [(share, 30)],
        "hami_resource_quota_used": [(memory | {"limit": "9000"}, 4000), (cores | {"limit": "0"}, 30)],
        "hami_resource_quota_limit": [(memory, 9000)],
    }
    bare = {"nodeid": "n", "deviceuuid": "n-gpu0", "deviceidx": "0"} | ZONE
    card = bare | {"devicetype": "NVIDIA Z1"}
    share = {"podnamespace": "default", "nodename": "n", "podname": "p", "containeridx": "0", "deviceuuid": "n-gpu0"}
    old = {
        "GPUDeviceMemoryLimit": [(card, 16000 * MIB)],
        "GPUDeviceMemoryAllocated": [(card | {"devicecores": "100"}, 4000 * MIB)],
        "GPUDeviceCoreLimit": [(card, 100)],
        "GPUDeviceCoreAllocated": [(card, 30)],
        "GPUDeviceSharedNum": [(card, 1)],
        "nodeGPUOverview": [(card | {"devicecores": "100", "devicememorylimit": "16000"}, 4000 * MIB)],
        "nodeGPUMemoryPercentage": [(bare, 0.25)],
        "nodeGPUMigInstance": [],
        "vGPUMemoryAllocated": [(share | ZONE, 4000 * MIB)],
        "vGPUCoreAllocated": [(share | ZONE, 30)],
        "QuotaUsed": [
            ({"quotanamespace": "default", "quotaName": f"nvidia.com/{resource}", "limit": limit} | ZONE, used)
            for resource, limit, used in (("gpumem", "9000", 4000), ("gpucores", "0", 30))
        ],
    }
    foreign = {name: samples for name, samples in found.items() if not name.startswith(("moorage_", "process_"))}
    assert foreign == expected | (old if legacy else {})


@simulated
async def test_containers_have_their_true_index_for_as_long_as_they_hold_a_device(world):
    apps = [container("plain"), container("a", 1, 2000), container("b", 1, 3000)]
    world.add(hami_node("n"), pod("p", containers=apps, initContainers=[container("i", 1, 9000)]))
    world.add(node("own"), pod("q", 1, 16000, nodeSelector={"kubernetes.io/hostname": "own"}))
    replica = await settled(world)

    def held():
        found = values(replica, "hami_vgpu_memory_allocated_bytes", "pod", "container_index")
        return {key: value / MIB for key, value in found.items()}

    assert held() == {("p", "0"): 9000, ("p", "2"): 2000, ("p", "3"): 3000, ("q", "0"): 16000}
    world.edit(PODS, "p", "status", **exited("i"))
    await world.until(lambda: held() == {("p", "2"): 2000, ("p", "3"): 3000, ("q", "0"): 16000})
    remove(world, "p")
    succeed(world, "q")
    await world.until(lambda: not replica.term.tenants.by_uid)
    assert held() == {}


@simulated
async def test_a_mig_instance_is_listed_once_the_plugin_has_created_it(world):
    card = with_card(hami_node("n", mib=40960, slots=7), mode="mig", migProfiles=MIG_PROFILES)
    world.add(card, pod("p", 2, 4000))
    replica = await settled(world, legacy_metrics=True)
    assert values(replica, "hami_vgpu_memory_allocated_bytes", "pod") == {("p",): 2 * 4864 * MIB}
    assert scrape(replica)["hami_node_gpu_mig_instance_info"] == []

    annotations = world.api.get(PODS, "p")["metadata"]["annotations"]
    first, second = json.loads(annotations[MIG])

    async def create(**identity):
        world.edit(PODS, "p", "metadata", annotations=annotations | {MIG: json.dumps([first | identity, second])})
        await world.pass_time(1)
        return scrape(replica)

    found = await create(migUUID="MIG-x", gpuInstanceID=13, computeInstanceID=0)
    labels = {"node": "n", "device_uuid": "n-gpu0", "device_index": "0", "mig_uuid": "MIG-x", "profile": "1g.5gb"}
    labels |= {"gpu_instance_id": "13", "compute_instance_id": "0", "placement_start": "6", "placement_size": "1"}
    assert found["hami_node_gpu_mig_instance_info"] == [(labels | ZONE, 1)]
    old = {"nodeid": "n", "deviceuuid": "n-gpu0", "deviceidx": "0", "migname": "1g.5gb-13"}
    assert found["nodeGPUMigInstance"] == [(old | ZONE, 1)]
    for broken in ({"migUUID": "MIG-x"}, {"migUUID": "MIG-x", "gpuInstanceID": "13", "computeInstanceID": 0}):
        found = await create(**broken)
        assert (found["hami_node_gpu_mig_instance_info"], len(found["hami_vgpu_core_allocated_ratio"])) == ([], 1)


@simulated
async def test_the_quota_with_the_least_left_is_shown_in_its_own_unit(world):
    quota(world, "loose", gpumem=8, gpucores=0)
    quota(world, "tight", gpumem=4)
    world.add(hami_node("n"), pod("p", 1, 3))
    replica = await settled(world, catalog=read_device_config("nvidia: {memoryFactor: 1024}"))
    assert values(replica, "hami_resource_quota_used", "quota_name", "limit") == {
        ("nvidia.com/gpumem", "4"): 3072,
        ("nvidia.com/gpucores", "0"): 0,
    }
    limits = values(replica, "hami_resource_quota_limit", "quota_name")
    assert limits == {("nvidia.com/gpumem",): 4, ("nvidia.com/gpucores",): 0}


@simulated
async def test_compute_units_are_shown_as_percent(world):
    amd = node("n", 0)
    card = {"id": "A", "count": 10, "devmem": 1000, "devcore": 304, "type": "AMD MI", "health": True}
    amd["metadata"]["annotations"] = {"hami.io/node-amd-register": json.dumps([card])}
    amd["status"]["allocatable"]["amd.com/gpu"] = "10"
    world.add(amd, pod("p", containers=[container(limits={"amd.com/gpu": 1, "amd.com/gpucores": 25})]))
    found = scrape(await settled(world))
    names = ("hami_gpu_core_limit_ratio", "hami_gpu_core_allocated_ratio", "hami_vgpu_core_allocated_ratio")
    assert [value for name in names for _, value in found[name]] == [100, 25, 25]


@simulated
async def test_a_waiting_gangs_claim_is_no_allocation(world):
    world.add(node("a"), node("b"), pod("small", 1, 1000))
    replica = await settled(world)
    world.add(*gang("g", 2, 1))
    await world.until(lambda: any(booking.claim for booking in replica.term.engine.ledger.bookings.values()))
    assert sorted(values(replica, "hami_gpu_memory_allocated_bytes", "node").values()) == [0, 1000 * MIB]
    assert sorted(values(replica, "hami_gpu_shared_count", "node").values()) == [0, 1]


@simulated
async def test_label_values_stay_text(world):
    text = 'Z"} 1\nforged{a="\\n %s é\\'
    world.add(with_card(hami_node("n"), type=text, id=text), node("counted", stock=True))
    assert values(await settled(world), "hami_gpu_shared_count", "device_type", "device_uuid") == {(text, text): 0}


@simulated
async def test_a_follower_has_only_build_info_and_nothing_is_kept_when_they_are_off(world):
    world.add(hami_node("n"), pod("p", 1, 1000))
    leader, follower = await world.start(), world.standby("b", hami_metrics=True)
    await world.bound("p")
    assert leader.term.tenants is None
    assert [name for name in scrape(leader) if name.startswith("hami_")] == []
    assert [name for name in scrape(follower) if name.startswith("hami_")] == ["hami_build_info"]


@simulated
async def test_a_scrape_comes_in_small_pieces_between_which_the_cluster_may_change(world):
    world.add(*(hami_node(f"n{n:03}", 8) for n in range(300)))
    replica = await settled(world)
    pieces = []
    for number, piece in enumerate(replica.scheduler.scrape()):
        pieces.append(piece)
        world.api.remove(NODES, f"n{299 - number:03}")
        await world.pass_time(0.1)
    assert pieces.count(b"") >= 10
    assert max(piece.count(b"\n") for piece in pieces) <= 1024
    found = parsed(b"".join(pieces).decode())
    assert 8 * 250 < len(found["hami_gpu_memory_limit_bytes"]) == len(found["hami_node_gpu_overview"]) < 8 * 300


async def test_the_event_loop_runs_between_the_pieces_of_a_response():
    def pieces():
        for piece in (b"a 1\n", b"", b"b 2\n"):
            turn = asyncio.Event()
            asyncio.get_running_loop().call_soon(turn.set)
            yield piece
            assert turn.is_set()

    async with (
        serving(probes_app(SimpleNamespace(scrape=pieces, why_not_ready=None)), ("127.0.0.1", 0)) as (host, port),
        aiohttp.ClientSession() as http,
        http.get(f"http://{host}:{port}/metrics") as reply,
    ):
        assert await reply.text() == "a 1\nb 2\n"


@pytest.fixture
def settings_of(monkeypatch):
    def run(flags):
        started = []
        monkeypatch.setattr("moorage.cli.scheduler.start_logging", lambda *_: None)
        monkeypatch.setattr(process, "run", lambda settings, *_: started.append(settings))
        CliRunner().invoke(build_cli(["scheduler"]), ["scheduler", *flags.split()], catch_exceptions=False)
        return started[0]

    return run


FLAGS = {
    "": (False, False),
    "--hami-metrics": (True, False),
    "--legacy-metrics": (True, True),
    "--scheduler-name moorage --scheduler-name hami-scheduler": (True, False),
    "--extender-listen 127.0.0.1:0": (True, False),
    "--scheduler-name hami-scheduler --no-hami-metrics": (False, False),
}


@pytest.mark.parametrize(("flags", "expected"), FLAGS.items())
def test_they_are_on_wherever_moorage_stands_in_for_hami(settings_of, flags, expected):
    settings = settings_of(flags)
    assert (settings.hami_metrics, settings.legacy_metrics) == expected


def test_the_old_names_cannot_be_had_alone(settings_of):
    with pytest.raises(InvalidInput, match="cannot go with --no-hami-metrics"):
        settings_of("--legacy-metrics --no-hami-metrics")
