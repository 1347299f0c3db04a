"""Leader election on a Lease.

No two machines' clocks are ever compared. The leader stops `renew_deadline_seconds` after it *sent* its last
successful renewal. A rival waits `lease_seconds`, which is longer, from when it *saw* the Lease change. Every write
is a compare-and-swap, so of rivals that pounce together only one wins. The margin between the two times lets the
leader's last writes land, so after a term has lapsed the leader itself waits it out too.

A rival also watches the Lease, to see each renewal promptly. The watch only says when to look: without it, a rival
looks every `retry_seconds`, and takes over that much later at worst.
"""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.kube.client import Client
from moorage.kube.clock import wait_for
from moorage.kube.decoding import Metadata, read_answer
from moorage.kube.errors import Conflict, KubeError, NotFound, NotLeader
from moorage.kube.informer import Informer
from moorage.kube.resources import LEASES
from moorage.model.errors import InvalidInput

log = logging.getLogger(__name__)

RELEASE_SECONDS = 3
_TICK_SECONDS = 0.001  # A timer may fire a little early.


class _Spec(Struct, frozen=True, rename="camel", omit_defaults=True):
    holder_identity: str = ""
    lease_duration_seconds: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class _Lease(Struct, frozen=True, rename="camel"):
    metadata: dict[str, Any]  # Kept whole, so that a write preserves labels and owners.
    spec: _Spec = _Spec()
    api_version: str = "coordination.k8s.io/v1"
    kind: str = "Lease"


class _LeaseHead(Struct, frozen=True):
    metadata: Metadata


class LeaderElector:
    def __init__(
        self,
        client: Client,
        *,
        name: str,
        namespace: str,
        identity: str,
        lease_seconds: float = 15,
        renew_deadline_seconds: float = 10,
        retry_seconds: float = 2,
        eligible: Callable[[], bool] = lambda: True,
    ) -> None:
        """While it is not `eligible` it only watches the Lease, and gives it up if it holds it."""
        if not 0 < retry_seconds < renew_deadline_seconds < lease_seconds:
            raise InvalidInput(
                f"the lease's retry period ({retry_seconds} s), renew deadline ({renew_deadline_seconds} s) and "
                f"duration ({lease_seconds} s) must be positive, and each longer than the one before."
            )
        if not identity:
            raise InvalidInput("a candidate needs an identity: a Lease with an empty holder is free.")
        self._client = client
        self._clock = client.clock
        self._name = name
        self._namespace = namespace
        self._identity = identity
        self._eligible = eligible
        self._lease_seconds = lease_seconds
        self._renew_deadline_seconds = renew_deadline_seconds
        self._retry_seconds = retry_seconds
        self._fields = {"lease": f"{namespace}/{name}", "identity": identity}
        self._held_until = -math.inf
        self._deadline = -math.inf  # The same, but kept when the term ends.
        self._seen: _Lease | None = None
        self._rival_until = -math.inf
        # The acquire times that this process has sent. They tell its record from that of a twin with its identity.
        self._claims: deque[str] = deque(maxlen=16)
        self._last_problem = ""

    def held(self) -> bool:
        """Read from the clock, so it is right even straight after a pause, before any timer has fired."""
        return self._clock.monotonic() < self._held_until

    def check(self) -> None:
        if not self.held():
            raise NotLeader(f"{self._identity} does not hold the lease {self._namespace}/{self._name}.")

    async def run(self, lead: Callable[[], Awaitable[None]], stand_by: Callable[[], None] = lambda: None) -> None:
        """Call `lead` afresh for each term, and cancel it when the term ends. Call `stand_by` after each lost bid.

        If `lead` returns or raises, or this call is cancelled, the Lease is released once `lead` has stopped.
        """
        try:
            while True:
                await self._campaign(stand_by)
                log.info("became the leader", extra=self._fields)
                if await self._serve_term(lead):
                    return
                log.warning("no longer the leader", extra=self._fields)
                await self._clock.sleep(self._margin_left())
                if not self._eligible():
                    await self._release()
        finally:
            self._held_until = -math.inf
            await self._release()

    async def _campaign(self, stand_by: Callable[[], None]) -> None:
        changed, watching = asyncio.Event(), None
        try:
            while True:
                changed.clear()
                began = self._clock.monotonic()
                await self._attempt(self._acquire, self._renew_deadline_seconds)
                if self.held():
                    return
                stand_by()
                watching = watching or asyncio.create_task(self._watch(changed))
                now = self._clock.monotonic()
                expiry = self._rival_until if self._rival_until > began else math.inf
                await wait_for(changed, self._clock, min(max(expiry - now, _TICK_SECONDS), self._retry_seconds))
        finally:
            if watching:
                watching.cancel()

    async def _watch(self, changed: asyncio.Event) -> None:
        def hear(*_: object) -> None:
            changed.set()

        informer = Informer(
            self._client,
            LEASES,
            _LeaseHead,
            on_change=hear,
            on_delete=hear,
            on_unreadable=hear,
            namespace=self._namespace,
            field_selector=f"metadata.name={self._name}",
            optional=True,
        )
        await informer.run()

    async def _serve_term(self, lead: Callable[[], Awaitable[None]]) -> bool:
        """Say whether `lead` finished of its own accord."""
        leading = asyncio.ensure_future(lead())
        renewing = asyncio.ensure_future(self._keep_renewing())
        tasks = (leading, renewing)
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finished = leading.done()
        finally:
            for task in tasks:
                task.cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
            for error in (outcome for outcome in outcomes if isinstance(outcome, Exception)):
                # A guarded write can notice the end of the term before the renewal loop does.
                if self.held() or not _only_not_leader(error):
                    raise error
                finished = False
        return finished

    async def _keep_renewing(self) -> None:
        """Return when the term is over. One that has lapsed is never revived, as a rival may have led meanwhile."""
        due = self._clock.monotonic() + self._retry_seconds
        while self.held():
            await self._clock.sleep(max(0, min(due, self._held_until) - self._clock.monotonic()))
            now = self._clock.monotonic()
            if due >= self._held_until or now >= self._held_until or not self._eligible():
                break
            due = now + self._retry_seconds
            # At most half of the deadline, so that one hung request leaves time for another.
            await self._attempt(self._renew, min(self._renew_deadline_seconds / 2, self._held_until - now))
        self._held_until = -math.inf

    async def _attempt(self, step: Callable[[], Awaitable[None]], seconds: float) -> None:
        problem = ""
        try:
            async with self._clock.timeout(seconds):
                await step()
        except Conflict:
            pass  # Another write came first. The next attempt reads it.
        except TimeoutError:
            problem = "the API server did not answer in time"
        except KubeError as error:
            problem = str(error)
        if problem and problem != self._last_problem:
            log.warning("cannot update the lease: %s", problem, extra=self._fields)
        self._last_problem = problem

    async def _acquire(self) -> None:
        await self._look()
        if self._clock.monotonic() < self._rival_until or not self._eligible():
            return
        now = self._timestamp()
        transitions = self._seen.spec.lease_transitions + (not self._is_mine()) if self._seen else 0
        self._claims.append(now)
        sent = await self._write(_Spec(self._identity, math.ceil(self._lease_seconds), now, now, transitions))
        self._held_until = self._deadline = sent + self._renew_deadline_seconds

    async def _renew(self) -> None:
        try:
            await self._extend()
        except (Conflict, NotFound):  # A rival, an edit, or an earlier renewal whose answer was lost.
            await self._look()
            await self._extend()

    async def _extend(self) -> None:
        if self._seen is None or not self._is_mine():
            self._held_until = -math.inf
            return
        sent = await self._write(replace(self._seen.spec, renew_time=self._timestamp()))
        if self.held():
            self._held_until = self._deadline = sent + self._renew_deadline_seconds

    def _margin_left(self) -> float:
        """Seconds for which writes of a term that has lapsed may still land."""
        since = self._clock.monotonic() - self._deadline
        return max(self._lease_seconds - self._renew_deadline_seconds - since, 0) if since > -_TICK_SECONDS else 0

    async def _release(self) -> None:
        if self._claims and self._margin_left() <= _TICK_SECONDS:
            await self._attempt(self._vacate, RELEASE_SECONDS)

    async def _vacate(self) -> None:
        await self._look()
        while self._seen is not None and self._is_mine():
            try:
                await self._write(replace(self._seen.spec, holder_identity="", renew_time=self._timestamp()))
            except Conflict:  # A renewal that was cancelled on its way has landed.
                await self._look()

    async def _look(self) -> None:
        before = self._seen.spec if self._seen else None
        try:
            self._seen = await self._client.get(LEASES, self._name, type=_Lease, namespace=self._namespace)
        except NotFound:
            self._seen = None
        after = self._seen.spec if self._seen else None
        if after == before:
            return
        # Deleting a Lease does not stop its holder at once, so that starts the wait too.
        record = after or before
        if record is None or not record.holder_identity or self._wrote(record):
            self._rival_until = -math.inf
            return
        self._rival_until = self._clock.monotonic() + (record.lease_duration_seconds or self._lease_seconds)
        if before is None or before.holder_identity != record.holder_identity:
            log.info("standing by", extra=self._fields | {"leader": record.holder_identity})

    async def _write(self, spec: _Spec) -> float:
        """Swap the Lease last seen for this one, and return when that was sent."""
        sent = self._clock.monotonic()
        if self._seen is None:
            answer = await self._client.create(LEASES, _Lease({"name": self._name}, spec), namespace=self._namespace)
        else:
            lease = replace(self._seen, spec=spec)
            answer = await self._client.replace(LEASES, self._name, lease, namespace=self._namespace)
        self._seen = read_answer(answer, _Lease)
        return sent

    def _is_mine(self) -> bool:
        return self._seen is not None and self._wrote(self._seen.spec)

    def _wrote(self, spec: _Spec) -> bool:
        return spec.holder_identity == self._identity and spec.acquire_time in self._claims

    def _timestamp(self) -> str:
        return self._clock.now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")  # The server insists on six digits.


def _only_not_leader(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(_only_not_leader(inner) for inner in error.exceptions)
    return isinstance(error, NotLeader)
