"""The one writer of one instance: it feeds the lifecycle, saves what that decides, and only then gives orders."""

import asyncio
import gzip
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus

import msgspec
from msgspec.structs import replace

from moorage.assembler.chores import pause_after, report_failure
from moorage.assembler.metrics import Metrics
from moorage.assembler.refusals import Refusal
from moorage.assembler.settings import LiveTiming
from moorage.assembly.assignments import Assembly
from moorage.assembly.lifecycle import Lifecycle
from moorage.assembly.peers import Peers
from moorage.assembly.rank_table import rank_table
from moorage.assembly.specs import check_spec
from moorage.dialects.instances.objects import Instance, read_spec, read_status, status_body
from moorage.dialects.instances.routes import UNMARKED, Marks, marks_for
from moorage.dialects.writes import clipped
from moorage.kube.client import Client
from moorage.kube.clock import wait_for
from moorage.kube.decoding import read_answer
from moorage.kube.errors import KubeError
from moorage.kube.events import Events
from moorage.kube.resources import INSTANCES, Ref
from moorage.model.errors import InvalidInput
from moorage.model.instances import InstanceSpec, InstanceStatus, Member, Phase
from moorage.model.orders import Order, Report

log = logging.getLogger(__name__)

# A decision reads every member, so news gathers for a time in proportion. That caps the share of CPU it can take.
_GATHER_SECONDS, _GATHER_SECONDS_PER_MEMBER = 0.01, 0.00005


@dataclass(frozen=True, slots=True, kw_only=True)
class Surroundings:
    """What all the stewards of one term share."""

    client: Client
    now: Callable[[], float]
    settings: LiveTiming
    metrics: Metrics
    events: Events
    peers: Peers
    reroute: Callable[[str], None]  # Takes a pod's uid.


class Run:
    """A generation that has started, with what is worked out from it only once."""

    def __init__(self, assembly: Assembly) -> None:
        self.assembly = assembly
        self.assignments = {assignment.member.uid: assignment for assignment in assembly.assignments}

    @cached_property
    def rank_table(self) -> bytes:
        return msgspec.json.encode(rank_table(self.assembly))

    @cached_property
    def gzipped_rank_table(self) -> bytes:
        return gzip.compress(self.rank_table, compresslevel=1)


class Steward:
    def __init__(self, ref: Ref, around: Surroundings) -> None:
        """Call `adopt`, then `see` for each of its pods, and then `publish`."""
        self.ref = ref
        self._around = around
        self._clock = around.client.clock
        self._lifecycle = Lifecycle((ref.namespace, ref.name), ref.uid, InstanceStatus(), around.now())
        self._version = 0  # The object's, as last seen.
        self._unsure = False  # A write has failed, and may or may not have been applied.
        self._unreadable = ""  # What is wrong with its stored status. It is left alone meanwhile.
        self._failing = False  # The status that has yet to be saved is not Running.
        self._closed = False
        self._run: Run | None = None
        self._routed: Run | None = None
        self._news = asyncio.Event()
        self._saved = asyncio.Event()  # Replaced each time that it is set.

    @property
    def status(self) -> InstanceStatus:
        return self._lifecycle.status

    def adopt(self, instance: Instance) -> None:
        """Take the stored object for the truth, whoever wrote it, unless a later version is known."""
        version, first = int(instance.metadata.resource_version), not self._version
        if instance.metadata.uid != self.ref.uid or version <= self._version:
            return
        self._version, before = version, self.status
        self._lifecycle.set_spec(_spec_or_problem(instance), instance.metadata.generation)
        try:
            self._lifecycle.saved(read_status(instance) or InstanceStatus())
        except InvalidInput as error:
            if str(error) != self._unreadable:
                self._warn("UnreadableStatus", f"is left alone: its {error}")
            self._unreadable = str(error)
        else:
            if self._unreadable:
                self._unreadable = ""
                for uid in self._lifecycle.members:
                    self._around.reroute(uid)
            elif not first:
                self._announce(before, self.status)
        self.publish()
        self._wake_launchers()
        self.stir()

    def see(self, member: Member) -> None:
        self._lifecycle.see(member)
        self._pass_on_news()

    def lose(self, uid: str, why: str) -> None:
        self._lifecycle.lose(uid, why)
        self.publish()
        self._pass_on_news()

    def has(self, uid: str) -> bool:
        return uid in self._lifecycle.members

    def stir(self) -> None:
        self._news.set()

    def close(self) -> None:
        self._closed = True
        self.publish()
        self._wake_launchers()

    def marks_of(self, uid: str) -> Marks | None:
        if self._unreadable:
            return None
        if self._routed and (assignment := self._routed.assignments.get(uid)):
            return marks_for(self._routed.assembly.spec, assignment)
        return UNMARKED

    async def check_in(self, uid: str, report: Report) -> Order:
        """Of a pod that it `has`. The answer is held back while the launcher knows it already. Raises Refusal."""
        lifecycle, around = self._lifecycle, self._around
        timing = around.settings.timing
        self._check_standing(uid)
        problem = lifecycle.check_in(uid, report, around.now(), timing)
        self._pass_on_news()
        if problem:
            raise Refusal(HTTPStatus.CONFLICT, problem)
        until = self._clock.monotonic() + timing.heartbeat_seconds
        while lifecycle.tag_for(uid, report) == report.known:
            saved = await wait_for(self._saved, self._clock, until - self._clock.monotonic())
            self._check_standing(uid)
            if not saved:
                break
        return lifecycle.order_for(uid, report, around.peers, around.settings.timing)

    def run_with_rank_table(self, uid: str, name: str) -> Run:
        """Raises Refusal."""
        self._check_standing(uid)
        if (run := self._current_run()) is None or run.assembly.run != name or uid not in run.assignments:
            raise Refusal(HTTPStatus.CONFLICT, f"run is {name[:100]!r}, in which this pod has no rank now.")
        if not run.assembly.needs_rank_table:
            raise Refusal(HTTPStatus.CONFLICT, f"The run {name} has no rank table.")
        return run

    async def run(self) -> None:
        failures = 0
        while True:
            seconds = math.inf if self._unreadable else self._lifecycle.wake_at - self._around.now()
            await wait_for(self._news, self._clock, seconds if seconds < math.inf else None)
            await self._clock.sleep(_GATHER_SECONDS + _GATHER_SECONDS_PER_MEMBER * len(self._lifecycle.members))
            try:
                await self._step()
                failures = 0
            except Exception as error:
                report_failure(f"update the Instance {self.ref}", error)
                failures += 1
                await self._clock.sleep(pause_after(failures))
                self.stir()

    async def _step(self) -> None:
        around, ref = self._around, self.ref
        if self._unsure:
            self.adopt(await around.client.get(INSTANCES, ref.name, type=Instance, namespace=ref.namespace))
            self._unsure = False
        if (status := self._decide()) is None:
            return
        body = status_body(ref.name, ref.uid, str(self._version), status)
        try:
            answer = await around.client.replace(
                INSTANCES, ref.name, body, namespace=ref.namespace, subresource="status"
            )
        except KubeError:
            self._unsure = True
            around.metrics.saves.labels("failed").inc()
            raise
        around.metrics.saves.labels("saved").inc()
        self.adopt(read_answer(answer, Instance))

    def _decide(self) -> InstanceStatus | None:
        self._news.clear()
        if self._unreadable:
            return None
        status = self._lifecycle.next_status(self._around.now(), self._around.settings.timing)
        self._failing = status is not None and status.phase is not Phase.RUNNING
        self.publish()
        if status is None or replace(status, message=clipped(status.message)) == self.status:
            return None
        return status

    def publish(self) -> None:
        """Routes and peers are offered only from a saved status, and withdrawn without waiting for one."""
        whole = self.status.phase is Phase.RUNNING and not (self._failing or self._closed or self._unreadable)
        before, self._routed = self._routed, self._current_run() if whole else None
        if self._routed is before:
            return
        if self._routed:
            self._around.peers.offer(self._lifecycle.key, self._routed.assembly)
        else:
            self._around.peers.withdraw(self._lifecycle.key)
        for run in filter(None, (before, self._routed)):
            for uid in run.assignments:
                self._around.reroute(uid)

    def _current_run(self) -> Run | None:
        if (assembly := self._lifecycle.assembly) is None:
            self._run = None
        elif self._run is None or self._run.assembly is not assembly:
            self._run = Run(assembly)
        return self._run

    def _check_standing(self, uid: str) -> None:
        if self._closed or not self.has(uid):
            raise Refusal(HTTPStatus.FORBIDDEN, f"This pod is no longer a member of the Instance {self.ref.name}.")
        if self._unreadable:
            raise Refusal(HTTPStatus.CONFLICT, f"The Instance {self.ref.name} is left alone: its {self._unreadable}")

    def _pass_on_news(self) -> None:
        if self._lifecycle.stirred:
            self.stir()

    def _wake_launchers(self) -> None:
        self._saved.set()
        self._saved = asyncio.Event()

    def _announce(self, before: InstanceStatus, status: InstanceStatus) -> None:
        if status.restarts > before.restarts:
            self._around.metrics.restarts.inc()
            self._warn("Restarting", f"restarts as generation {status.generation}, because {status.last_failure}")
        elif status.phase is not before.phase:
            if status.phase in (Phase.FAILED, Phase.INVALID):
                self._warn(status.phase.value, status.message)
            else:
                fields = {"instance": str(self.ref), "generation": status.generation}
                log.info("an instance is now %s", status.phase.value, extra=fields)

    def _warn(self, reason: str, message: str) -> None:
        log.warning("Instance %s: %s", self.ref, message, extra={"instance": str(self.ref), "reason": reason})
        self._around.events.record(self.ref, reason, message, warning=True)


def _spec_or_problem(instance: Instance) -> InstanceSpec | str:
    try:
        check_spec(spec := read_spec(instance))
    except InvalidInput as error:
        return str(error)
    return spec
