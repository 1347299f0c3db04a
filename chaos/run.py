"""One run: a storm of churn and disturbances, and then a calm in which everything must come right."""

import asyncio
import itertools
import logging
import statistics
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from chaos import evidence
from chaos.auditor import calm
from chaos.auditor.objects import Gang, Instance, Lease, Node, Pod
from chaos.auditor.safety import Auditor
from chaos.auditor.watch import Watch
from chaos.disturbances import Disturber
from chaos.members import Members
from chaos.owner import Owner
from chaos.report import Outcome
from chaos.stage import POLL_SECONDS, Service, Stage, staged
from chaos.workload import Workload, probe
from moorage.model.errors import MoorageError
from moorage.sandbox.agents import install_fault_policy, run_agents
from moorage.sandbox.binaries import Binaries
from moorage.sandbox.crds import install_crds
from moorage.sandbox.fleet import create_nodes, racked_fleet
from moorage.sandbox.kubelet import SimulatedKubelet
from moorage.sandbox.tasks import run_together

log = logging.getLogger(__name__)

NODES_PER_RACK = 8
SPARE_SECONDS = 900  # For starting, for the last disturbances and for the calm. Then the run is cut off.
_ENDINGS_PER_SECOND, _ENDINGS_PER_LOSS = 3, 10
_RESUME_SECONDS = 150  # Overlapping outages add up.
_SETTLE_SECONDS = 120
_STEADY_SECONDS = 3  # For which a settled state must last.
_REVIEW_SECONDS = 5
_COMPLAINTS_SHOWN = 10


class Plan(Struct, frozen=True, kw_only=True):
    seed: int
    seconds: float
    racks: int
    leader_elect: bool = True


class Violation(MoorageError):
    """It ends the run, so that the logs end near the cause."""


async def run_chaos(plan: Plan, binaries: Binaries, logs: Path) -> Outcome:
    outcome = Outcome()
    try:
        async with asyncio.timeout(plan.seconds + SPARE_SECONDS), staged(binaries, logs) as stage:
            await _Run(plan, stage, logs).perform(outcome)
    except MoorageError as error:
        outcome.violations.append(str(error))
    except TimeoutError:
        outcome.violations.append(f"the run was cut off {SPARE_SECONDS} seconds after it should have ended")
    outcome.violations += evidence.tracebacks(logs)
    return outcome


class _Run:
    def __init__(self, plan: Plan, stage: Stage, logs: Path) -> None:
        self._plan = plan
        self._stage = stage
        self._logs = logs
        self._fleet = racked_fleet(plan.racks * NODES_PER_RACK, nodes_per_rack=NODES_PER_RACK)
        self._workload = Workload(plan.seed, sum(node.device_count for node in self._fleet))
        self._auditor = auditor = Auditor(self._workload.limits)
        self._books = auditor.books
        self._watches: list[Watch[Any]] = [
            Watch(stage.api, "/api/v1/pods", Pod, auditor.see_pods),
            Watch(stage.api, "/api/v1/nodes", Node, auditor.see_nodes),
            Watch(stage.api, "/apis/moorage.dev/v1alpha1/gangs", Gang, auditor.see_gangs),
            Watch(stage.api, "/apis/moorage.dev/v1alpha1/instances", Instance, auditor.see_instances),
        ]
        leases = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
        self._leases = Watch(stage.api, leases, Lease, auditor.see_leases)  # Not judged, so not counted.
        self._owner = Owner(stage.client, self._books)
        self._disturber = Disturber(stage, self._fleet, self._resumed)
        self._probes = (f"probe-{number}" for number in itertools.count())
        self._fullness: list[float] = []

    async def perform(self, outcome: Outcome) -> None:
        stage = self._stage
        await self._set_up()
        assemblers = [replica.url for replica in stage.replicas[Service.ASSEMBLER]]
        self._members = Members(stage.client, stage.http, assemblers, self._auditor)
        cast = [
            *(watch.run() for watch in self._watches),
            self._leases.run(),
            SimulatedKubelet(stage.client).run(),
            run_agents(stage.client, self._fleet, stage.plane.directory / "nodes"),
            self._owner.run(),
            self._members.run(),
            self._guard(),
            self._review(),
        ]
        try:
            await _beside(run_together(cast), self._play())
        finally:
            self._sum_up(outcome)

    async def _set_up(self) -> None:
        client = self._stage.client
        await install_crds(client)
        await install_fault_policy(client)
        await create_nodes(client, self._fleet)
        for fixture in self._workload.fixtures():
            await client.create(fixture.resource, fixture.body, namespace=fixture.namespace)
        self._stage.start_services(() if self._plan.leader_elect else ("--no-leader-elect",))

    async def _play(self) -> None:
        log.info("filling %d nodes", len(self._fleet))
        await _until("the auditor did not see the fleet", lambda: len(self._books.present) == len(self._fleet))
        self._owner.add(self._workload.top_up())
        await run_together(self._resumed(service) for service in Service)
        await _beside(self._churn(), self._disturber.run(self._plan.seed, self._plan.seconds))
        await self._calm()

    async def _guard(self) -> None:
        while not self._auditor.violations:
            self._stage.plane.processes.check()
            await asyncio.sleep(POLL_SECONDS)
        raise Violation(self._auditor.violations[0])

    async def _review(self) -> None:
        while True:
            await asyncio.sleep(_REVIEW_SECONDS)
            self._auditor.review()

    async def _churn(self) -> None:
        for turn in itertools.count(1):
            await asyncio.sleep(1 / _ENDINGS_PER_SECOND)
            self._owner.remove([self._workload.end_one()])
            self._owner.add(self._workload.top_up())
            if turn % _ENDINGS_PER_LOSS == 0:
                self._owner.lose(self._workload.disturb_one())
                self._fullness.append(self._books.fullness())

    async def _resumed(self, service: Service) -> None:
        """Return once the service has served a request that was made after this call."""
        since, failure = time.monotonic(), f"the {service} did not resume its work"
        if service is Service.ASSEMBLER:
            await _until(failure, lambda: self._members.served_since > since)
            return
        self._owner.add([job := probe(next(self._probes))])
        await _until(failure, lambda: job.name in self._bound())
        self._owner.remove([job])

    async def _calm(self) -> None:
        for service in Service:
            await self._stage.leader(service)
        await self._stage.compact()  # The storm's may all have hit leaders that ended before they noticed.
        bound = self._bound()
        self._owner.remove(job for job in self._workload.singles() if job.name in bound)
        await self._settle("with room for all that waited")
        self._owner.add([probe(next(self._probes), gpus) for gpus in calm.idle_devices(self._books)])
        await self._settle("with a pod for every idle device")
        await _until("no compaction made a service list again", lambda: evidence.relists_after_compaction(self._logs))
        self._owner.remove_all()
        await self._settle("with nothing left")
        for _ in range(2):  # The watches have caught up, so the last doubts need no time.
            self._auditor.review()

    async def _settle(self, stage: str) -> None:
        log.info("calm, %s", stage)
        began = troubled = time.monotonic()
        while time.monotonic() - troubled < _STEADY_SECONDS:
            if complaints := self._owner.backlog() or calm.unsettled(self._books) or await self._disagreements():
                troubled = time.monotonic()
                if troubled - began > _SETTLE_SECONDS:
                    shown = "\n".join(complaints[:_COMPLAINTS_SHOWN])
                    raise Violation(f"after {_SETTLE_SECONDS} calm seconds {stage}:\n{shown}")
            await asyncio.sleep(1)

    async def _disagreements(self) -> list[str]:
        samples = await self._stage.leader_metrics()
        return calm.disagreements(
            self._books,
            nodes=sum(each.value for each in samples if each.name == "moorage_nodes"),
            waiting=sum(each.value for each in samples if each.name == "moorage_pending_pods"),
            allocated={
                each.labels["model"]: each.value for each in samples if each.name == "moorage_devices_allocated"
            },
        )

    def _bound(self) -> set[str]:
        return {pod.metadata.name for pod in self._books.pods.values() if pod.node}

    def _sum_up(self, outcome: Outcome) -> None:
        outcome.episodes = self._disturber.episodes
        outcome.under_way = sorted(self._disturber.under_way)
        outcome.fullness = statistics.fmean(self._fullness or [0])
        outcome.events = sum(watch.events for watch in self._watches)
        outcome.gaps = sum(watch.gaps for watch in self._watches)
        outcome.work = {
            **self._auditor.seen,
            "expired watches": len(evidence.expiries(self._logs)),
            "relists after a compaction": evidence.relists_after_compaction(self._logs),
        }
        outcome.violations += self._auditor.violations


async def _until(failure: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _RESUME_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise Violation(f"{failure} in {_RESUME_SECONDS} seconds")
        await asyncio.sleep(POLL_SECONDS)


async def _beside(background: Awaitable[None], job: Awaitable[None]) -> None:
    """Run both until `job` ends or either fails."""
    tasks = [asyncio.ensure_future(background), asyncio.ensure_future(job)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()
