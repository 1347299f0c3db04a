"""The jobs that a seed draws, and the objects that they need to exist. No I/O."""

import itertools
import random
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from chaos.auditor.books import Limits
from chaos.auditor.objects import BUNDLE, CORES, GANG, GANG_SIZE, GPU, MEMORY, PERCENTAGE, QUEUE, TOPOLOGY
from moorage.dialects.instances import keys
from moorage.kube.resources import GANGS, INSTANCES, NAMESPACES, PODS, QUEUES, QUOTAS, Resource
from moorage.sandbox.fleet import RACK

ACCOUNTS = Resource("", "v1", "serviceaccounts", namespaced=True)
ACCOUNT = "member"
_PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "priorityclasses", namespaced=False)
_PRIORITIES = {"low": 0, "middle": 100, "high": 1000}
_CAPPED, _QUEUE = "capped", "team"
_HOSTNAME = "kubernetes.io/hostname"
_REPAIR_SECONDS = 15
_API = "moorage.dev/v1alpha1"


class Manifest(Struct, frozen=True):
    resource: Resource
    body: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.body["metadata"].get("namespace", "default"))


class Job(Struct, frozen=True):
    name: str
    devices: float  # About how many it would take.
    manifests: list[Manifest]


class _Stream(Struct):
    draw: Callable[[str], Job]
    demand: float  # The part of the fleet's devices that its jobs ask for together.
    turnover: float  # How often one of them ends, against the other streams'.
    jobs: list[Job] = []


class Workload:
    """It asks for more than the fleet has, and for more than the quota and the queue allow."""

    def __init__(self, seed: int, devices: int) -> None:
        self._random = random.Random(f"workload {seed}")
        self._numbers = itertools.count()
        self._devices = devices
        quota = {MEMORY: devices // 20 * 40_000, CORES: devices // 20 * 60}
        self.limits = Limits(quotas={_CAPPED: quota}, queues={_QUEUE: devices // 50})
        self._streams = {
            "single": _Stream(self._single, 0.75, 12),
            "capped": _Stream(lambda name: self._single(name, namespace=_CAPPED), 0.07, 2),
            "queued": _Stream(lambda name: self._single(name, labels={QUEUE: _QUEUE}), 0.09, 2),
            "gang": _Stream(self._gang, 0.15, 1),
            "group": _Stream(self._group, 0.05, 0.4),
            "instance": _Stream(self._instance, 0.06, 0.4),
        }

    def fixtures(self) -> Iterator[Manifest]:
        yield Manifest(NAMESPACES, {"metadata": {"name": _CAPPED}})
        yield Manifest(ACCOUNTS, {"metadata": {"name": ACCOUNT}})
        for name, value in _PRIORITIES.items():
            yield Manifest(_PRIORITY_CLASSES, {"metadata": {"name": name}, "value": value})
        hard = {f"limits.{resource}": str(limit) for resource, limit in self.limits.quotas[_CAPPED].items()}
        yield Manifest(QUOTAS, {"metadata": {"name": _CAPPED, "namespace": _CAPPED}, "spec": {"hard": hard}})
        limit = self.limits.queues[_QUEUE]
        spec = {"namespaces": ["default"], "devices": [{"model": "*", "guarantee": limit // 2, "limit": limit}]}
        yield _custom(QUEUES, "Queue", _QUEUE, spec)

    def top_up(self) -> list[Job]:
        """The new jobs that bring every stream up to its demand."""
        new = []
        for kind, stream in self._streams.items():
            while sum(job.devices for job in stream.jobs) < stream.demand * self._devices:
                stream.jobs.append(job := stream.draw(f"{kind}-{next(self._numbers)}"))
                new.append(job)
        self._random.shuffle(new)
        return new

    def end_one(self) -> Job:
        streams = list(self._streams.values())
        jobs = self._random.choices(streams, [stream.turnover for stream in streams])[0].jobs
        return jobs.pop(self._random.randrange(len(jobs)))

    def disturb_one(self) -> Manifest:
        """A pod that is to be lost, though its job goes on."""
        jobs = self._streams[self._random.choice(("gang", "group", "instance"))].jobs
        return self._random.choice([each for each in self._random.choice(jobs).manifests if each.resource == PODS])

    def singles(self) -> list[Job]:
        """Those that no limit applies to."""
        return self._streams["single"].jobs

    def _single(self, name: str, *, namespace: str = "default", labels: dict[str, str] | None = None) -> Job:
        pick = self._random.choice
        if self._random.random() < 0.45:
            gpus = pick((1, 1, 1, 1, 1, 2, 2, 4, 8))
            devices, limits = float(gpus), {GPU: gpus, "cpu": gpus * pick((2, 4, 8, 20))}
        elif self._random.random() < 0.5:
            percentage, cores = pick(((25, 10), (33, 30), (50, 50), (70, 25), (10, 100)))
            devices, limits = max(percentage, cores) / 100, {GPU: 1, PERCENTAGE: percentage, CORES: cores, "cpu": 2}
        else:
            memory_mib, cores = pick(((4096, 0), (10_000, 20), (20_480, 40), (30_000, 60)))
            devices, limits = (
                max(memory_mib / 60_000, cores / 100),
                {GPU: 1, MEMORY: memory_mib, CORES: cores, "cpu": 4},
            )
        metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
        return Job(name, devices, [_pod(metadata, limits, priority=self._priority())])

    def _gang(self, name: str, *, labels: dict[str, str] | None = None, priority: str = "") -> Job:
        size, gpus = self._random.choice(((2, 1), (3, 1), (4, 1), (2, 2), (4, 2), (6, 1), (2, 4)))
        topology = f"{RACK}=STRICT_PACK,{_HOSTNAME}={self._random.choice(('PACK', 'SPREAD', 'STRICT_SPREAD'))}"
        annotations = {GANG_SIZE: str(size), TOPOLOGY: topology, "moorage.dev/repair-seconds": str(_REPAIR_SECONDS)}
        # A gang moves only if something will replace its pods.
        owner = {"apiVersion": "chaos.moorage.dev/v1", "kind": "Job", "name": name, "controller": True}
        metadata = {
            "labels": {GANG: name, **(labels or {})},
            "annotations": annotations,
            "ownerReferences": [owner | {"uid": str(uuid.UUID(int=self._random.getrandbits(128)))}],
        }
        limits, priority = {GPU: gpus, "cpu": 2 * gpus}, priority or self._priority()
        pods = [_pod(metadata | {"name": f"{name}-{index}"}, limits, priority=priority) for index in range(size)]
        return Job(name, size * gpus, pods)

    def _instance(self, name: str) -> Job:
        gang = self._gang(name, labels={keys.INSTANCE: name}, priority="high")  # So that some always run.
        spec = {
            "model": name,
            "pods": len(gang.manifests),
            "parallel": {"data": int(gang.devices)},
            "restart": {"budget": 1_000_000, "maxBackoffSeconds": 2},
        }
        return Job(name, gang.devices, [_custom(INSTANCES, "Instance", name, spec), *gang.manifests])

    def _group(self, name: str) -> Job:
        size, gpus = self._random.choice(((2, 1), (3, 1), (2, 2), (3, 2)))
        spec = {
            "bundles": [{"resources": {"CPU": 2, "GPU": gpus}}] * size,
            "topology": [{"key": RACK, "strategy": "STRICT_PACK"}],
            "repairSeconds": _REPAIR_SECONDS,
        }
        pods = [
            _pod({"name": f"{name}-{index}", "labels": {GANG: name, BUNDLE: str(index)}}, {GPU: gpus, "cpu": 2})
            for index in range(size - 1)  # The last bundle stays empty, and so tempts other work.
        ]
        return Job(name, size * gpus, [_custom(GANGS, "Gang", name, spec), *pods])

    def _priority(self) -> str:
        return self._random.choices(list(_PRIORITIES), (8, 4, 2))[0]


def probe(name: str, gpus: int = 0) -> Job:
    """A pod that tests for room. With no GPUs it fits on any node."""
    return Job(name, gpus, [_pod({"name": name}, {GPU: gpus, "cpu": 0} if gpus else {"cpu": 0})])


def _pod(metadata: dict[str, Any], limits: dict[str, int], *, priority: str = "low") -> Manifest:
    resources = {"limits": {name: str(limit) for name, limit in limits.items()}}
    spec = {
        "schedulerName": "moorage",
        "priorityClassName": priority,
        "serviceAccountName": ACCOUNT,
        "containers": [{"name": "main", "image": "pause", "resources": resources}],
    }
    return Manifest(PODS, {"metadata": metadata, "spec": spec})


def _custom(resource: Resource, kind: str, name: str, spec: object) -> Manifest:
    return Manifest(resource, {"apiVersion": _API, "kind": kind, "metadata": {"name": name}, "spec": spec})
