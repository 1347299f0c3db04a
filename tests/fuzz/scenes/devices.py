"""Devices, in Moorage's own formats and in those of other plugins."""

import json

from tests.fuzz.scenes.builders import NOW, ZONED, scene, with_metadata
from tests.support.hami import ALLOCATED, REGISTER, hami_node
from tests.support.manifests import INVENTORY, container, exited, grant, node, pod, sidecar


def _registered(resource, count, **annotations):
    manifest = with_metadata(node("n", 0), annotations=annotations)
    return manifest | {"status": {"allocatable": {"cpu": "8", "pods": "99", resource: str(count)}}}


def _asking(name, limits, **fields):
    return pod(name, containers=[container(limits=limits)], **fields)


def _inventory(*devices, **more):
    common = {"vendor": "nvidia", "model": "Z1", "memoryMiB": 16000, "slots": 10, "healthy": True, "cores": 100}
    listed = [{"id": f"g{index}", "index": index, "numa": 0} | common | own for index, own in enumerate(devices)]
    return {INVENTORY: json.dumps({"version": 1, "devices": listed} | more)}


_CUTS = {"profiles": [{"name": "1g", "memoryMiB": 5000, "cores": 14, "units": [1], "spans": [[0, 1], [1, 1]]}]}
_CUT = {"id": "g0", "memoryMiB": 5000, "cores": 14, "profile": "1g", "span": [0, 1], "number": 0, "sole": False}
_SIZES = {"requests": {"cpu": "500m", "memory": "1Gi"}}

NATIVE = (
    scene(
        ZONED,
        pod("held", 1, 4000, nodeName="n", annotations=grant(main=[("n-gpu0", 4000, 10)]), priority=0),
        pod(
            "p",
            containers=[container("main", 1, 2000, cores=20, cpu="250m", ports=[{"hostPort": 80}])],
            initContainers=[container("first", 1, percent=10), sidecar("side", 1, 100)],
            annotations={"moorage.dev/policy": "spread", "moorage.dev/device-models": "Z1"},
            overhead={"memory": "1Mi"},
            resources=_SIZES,
        ),
    ),
    scene(
        _registered(
            "nvidia.com/gpu", 20, **_inventory({"ring": 0}, {"ring": 0}, links=[[0, 9], [9, 0]], counts={"nvidia": [2]})
        ),
        pod("p", 2),
    ),
    scene(
        _registered(
            "nvidia.com/gpu",
            10,
            **_inventory(
                {"partitioning": "mig", "numbered": True, "module": 0},
                partitionings={"mig": _CUTS | {"units": [7], "required": True, "fallsBack": True, "repeats": True}},
            ),
        ),
        pod(
            "held",
            1,
            99,
            nodeName="n",
            annotations={"moorage.dev/grant": json.dumps({"version": 1, "containers": {"main": [_CUT]}})},
        ),
        pod("p", 1, 4000),
    ),
    scene(
        node("n", 2, stock=True, labels={"nvidia.com/gpu.count": "2", "nvidia.com/gpu.replicas": "1"}),
        pod(
            "held",
            1,
            nodeName="n",
            initContainers=[container("first", 1)],
            status=exited("first")
            | {
                "startTime": NOW,
                "containerStatuses": [{"name": "main", "resources": _SIZES, "allocatedResources": {"cpu": "1"}}],
                "conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": NOW}],
            },
        ),
        pod("p", 1),
    ),
)

_MIG = {"name": "1g.5gb", "memoryMB": 5000, "core": 14, "sliceCount": 1}
_MIG_CARD = {"id": "g", "count": 7, "devmem": 40000, "mode": "mig", "health": True, "numa": 0}
_MIG_HELD = {"containerIndex": 0, "deviceIndex": 0, "gpuUUID": "g", "profile": "1g.5gb"}
_NPU = {"count": 4, "devmem": 65536, "devcore": 20, "health": True, "custominfo": {"NetworkID": 0}}
_NPUS = {"huawei.com/Ascend910B3": 1, "huawei.com/Ascend910B3-memory": 16384}
_VNPU = {"huawei.com/vnpu-number": 1, "huawei.com/vnpu-memory.1Gi": 4, "huawei.com/vnpu-cores": 25}
_DIES = "0,d0,4,32768,NPU-ASCEND-910B4,true,0,soft,20:1,d1,4,32768,NPU-ASCEND-910B4,true,0,hard,20:"
_HAMI_WISHES = {
    "nvidia.com/use-gputype": "Z1,Z2",
    "nvidia.com/nouse-gpuuuid": "x",
    "nvidia.com/numa-bind": "true",
    "nvidia.com/vgpu-mode": "hami-core",
    "hami.io/gpu-scheduler-policy": "topology-aware,binpack",
    "hami.io/node-scheduler-policy": "spread",
    "hami.io/device-scoring-weights": "slot=1,core=1,memory=3",
}

FOREIGN = (
    scene(
        hami_node("n", 2),
        pod("held", 1, 99, nodeName="n", annotations={ALLOCATED: "n-gpu0,NVIDIA,99,10:;", "hami.io/vgpu-node": "n"}),
        pod("p", 2, 2000, cores=10, annotations=_HAMI_WISHES),
    ),
    scene(
        _registered(
            "nvidia.com/gpu",
            20,
            **{
                REGISTER: "a,10,16000,100,Z1,0,true,0,hami-core:b,10,16000,100,Z1,0,true,1,hami-core:",
                "hami.io/node-nvidia-score": json.dumps([{"uuid": "a", "score": {"b": 5}}]),
                "hami.io/device-cordon": "b",
            },
        ),
        pod("p", 1, 2000, cores=10),
    ),
    scene(
        _registered(
            "nvidia.com/gpu",
            7,
            **{
                REGISTER: json.dumps(
                    [_MIG_CARD | {"migProfiles": [_MIG | {"placements": [{"start": at, "size": 1} for at in (0, 1)]}]}]
                )
            },
        ),
        pod(
            "held",
            1,
            5000,
            nodeName="n",
            annotations={
                ALLOCATED: "g,NVIDIA,5000,14:;",
                "hami.io/vgpu-mig-allocations": json.dumps([_MIG_HELD | {"placement": {"start": 0, "size": 1}}]),
            },
        ),
        pod("p", 1, 2000),
    ),
    scene(
        _registered(
            "huawei.com/Ascend910B3",
            8,
            **{"hami.io/node-register-Ascend910B3": json.dumps([{"id": f"c{n}", "index": n} | _NPU for n in (0, 1)])},
        ),
        _asking(
            "held",
            _NPUS,
            nodeName="n",
            annotations={
                "hami.io/Ascend910B3-devices-allocated": "c0,Ascend910B3,16384,0:;",
                "huawei.com/Ascend910B3": json.dumps([{"UUID": "c0", "temp": "vir05_1c_16g", "memory": 16384}]),
            },
        ),
        _asking("p", _NPUS),
    ),
    scene(
        _registered(
            "huawei.com/vnpu-number",
            8,
            **{"huawei.com/node-vnpu-register": _DIES},
        ),
        _asking("held", _VNPU, nodeName="n", annotations={"huawei.com/vnpu-ids-new": "0,d0,NPU,4096,25,0,:"}),
        _asking("soft", _VNPU, annotations={"huawei.com/vnpu-pod-device-scheduler-policy": "spread"}),
        _asking(
            "hard", _VNPU, annotations={"huawei.com/vnpu-mode": "hard", "huawei.com/vnpu-hard-aicpu-level": "high"}
        ),
    ),
    scene(_registered("huawei.com/Ascend910", 8), _asking("p", {"huawei.com/Ascend910": 2})),
)
