"""Small clusters that between them use every annotation, label and resource that the scheduler reads."""

import json

from moorage.dialects import gang_objects
from moorage.dialects.pods import read_request
from moorage.model.gangs import GangSpec, GangStatus, InstanceNeed, Legacy, SavedSeat, State
from tests.support import volumes
from tests.support.hami import ALLOCATED, REGISTER, hami_node
from tests.support.instances import instance
from tests.support.manifests import INVENTORY, as_pod, container, exited, grant, node, pod, sidecar
from tests.support.queues import LABEL, queue

NOW = "2023-11-14T22:13:20Z"
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
GANG = "moorage.dev/gang"
_APP = {"matchLabels": {"app": "a"}, "matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["b"]}]}
_OWNED = [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "r", "controller": True}]


def _scene(*objects):
    """By resource and uid. Pods and nodes need not name their resource."""
    pairs = (o if isinstance(o, tuple) else ("pods" if "containers" in o["spec"] else "nodes", o) for o in objects)
    return {f"{resource} u{number}": manifest for number, (resource, manifest) in enumerate(pairs)}


def _object(resource, name, **fields):
    return resource, {"metadata": {"name": name, "namespace": "default"}} | fields


def _with(manifest, **metadata):
    return manifest | {"metadata": manifest["metadata"] | metadata}


def _registered(resource, count, **annotations):
    manifest = _with(node("n", 0), annotations=annotations)
    return manifest | {"status": {"allocatable": {"cpu": "8", "pods": "99", resource: str(count)}}}


def _asking(name, limits, **fields):
    return pod(name, containers=[container(limits=limits)], **fields)


def _inventory(*devices, **more):
    common = {"vendor": "nvidia", "model": "Z1", "memoryMiB": 16000, "slots": 10, "healthy": True, "cores": 100}
    listed = [{"id": f"g{index}", "index": index, "numa": 0} | common | own for index, own in enumerate(devices)]
    return {INVENTORY: json.dumps({"version": 1, "devices": listed} | more)}


def _member(name, labels, annotations=None):
    return pod(name, 1, labels=labels, annotations=annotations)


_ZONED = node("n", 2, labels={ZONE: "z", "size": "4"})
_CUTS = {"profiles": [{"name": "1g", "memoryMiB": 5000, "cores": 14, "units": [1], "spans": [[0, 1], [1, 1]]}]}
_CUT = {"id": "g0", "memoryMiB": 5000, "cores": 14, "profile": "1g", "span": [0, 1], "number": 0, "sole": False}
_SIZES = {"requests": {"cpu": "500m", "memory": "1Gi"}}

NATIVE = (
    _scene(
        _ZONED,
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
    _scene(
        _registered(
            "nvidia.com/gpu", 20, **_inventory({"ring": 0}, {"ring": 0}, links=[[0, 9], [9, 0]], counts={"nvidia": [2]})
        ),
        pod("p", 2),
    ),
    _scene(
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
    _scene(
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
    _scene(
        hami_node("n", 2),
        pod("held", 1, 99, nodeName="n", annotations={ALLOCATED: "n-gpu0,NVIDIA,99,10:;", "hami.io/vgpu-node": "n"}),
        pod("p", 2, 2000, cores=10, annotations=_HAMI_WISHES),
    ),
    _scene(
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
    _scene(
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
    _scene(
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
    _scene(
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
    _scene(_registered("huawei.com/Ascend910", 8), _asking("p", {"huawei.com/Ascend910": 2})),
)

_TERM = {"topologyKey": ZONE, "labelSelector": _APP, "namespaceSelector": {"matchLabels": {"team": "t"}}}
_LARGE = {"matchExpressions": [{"key": "size", "operator": "Gt", "values": ["2"]}]}
_REQUIRED, _PREFERRED = (f"{word}DuringSchedulingIgnoredDuringExecution" for word in ("required", "preferred"))
_SPREAD = {"topologyKey": ZONE, "maxSkew": 2, "minDomains": 1, "labelSelector": _APP, "matchLabelKeys": ["app"]}

RULES = (
    _scene(
        _ZONED | {"spec": {"taints": [{"key": "t", "value": "v", "effect": "NoSchedule"}]}},
        ("namespaces", {"metadata": {"name": "default", "labels": {"team": "t"}}}),
        pod(
            "p",
            1,
            labels={"app": "a"},
            nodeSelector={ZONE: "z"},
            tolerations=[{"key": "t", "operator": "Equal", "value": "v"}],
            affinity={
                "nodeAffinity": {
                    _REQUIRED: {"nodeSelectorTerms": [_LARGE]},
                    _PREFERRED: [{"weight": 5, "preference": _LARGE}],
                },
                "podAffinity": {_PREFERRED: [{"weight": 5, "podAffinityTerm": _TERM}]},
                "podAntiAffinity": {_REQUIRED: [_TERM | {"topologyKey": "rack"}]},
            },
            topologySpreadConstraints=[_SPREAD | {"whenUnsatisfiable": w} for w in ("DoNotSchedule", "ScheduleAnyway")],
        ),
        pod("near", nodeName="n", labels={"app": "a"}),
    ),
    _scene(
        _ZONED,
        *(
            (str(volumes.resource_of(each)), each)
            for each in (
                volumes.storage_class(allowedTopologies=[{"matchLabelExpressions": [{"key": ZONE, "values": ["z"]}]}]),
                volumes.claim("new"),
                *volumes.bound("old", on="n", metadata={"labels": {ZONE: "z__y"}}),
                volumes.attach_limit("n", 4),
                volumes.stored("CSIDriver", volumes.DRIVER, spec={"storageCapacity": True}),
                volumes.stored("CSIStorageCapacity", "c", storageClassName="fast", nodeTopology={}, capacity="1Ti"),
                volumes.stored(
                    "VolumeAttachment", "a", spec={"nodeName": "n", "source": {"persistentVolumeName": "x"}}
                ),
            )
        ),
        pod("p", 1, volumes=[*volumes.mounts("new", "old"), {"name": "r", "rbd": {"monitors": ["m"], "image": "i"}}]),
    ),
)

_HELD = _with(
    pod("held", 1, 9000, nodeName="n", labels={"app": "a"}, annotations=grant(main=[("n-gpu0", 9000, 0)])),
    ownerReferences=_OWNED,
)
_ROOM = {"node": "n", "resources": {"pods": 1}, "shares": [["n-gpu1", 9000, 0]]}
_MOVE = {"namespace": "default", "name": "held", "uid": "u1", "from": "n", "to": "n", "devices": [1]}
_PLAN = {"newcomer": {"kind": "Pod", "namespace": "default", "name": "p", "uid": "u2"}, "moves": [_MOVE]}
_MOVING = {"phase": "Moving", "since": 1.7e9, "priority": 0, "rooms": [_ROOM]}

SHARING = (
    _scene(
        _ZONED,
        ("queues.moorage.dev", queue("top", 2, "2500m", weight=2, minimumRunSeconds=5)),
        ("queues.moorage.dev", queue("team", 1, parent="top", default=True) | {"status": {"conditions": []}}),
        _object(
            "resourcequotas",
            "q",
            spec={
                "hard": {"limits.nvidia.com/gpumem": "30k", "limits.nvidia.com/gpucores": "200"},
                "scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "DoesNotExist"}]},
            },
        ),
        _HELD,
        pod("p", 1, 2000, labels={LABEL: "team"}, activeDeadlineSeconds=5),
    ),
    _scene(
        node("n"),
        _HELD | {"status": {"startTime": NOW}},
        _object("poddisruptionbudgets.policy", "b", spec={"selector": _APP}, status={"disruptionsAllowed": 1}),
        pod("p", 1, 9000, priority=9),
    ),
    *(
        _scene(_ZONED, _HELD, pod("p", 1, 100), _object("defrags.moorage.dev", "d", spec=_PLAN, status=status))
        for status in ({"version": 1}, _MOVING | {"berths": [{"room": _ROOM, "owner": "r", "size": "s"}]})
    ),
)

_KUEUE, _LWS, _JOBSET = "kueue.x-k8s.io/", "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/"
_INDEX = "batch.kubernetes.io/job-completion-index"
_TIER = {"mode": "hard", "highestTierName": ZONE}
_OWN = {f"{GANG}-size": "2", "moorage.dev/topology": f"{ZONE}=STRICT_PACK/2", "moorage.dev/repair-seconds": "30"}
_SLICES = json.dumps([{"topology": HOST, "size": 2}])


def _pair(labels, annotations=None, index="moorage.dev/rank"):
    return [_member(f"m{n}", labels | {index: str(n)}, annotations) for n in (0, 1)]


GANGS = (
    _scene(_ZONED, *_pair({GANG: "g"}, _OWN)),
    _scene(
        _ZONED,
        *_pair(
            {f"{_KUEUE}pod-group-name": "g"},
            {
                f"{_KUEUE}pod-group-total-count": "2",
                f"{_KUEUE}podset-required-topology": ZONE,
                f"{_KUEUE}podset-slice-required-topology-constraints": _SLICES,
            },
            f"{_KUEUE}pod-group-pod-index",
        ),
    ),
    _scene(
        _ZONED,
        _object(
            "podgroups.scheduling.volcano.sh",
            "g",
            spec={
                "minMember": 2,
                "minTaskMember": {"w": 2},
                "subGroupPolicy": [{"subGroupSize": 2, "minSubGroups": 1, "networkTopology": _TIER}],
            },
        ),
        *_pair({"volcano.sh/task-spec": "w"}, {"scheduling.k8s.io/group-name": "g"}, "volcano.sh/task-index"),
    ),
    _scene(
        _ZONED,
        _object("podgroups.scheduling.x-k8s.io", "g", spec={"minMember": 2}),
        *_pair({"scheduling.x-k8s.io/pod-group": "g"}),
    ),
    _scene(
        _ZONED,
        _object(
            "jobs.batch",
            "j",
            spec={"completionMode": "Indexed", "parallelism": 2, "completions": 5},
            status={"succeeded": 1, "failedIndexes": "3-4"},
        ),
        *_pair({"batch.kubernetes.io/job-name": "j"}, index=_INDEX),
    ),
    _scene(
        _ZONED,
        _object(
            "jobsets.jobset.x-k8s.io",
            "s",
            spec={"replicatedJobs": [{"name": "w", "replicas": 1, "template": {"spec": {"parallelism": 2}}}]},
        ),
        *_pair(
            {f"{_JOBSET}jobset-name": "s", f"{_JOBSET}replicatedjob-name": "w", f"{_JOBSET}job-index": "0"},
            {f"alpha.{_JOBSET}exclusive-topology": ZONE},
            _INDEX,
        ),
    ),
    _scene(
        _ZONED,
        _object(
            "leaderworkersets.leaderworkerset.x-k8s.io",
            "l",
            spec={"leaderWorkerTemplate": {"workerTemplate": {"spec": {"containers": [container("main", 1)]}}}},
        ),
        _pair(
            {f"{_LWS}name": "l", f"{_LWS}group-index": "0"},
            {f"{_LWS}size": "2", f"{_LWS}subgroup-size": "2", f"{_LWS}subgroup-exclusive-topology": ZONE},
            f"{_LWS}worker-index",
        )[0],
    ),
    _scene(_ZONED, ("instances.moorage.dev", instance()), *_pair({"moorage.dev/instance": "job"})),
)


def _status(*seats, legacy=None):
    status = GangStatus(state=State.CREATED, size=2, placed=2, seats=seats, legacy=legacy, unsettled_since=1.7e9)
    return gang_objects.status_body("g", "", "", status)["status"] | {"attempts": 1, "domains": {ZONE: "z"}}


_GROUP = {
    "bundles": [{"resources": {"CPU": 1, "GPU": 0.5, "memory": "1Gi"}, "labelSelector": {ZONE: "in(z,y)"}}] * 2,
    "topology": [{"key": ZONE, "strategy": "STRICT_PACK", "sliceSize": 2}],
    "tolerations": [{"key": "t", "operator": "Exists"}],
    "repairSeconds": 30,
    "lease": "l",
}
_SEATS = (SavedSeat(0, "n", "m0", (0,)), SavedSeat(1, "n", "m1", (1,)))
_LEGACY = Legacy({"job": InstanceNeed("job", 2)}, GangSpec(minimum=2), (read_request(as_pod(pod("m", 1, 99))),) * 2)

GANG_OBJECTS = (
    *(
        _scene(
            _ZONED,
            _object("gangs.moorage.dev", "g", spec=_GROUP, status=status),
            pod("m0", 1, 100, labels={GANG: "g", "moorage.dev/bundle": "0"}),
        )
        for status in ({}, _status(*_SEATS))
    ),
    *(
        _scene(
            _ZONED,
            ("instances.moorage.dev", instance()),
            _object("gangs.moorage.dev", "g", spec={"declaredBy": "label"}, status=_status(*_SEATS, legacy=_LEGACY)),
            *members,
        )
        for members in ((), _pair({GANG: "g", "moorage.dev/instance": "job"}, {f"{GANG}-size": "2"}))
    ),
)
