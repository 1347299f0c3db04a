"""Placement rules and volumes, and the sharing of a cluster."""

from tests.fuzz.scenes.builders import NOW, ZONE, ZONED, named, scene, with_metadata
from tests.support import volumes
from tests.support.manifests import grant, node, pod
from tests.support.queues import LABEL, queue

_APP = {"matchLabels": {"app": "a"}, "matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["b"]}]}
_OWNED = [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "r", "controller": True}]

_TERM = {"topologyKey": ZONE, "labelSelector": _APP, "namespaceSelector": {"matchLabels": {"team": "t"}}}
_LARGE = {"matchExpressions": [{"key": "size", "operator": "Gt", "values": ["2"]}]}
_REQUIRED, _PREFERRED = (f"{word}DuringSchedulingIgnoredDuringExecution" for word in ("required", "preferred"))
_SPREAD = {"topologyKey": ZONE, "maxSkew": 2, "minDomains": 1, "labelSelector": _APP, "matchLabelKeys": ["app"]}

RULES = (
    scene(
        ZONED | {"spec": {"taints": [{"key": "t", "value": "v", "effect": "NoSchedule"}]}},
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
    scene(
        ZONED,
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

_HELD = with_metadata(
    pod("held", 1, 9000, nodeName="n", labels={"app": "a"}, annotations=grant(main=[("n-gpu0", 9000, 0)])),
    ownerReferences=_OWNED,
)
_ROOM = {"node": "n", "resources": {"pods": 1}, "shares": [["n-gpu1", 9000, 0]]}
_MOVE = {"namespace": "default", "name": "held", "uid": "u1", "from": "n", "to": "n", "devices": [1]}
_PLAN = {"newcomer": {"kind": "Pod", "namespace": "default", "name": "p", "uid": "u2"}, "moves": [_MOVE]}
_MOVING = {"phase": "Moving", "since": 1.7e9, "priority": 0, "rooms": [_ROOM]}

SHARING = (
    scene(
        ZONED,
        ("queues.moorage.dev", queue("top", 2, "2500m", weight=2, minimumRunSeconds=5)),
        ("queues.moorage.dev", queue("team", 1, parent="top", default=True) | {"status": {"conditions": []}}),
        named(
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
    scene(
        node("n"),
        _HELD | {"status": {"startTime": NOW}},
        named("poddisruptionbudgets.policy", "b", spec={"selector": _APP}, status={"disruptionsAllowed": 1}),
        pod("p", 1, 9000, priority=9),
    ),
    *(
        scene(ZONED, _HELD, pod("p", 1, 100), named("defrags.moorage.dev", "d", spec=_PLAN, status=status))
        for status in ({"version": 1}, _MOVING | {"berths": [{"room": _ROOM, "owner": "r", "size": "s"}]})
    ),
)
