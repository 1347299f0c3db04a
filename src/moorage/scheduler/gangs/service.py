"""Carries out what the gang keeper decides."""

import asyncio
import contextlib
import logging

from moorage.dialects import writes
from moorage.gangs.gang import Gang, Member
from moorage.kube.client import Client
from moorage.kube.errors import ApiError, Conflict, RequestFailed
from moorage.kube.resources import EVENTS, PODS, Ref
from moorage.scheduler.gangs.creators import Creators
from moorage.scheduler.gangs.verdicts import same_cause, waiting_of
from moorage.scheduler.gangs.writer import Writer
from moorage.scheduler.reporting.held_room import waiting_for_room
from moorage.scheduler.reporting.reporter import Reporter
from moorage.scheduler.state.cluster import Cluster

log = logging.getLogger(__name__)

_TELL_DELAY_SECONDS = 0.5  # Most gangs are whole and bound by then, and their pods are never written to.
_EVICTORS = 8
_RETRY_SECONDS = 5
_ANOTHER_POD_OR_NONE = (404, 409, 422)


class GangService:
    def __init__(self, client: Client, cluster: Cluster, reporter: Reporter, source: str) -> None:
        self._client = client
        self._cluster = cluster
        self._reporter = reporter
        self._source = source
        self._writer = Writer(client, cluster, self._plan_refused)
        self._evictions: asyncio.Queue[tuple[Ref, str]] = asyncio.Queue()
        self._untold: dict[Gang, None] = {}
        self._has_untold = asyncio.Event()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._writer.run())
            tasks.create_task(Creators(self._client, self._cluster.keeper).run())
            for _ in range(_EVICTORS):
                tasks.create_task(self._evict_forever())
            await self._tell_forever()

    def changed(self, gang: Gang) -> None:
        self._writer.changed(gang)
        if gang.members:
            self._untold[gang] = None
            self._has_untold.set()

    def ended(self, gang: Gang) -> None:
        self._writer.write_soon(gang.key)

    def evict(self, gang: Gang, member: Member, why: str) -> None:
        self._evictions.put_nowait((Ref(gang.key[0], member.name, member.uid), why))

    def _plan_refused(self, gang: Gang, error: str) -> None:
        """Room is not kept for a plan that cannot be saved."""
        for member in list(gang.members.values()):
            if not member.node and gang.seats and gang.revision != gang.saved_revision:
                self._cluster.roster.refuse(member.uid, f"the plan cannot be saved: {error}", _RETRY_SECONDS)

    async def _tell_forever(self) -> None:
        while True:
            await self._has_untold.wait()
            await self._client.clock.sleep(_TELL_DELAY_SECONDS)
            self._has_untold.clear()
            untold, self._untold = self._untold, {}
            for gang in untold:
                held = waiting_for_room(self._cluster.holds, gang.key)
                for member in gang.members.values():
                    # A pod that cannot be placed as written is told so by the term.
                    pod = None if member.node or not member.request else self._cluster.pending.get(member.uid)
                    waiting = pod and waiting_of(gang, member)
                    if held and waiting and waiting.reason == held.reason:
                        waiting = held
                    if pod and waiting and not same_cause(self._reporter.latest(pod), waiting):
                        self._reporter.report(pod, waiting)

    async def _evict_forever(self) -> None:
        """Pods are deleted, not evicted: a disruption budget could keep half of a gang that is of no use."""
        while True:
            pod, why = await self._evictions.get()
            deleted = False
            try:
                # A Job's failure policy can tell by this condition that the pod is not to blame.
                disruption = writes.disruption_patch(pod.uid, "GangEnded", why, self._client.clock.now())
                with contextlib.suppress(Conflict):  # Only the deletion's proves that the pod is another.
                    await self._client.patch(
                        PODS, pod.name, disruption, namespace=pod.namespace, subresource="status", strategy="strategic"
                    )
                await self._client.delete(PODS, pod.name, namespace=pod.namespace, uid=pod.uid)
                deleted = True
                log.info("deleted pod %s: %s", pod, why, extra={"pod": str(pod)})
                now = self._client.clock.now()
                event = writes.warning_event(pod.namespace, pod.name, pod.uid, "GangEnded", why, self._source, now)
                await self._client.create(EVENTS, event, namespace=pod.namespace)
            except RequestFailed as error:
                if not deleted and not (isinstance(error, ApiError) and error.status in _ANOTHER_POD_OR_NONE):
                    log.warning("cannot delete pod %s: %s", pod, error, extra={"pod": str(pod)})
                    await self._client.clock.sleep(_RETRY_SECONDS)
                    self._evictions.put_nowait((pod, why))
