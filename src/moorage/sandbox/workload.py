"""The demo's mixed workload, sized so that `racked_fleet(DEMO_NODES)` holds it in any arrangement."""

import random
from enum import StrEnum
from typing import Any

from msgspec import Struct

from moorage.kube.client import Client
from moorage.kube.resources import PODS, Resource
from moorage.sandbox.fleet import RACK
from moorage.sandbox.lifecycle import RUN_SECONDS

DEMO_NODES = 6
ITEM = "app"  # The label that says which item a pod belongs to.
_DEPLOYMENTS = Resource("apps", "v1", "deployments", namespaced=True)
_JOBS = Resource("batch", "v1", "jobs", namespaced=True)
_A_DAY = "86400"


class Fate(StrEnum):
    """What should become of an item's pods, as the phase that they end in."""

    RUNS = "Running"
    FINISHES = "Succeeded"
    WAITS = "Pending"


class Item(Struct, frozen=True, kw_only=True):
    """A pod, a Deployment if it has several replicas, or a Job if they finish.

    A gang is an Indexed Job. One that waits is plain pods instead, so that its Gang has the item's name.
    """

    name: str
    cpus: int
    gpus: int = 0
    gpu_memory_mib: int = 0  # 0 takes all of each GPU's.
    gpu_cores: int = 0
    replicas: int = 1
    fate: Fate = Fate.RUNS
    gang: bool = False  # All of its pods or none, in one rack.


# They go first, on the empty fleet, so that the seed changes neither where one lands nor why the other waits.
GANG_WORKLOAD = (
    Item(name="pretrain", cpus=4, gpus=1, replicas=4, gang=True),
    Item(name="too-wide", cpus=32, gpus=8, replicas=3, gang=True, fate=Fate.WAITS),
)


def mixed_workload(seed: int) -> list[Item]:
    """Items in the order to submit them: the widest first, since the fleet must hold them all beside the gang."""
    draw = random.Random(seed)

    def share(name: str, *, replicas: int = 1, fate: Fate = Fate.RUNS) -> Item:
        memory_mib, cores = draw.choice((2048, 4096, 6144, 8192, 11264)), draw.choice((10, 15, 20, 25))
        return Item(name=name, cpus=1, gpus=1, gpu_memory_mib=memory_mib, gpu_cores=cores, replicas=replicas, fate=fate)

    return [
        *(Item(name=f"train-{n}", cpus=4 * gpus, gpus=gpus) for n, gpus in enumerate((4, 2), 1)),
        *(Item(name=f"render-{n}", cpus=draw.choice((2, 4)), gpus=1) for n in range(1, 3)),
        *(share(f"notebook-{n}") for n in range(1, 31)),
        *(Item(name=f"etl-{n}", cpus=draw.choice((2, 4, 8))) for n in range(1, 5)),
        share("inference", replicas=4),
        share("evaluate", replicas=3, fate=Fate.FINISHES),
        Item(name="too-big", cpus=1, gpus=1, gpu_memory_mib=96 * 1024, fate=Fate.WAITS),
    ]


async def submit(client: Client, item: Item) -> None:
    pod = _pod_template(item)
    named = {"metadata": {"name": item.name}}
    if item.gang:
        await _submit_gang(client, item, pod)
    elif item.fate is Fate.FINISHES:
        pod["metadata"]["annotations"] = {RUN_SECONDS: "2"}
        pod["spec"]["restartPolicy"] = "Never"
        job = {"completions": item.replicas, "parallelism": item.replicas, "template": pod}
        await client.create(_JOBS, named | {"spec": job})
    elif item.replicas > 1:
        deployment = {"replicas": item.replicas, "selector": {"matchLabels": {ITEM: item.name}}, "template": pod}
        await client.create(_DEPLOYMENTS, named | {"spec": deployment})
    else:
        pod["metadata"]["name"] = item.name
        await client.create(PODS, pod)


async def _submit_gang(client: Client, item: Item, pod: dict[str, Any]) -> None:
    metadata = pod["metadata"]
    metadata["annotations"] = {"moorage.dev/topology": f"{RACK}=STRICT_PACK"}
    if item.fate is Fate.WAITS:
        metadata["labels"]["moorage.dev/gang"] = item.name
        metadata["annotations"]["moorage.dev/gang-size"] = str(item.replicas)
        for rank in range(item.replicas):
            await client.create(PODS, pod | {"metadata": metadata | {"name": f"{item.name}-{rank}"}})
    else:
        metadata["annotations"][RUN_SECONDS] = _A_DAY
        pod["spec"]["restartPolicy"] = "Never"
        job = {"completionMode": "Indexed", "completions": item.replicas, "parallelism": item.replicas, "template": pod}
        await client.create(_JOBS, {"metadata": {"name": item.name}, "spec": job})


def _pod_template(item: Item) -> dict[str, Any]:
    amounts = {
        "cpu": item.cpus,
        "nvidia.com/gpu": item.gpus,
        "nvidia.com/gpumem": item.gpu_memory_mib,
        "nvidia.com/gpucores": item.gpu_cores,
    }
    limits = {name: str(amount) for name, amount in amounts.items() if amount} | {"memory": f"{2 * item.cpus}Gi"}
    container = {"name": "main", "image": "busybox", "resources": {"limits": limits}}
    return {"metadata": {"labels": {ITEM: item.name}}, "spec": {"schedulerName": "moorage", "containers": [container]}}
