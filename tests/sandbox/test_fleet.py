import json

import pytest

from moorage.kube.client import connect
from moorage.kube.errors import ApiError
from moorage.sandbox.fleet import RACK, ZONE, NodeSpec, create_nodes, node_manifest, racked_fleet
from moorage.sandbox.fleet_names import Fleet
from tests.support.engines import engine_with, place
from tests.support.manifests import container, pod


def test_a_node_publishes_its_inventory_and_counts_slots():
    spec = NodeSpec(name="n", cpu_milli=1500, memory_mib=64, device_count=2, model="T4", device_memory_mib=9, slots=3)
    node = node_manifest(spec)
    alike = {"vendor": "nvidia", "model": "T4", "memoryMiB": 9, "slots": 3, "healthy": True}
    assert json.loads(node["metadata"]["annotations"]["moorage.dev/devices"]) == {
        "version": 1,
        "devices": [
            {"id": "GPU-n-0", "index": 0, "numa": 0, **alike},
            {"id": "GPU-n-1", "index": 1, "numa": 1, **alike},
        ],
    }
    assert node["status"]["allocatable"] == {"cpu": "1500m", "memory": "64Mi", "pods": "110", "nvidia.com/gpu": "6"}


def test_a_node_without_gpus_mentions_none():
    node = node_manifest(NodeSpec(name="n", cpu_milli=1000, memory_mib=64))
    assert node["metadata"]["annotations"] == {}
    assert "nvidia.com/gpu" not in node["status"]["allocatable"]


def test_each_rack_is_in_one_zone_and_holds_one_model():
    fleet = racked_fleet(25, nodes_per_rack=4, racks_per_zone=2)
    racks = {
        (node.labels[RACK], node.labels[ZONE], node_manifest(node)["metadata"]["labels"]["nvidia.com/gpu.product"])
        for node in fleet
    }
    assert [len(set(column)) for column in zip(*racks, strict=True)] == [7, 4, 3]
    assert len(racks) == 7


@pytest.mark.parametrize("count", [0, 1, 100])
def test_names_are_distinct_and_sort_in_order(count):
    names = [node.name for node in racked_fleet(count)]
    assert names == sorted(set(names))
    assert len(names) == count


async def test_a_refused_node_is_named(control_plane):
    async with connect(control_plane.kubeconfig) as client:
        with pytest.raises(ApiError, match='"Not_A_Name" is invalid'):
            await create_nodes(client, [NodeSpec(name="Not_A_Name", cpu_milli=1, memory_mib=1)])


@pytest.mark.parametrize(
    ("kind", "limits"),
    [
        (Fleet.NVIDIA, {"nvidia.com/gpu": 8}),
        (Fleet.MIG, {"nvidia.com/gpu": 2, "nvidia.com/gpumem": 4000}),
        (Fleet.ASCEND, {"huawei.com/Ascend910": 16}),
        (Fleet.MIXED, {"huawei.com/Ascend910B3": 2}),
    ],
)
def test_each_fleet_takes_pods_that_ask_for_its_devices(kind, limits):
    engine = engine_with(*({"spec": {}} | node_manifest(node) for node in racked_fleet(4, kind)))
    [grant] = place(engine, pod("p", containers=[container(limits=limits)])).grants
    assert len(grant.shares) == next(iter(limits.values()))
