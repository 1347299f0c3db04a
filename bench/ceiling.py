"""The most that the API server allows any scheduler: valid Bindings, worked out beforehand, sent without a pause."""

from collections.abc import Iterator, Sequence

import msgspec

from bench.rig import Rig, Subject, for_each
from bench.workload import Job, draw_jobs, uniform_fleet
from moorage.dialects.native import GRANT, write_grant
from moorage.dialects.writes import binding
from moorage.kube.resources import PODS
from moorage.model.devices import Grant, Role, Share
from moorage.model.errors import InvalidInput
from moorage.sandbox.fleet import NodeSpec

IN_FLIGHT = 64


def ceiling_subject(nodes: int, pods: int) -> Subject:
    return ready_made("ceiling", uniform_fleet(nodes), draw_jobs(pods))


def ready_made(name: str, fleet: Sequence[NodeSpec], jobs: Sequence[Job]) -> Subject:
    bodies = {
        job.name: msgspec.json.encode(binding(job.name, "", node.name, {GRANT: write_grant([grant])}))
        for job, node, grant in _fill_in_order(fleet, jobs)
    }

    async def send_all(rig: Rig) -> None:
        await for_each(bodies, lambda pod: rig.client.post(PODS, pod, "binding", bodies[pod]), in_flight=IN_FLIGHT)

    return Subject(name=name, fleet=fleet, jobs=jobs, start=send_all)


def _fill_in_order(fleet: Sequence[NodeSpec], jobs: Sequence[Job]) -> Iterator[tuple[Job, NodeSpec, Grant]]:
    """Move to the next node when a job does not fit. In this workload, GPU memory is what runs out first."""
    placed = 0
    for node in fleet:
        free_mib = dict.fromkeys(node.device_ids(), node.device_memory_mib)
        while placed < len(jobs):
            job = jobs[placed]
            mib = job.memory_mib or node.device_memory_mib
            chosen = [device for device, free in free_mib.items() if free >= mib][: job.gpus]
            if len(chosen) < job.gpus:
                break
            for device in chosen:
                free_mib[device] -= mib
            placed += 1
            yield job, node, Grant("main", Role.APP, tuple(Share(device, mib, job.cores) for device in chosen))
    if placed < len(jobs):
        raise InvalidInput(f"{len(fleet):,} nodes hold only {placed:,} of the {len(jobs):,} pods. Raise --nodes.")
