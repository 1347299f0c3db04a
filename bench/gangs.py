"""How fast Moorage binds one large gang beside the API server's ceiling, and makes placement groups beside Ray."""

import math
import sys
from dataclasses import replace
from typing import Any

from bench import groups
from bench.audit import audit_gang
from bench.ceiling import IN_FLIGHT, ready_made
from bench.findings import Figure, Findings, Target
from bench.rig import Rig, Subject, for_each, until
from bench.suite import Sizes, Suite, median, median_rate
from bench.workload import BLOCK, GPUS_PER_NODE, NODES_PER_RACK, Job, fleet_in_blocks, member_manifest
from moorage.dialects.gang_objects import GangObject
from moorage.kube.resources import GANGS, PODS
from moorage.sandbox.crds import install_crds
from moorage.sandbox.fleet import RACK
from moorage.sandbox.processes import LOOPBACK, free_port
from moorage.sandbox.sandbox import scheduler_leads

PERCENT_OF_CEILING = Target(">=", 60)

_TOPOLOGY = f"{BLOCK}=STRICT_PACK,{RACK}=PACK"
_BLOCK_TO_GANG = 1.25  # So that there is a choice of racks.


def run(suite: Suite) -> Findings:
    sizes = suite.sizes
    rival = _ceiling(sizes)
    groups.check_room(sizes)
    ceiling, moorage = suite.trials(rival, _moorage(rival))
    least, taken = (median(each, lambda trial: trial.start_to_last_seconds) for each in (ceiling, moorage))
    first = median(moorage, lambda trial: trial.start_to_first_seconds)
    figures = [
        Figure("gang ceiling: start to last binding", least, "s"),
        Figure("gang: last pod's creation to first binding", first, "s"),
        Figure("gang: last pod's creation to last binding", taken, "s"),
        Figure("gang ceiling: first to last binding", median_rate(ceiling), "pods/s"),
        Figure("gang: first to last binding", median_rate(moorage), "pods/s"),
        Figure("gang against the ceiling, planning included", 100 * least / taken, "%", PERCENT_OF_CEILING),
    ]
    notes = [
        f"One gang of {sizes.gang_pods:,} ranked pods with {GPUS_PER_NODE} whole GPUs each and the topology "
        f"{_TOPOLOGY}, on {sizes.nodes:,} empty nodes: {NODES_PER_RACK} to a rack and {_nodes_per_block(sizes):,} to a "
        f"block. Figures are medians; rounds: {suite.rounds}.",
        "The scheduler leads and has seen all other members when the clock starts and the last one is created. The "
        f"ceiling sends ready-made Bindings for the same pods, {IN_FLIGHT} at a time.",
    ]
    burst = groups.run(suite)
    return Findings(
        figures=figures + burst.figures, notes=notes + burst.notes, not_run=burst.not_run, faults=burst.faults
    )


def _nodes_per_block(sizes: Sizes) -> int:
    return NODES_PER_RACK * math.ceil(_BLOCK_TO_GANG * sizes.gang_pods / NODES_PER_RACK)


def _ceiling(sizes: Sizes) -> Subject:
    fleet = fleet_in_blocks(sizes.nodes, nodes_per_block=_nodes_per_block(sizes))
    ranks = {Job(f"member-{rank:04}", gpus=GPUS_PER_NODE): rank for rank in range(sizes.gang_pods)}

    def manifest(job: Job) -> dict[str, Any]:
        return member_manifest(job, ranks[job], len(ranks), _TOPOLOGY)

    return replace(ready_made("gang ceiling", fleet, list(ranks)), pod_manifest=manifest, audit=audit_gang)


def _moorage(ceiling: Subject) -> Subject:
    """The same nodes, pods and audit as the ceiling's."""
    *early, last = map(ceiling.pod_manifest, ceiling.jobs)

    async def prepare(rig: Rig, _subject: Subject) -> None:
        await install_crds(rig.client)
        address = f"{LOOPBACK}:{free_port()}"
        flags = ("--kubeconfig", rig.plane.kubeconfig, "--listen", address)
        rig.start("moorage", [sys.executable, "-m", "moorage", "scheduler", *flags])
        await until(rig, "the scheduler did not lead", lambda: scheduler_leads(f"http://{address}"))
        await for_each(early, lambda pod: rig.client.create(PODS, pod))
        await until(rig, "the scheduler did not notice the gang", lambda: rig.client.list(GANGS, type=GangObject))

    async def complete_the_gang(rig: Rig) -> None:
        await rig.client.create(PODS, last)

    return replace(ceiling, name="gang", prepare=prepare, start=complete_the_gang)
