"""Every way to declare a gang, and the objects in which gangs are stored."""

import json

from moorage.dialects import gang_objects
from moorage.dialects.pods import read_request
from moorage.model.gangs import GangSpec, GangStatus, InstanceNeed, Legacy, SavedSeat, State
from tests.fuzz.scenes.builders import HOST, ZONE, ZONED, named, scene
from tests.support.instances import instance
from tests.support.manifests import as_pod, container, pod

GANG = "moorage.dev/gang"
_KUEUE, _LWS, _JOBSET = "kueue.x-k8s.io/", "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/"
_INDEX = "batch.kubernetes.io/job-completion-index"
_TIER = {"mode": "hard", "highestTierName": ZONE}
_OWN = {f"{GANG}-size": "2", "moorage.dev/topology": f"{ZONE}=STRICT_PACK/2", "moorage.dev/repair-seconds": "30"}
_SLICES = json.dumps([{"topology": HOST, "size": 2}])


def _member(name, labels, annotations=None):
    return pod(name, 1, labels=labels, annotations=annotations)


def _pair(labels, annotations=None, index="moorage.dev/rank"):
    return [_member(f"m{n}", labels | {index: str(n)}, annotations) for n in (0, 1)]


GANGS = (
    scene(ZONED, *_pair({GANG: "g"}, _OWN)),
    scene(
        ZONED,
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
    scene(
        ZONED,
        named(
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
    scene(
        ZONED,
        named("podgroups.scheduling.x-k8s.io", "g", spec={"minMember": 2}),
        *_pair({"scheduling.x-k8s.io/pod-group": "g"}),
    ),
    scene(
        ZONED,
        named(
            "jobs.batch",
            "j",
            spec={"completionMode": "Indexed", "parallelism": 2, "completions": 5},
            status={"succeeded": 1, "failedIndexes": "3-4"},
        ),
        *_pair({"batch.kubernetes.io/job-name": "j"}, index=_INDEX),
    ),
    scene(
        ZONED,
        named(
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
    scene(
        ZONED,
        named(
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
    scene(ZONED, ("instances.moorage.dev", instance()), *_pair({"moorage.dev/instance": "job"})),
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
        scene(
            ZONED,
            named("gangs.moorage.dev", "g", spec=_GROUP, status=status),
            pod("m0", 1, 100, labels={GANG: "g", "moorage.dev/bundle": "0"}),
        )
        for status in ({}, _status(*_SEATS))
    ),
    *(
        scene(
            ZONED,
            ("instances.moorage.dev", instance()),
            named("gangs.moorage.dev", "g", spec={"declaredBy": "label"}, status=_status(*_SEATS, legacy=_LEGACY)),
            *members,
        )
        for members in ((), _pair({GANG: "g", "moorage.dev/instance": "job"}, {f"{GANG}-size": "2"}))
    ),
)
