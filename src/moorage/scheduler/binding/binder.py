"""Sends Bindings, and finds out what became of each.

A request with no answer may have been applied, or may be applied later, so reading the pod proves nothing. The same
Binding is sent again until it lands, or is refused when no earlier one can land any more. A pod binds only once,
so a repeat does no harm.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable, Mapping
from enum import Enum, auto

from msgspec import Struct

from moorage.dialects import objects, writes
from moorage.kube.client import Client
from moorage.kube.errors import ApiError, Conflict, KubeError, NotFound, RequestFailed, Unreachable
from moorage.kube.resources import PODS, Ref
from moorage.scheduler.metrics.counters import Metrics

log = logging.getLogger(__name__)

MAX_IN_FLIGHT = 64
_DRAIN_SECONDS = 4
_MARGIN_SECONDS = 5  # For a bind to land before the next leader starts, as when a lease runs out.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 8.0
_TELL_AT_PAUSE_SECONDS = 1.0
LATEST_LANDING_SECONDS = 90  # The API server abandons a request after 60.


class Outcome(Struct, frozen=True):
    """With nothing set, the pod is bound, or the watch has settled the matter."""

    refusal: str = ""  # It is certainly not bound, and never will be by this attempt.
    gone: bool = False  # It no longer exists, or is bound elsewhere.
    stuck: bool = False  # The refusal is that its node is locked.


class _Fate(Enum):
    BOUND = auto()
    GONE = auto()
    UNBOUND = auto()
    UNKNOWN = auto()


class Binder:
    def __init__(self, client: Client, metrics: Metrics, is_assumed: Callable[[str], bool]) -> None:
        self._client = client
        self._metrics = metrics
        self._is_assumed = is_assumed
        self.in_flight: set[str] = set()  # By uid.
        self._vacancy = asyncio.Event()
        self._sent_at: dict[str, float] = {}  # Of the requests that are under way, by uid.
        self._doubtful_at = -math.inf  # When the latest was sent that got no verdict.
        self._drained = False

    async def vacancy(self) -> None:
        """Wait until another bind may start. Deciding no earlier lets an urgent pod overtake a backlog."""
        await self._until_fewer_than(MAX_IN_FLIGHT)

    async def drain(self) -> None:
        """Give binds that are under way or in doubt time to land, so that the next leader's first list has them."""
        clock = self._client.clock
        with contextlib.suppress(TimeoutError):
            async with clock.timeout(_DRAIN_SECONDS):
                await self._until_fewer_than(1)
        self._drained = True
        latest = max([self._doubtful_at, *self._sent_at.values()])
        await clock.sleep(max(latest + _MARGIN_SECONDS - clock.monotonic(), 0))

    async def _until_fewer_than(self, binds: int) -> None:
        while len(self.in_flight) >= binds:
            self._vacancy.clear()
            await self._vacancy.wait()

    def reserve(self, pod: Ref) -> None:
        """Take a vacancy for a `bind` that is about to start."""
        self.in_flight.add(pod.uid)

    def release(self, pod: Ref) -> None:
        """Give its vacancy back, if it has one."""
        self.in_flight.discard(pod.uid)
        self._vacancy.set()

    async def bind(self, pod: Ref, node: str, annotations: Mapping[str, str], tell: Callable[[str], None]) -> Outcome:
        """`tell` hears if the bind stays in doubt."""
        body = writes.binding(pod.name, pod.uid, node, annotations)
        started = self._client.clock.monotonic()
        try:
            error = await self._send(pod, body)
        finally:
            self.release(pod)
        if error is None:
            self._metrics.bound.inc()
            self._metrics.bind_seconds.observe(self._client.clock.monotonic() - started)
            return Outcome()
        self._metrics.bind_errors.inc()
        return await self._resolve(pod, node, body, error, tell)

    async def _resolve(
        self, pod: Ref, node: str, body: writes.Body, error: KubeError | None, tell: Callable[[str], None]
    ) -> Outcome:
        clock, doubt_ends, pause = self._client.clock, -math.inf, _FIRST_PAUSE_SECONDS
        while error is not None and self._is_assumed(pod.uid):
            if _may_land(error):
                doubt_ends = clock.monotonic() + LATEST_LANDING_SECONDS
            in_doubt = clock.monotonic() < doubt_ends
            if isinstance(error, Conflict | NotFound) or (doubt_ends > -math.inf and not in_doubt):
                fate = await self._look_up(pod, node)
                if fate in (_Fate.BOUND, _Fate.GONE):
                    return Outcome(gone=fate is _Fate.GONE)
                if fate is _Fate.UNBOUND and not in_doubt:
                    return Outcome(str(error))
            elif not in_doubt:
                return Outcome(str(error))
            log.warning("the bind of pod %s is in doubt, so it stays booked: %s", pod, error, extra={"pod": str(pod)})
            if pause == _TELL_AT_PAUSE_SECONDS and self._is_assumed(pod.uid):
                tell(f"its bind is in doubt, so its room is kept and the bind is sent again: {error}")
            await clock.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            if self._is_assumed(pod.uid) and (error := await self._send(pod, body)) is None:
                self._metrics.bound.inc()
        return Outcome()

    async def _send(self, pod: Ref, body: writes.Body) -> KubeError | None:
        if self._drained:
            await asyncio.Event().wait()  # Until the term ends.
        sent_at = self._sent_at[pod.uid] = self._client.clock.monotonic()
        try:
            await self._client.post(PODS, pod.name, "binding", body, namespace=pod.namespace)
        except RequestFailed as error:
            if _may_land(error):
                self._doubtful_at = max(self._doubtful_at, sent_at)
            return error
        finally:
            self._sent_at.pop(pod.uid, None)
        return None

    async def _look_up(self, pod: Ref, node: str) -> _Fate:
        try:
            current = await self._client.get(PODS, pod.name, type=objects.Pod, namespace=pod.namespace)
        except NotFound:
            return _Fate.GONE
        except KubeError:
            return _Fate.UNKNOWN
        if current.metadata.uid != pod.uid or current.spec.node_name not in ("", node):
            return _Fate.GONE
        return _Fate.BOUND if current.spec.node_name else _Fate.UNBOUND


def _may_land(error: KubeError) -> bool:
    return isinstance(error, Unreachable) or (isinstance(error, ApiError) and error.status >= 500)
