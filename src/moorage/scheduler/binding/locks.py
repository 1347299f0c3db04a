"""Takes turns at the nodes whose device plugins can serve only one pod at a time.

The scheduler sets the lock before it binds, and the plugin clears it once the pod has its devices. Every write is a
compare-and-swap, and all of a pod's locks on a node are set in one, so there is never half a set to undo.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from moorage.dialects import objects
from moorage.dialects.locks import Lock, is_past_allocation, locks_on, read_lock, write_lock
from moorage.kube.client import Client
from moorage.kube.clock import wait_for
from moorage.kube.decoding import read_answer
from moorage.kube.errors import Conflict, KubeError, NotFound, RequestFailed
from moorage.kube.resources import NODES, PODS, Ref

log = logging.getLogger(__name__)

EXPIRY_SECONDS = 300
STUCK_SECONDS = 5  # Behind one holder. After that, pods that could go elsewhere do.
_SHUNNED_SECONDS = 30  # After the last pod that waited there. Nobody else would notice that the holder has gone.
# A holder that is not bound may be about to be, and the kubelet may be admitting one that is being deleted.
_UNBOUND_SECONDS, _DELETED_SECONDS = 10, 2
_POLL_SECONDS = 1
_TRIES, _FIRST_PAUSE_SECONDS = 5, 0.1
_REQUESTS_IN_FLIGHT = 32


class LockFailed(KubeError):
    """The locks are not held."""


class Stuck(LockFailed):
    """Another pod has held the node for a while."""


class _NodeHead(Struct):
    metadata: objects.Metadata


@dataclass(slots=True)
class _Door:
    """One node's locks, as last seen."""

    version: int = 0
    locks: dict[str, str] = field(default_factory=dict)
    since: float = 0  # When those were first seen.
    ours: Ref | None = None  # The pod that this process last locked it for.
    binding: bool = False  # That pod's bind is under way or in doubt, so it may yet land.
    leaving_since: float | None = None  # When the holder was first seen deleted.
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    news: asyncio.Event = field(default_factory=asyncio.Event)


class NodeLocks:
    def __init__(self, client: Client, is_booked: Callable[[str], bool]) -> None:
        self._stuck: dict[str, tuple[str, float]] = {}  # Why and until when, by node.
        self._client = client
        self._clock = client.clock
        self._is_booked = is_booked
        self._doors: dict[str, _Door] = {}
        self._unlocked: dict[str, str] = {}  # The versions of the other nodes.
        self._requests = asyncio.Semaphore(_REQUESTS_IN_FLIGHT)

    def why_stuck(self, node: str) -> str:
        """Empty unless one holder keeps pods waiting there."""
        why, until = self._stuck.get(node, ("", 0))
        return why if why and self._clock.monotonic() < until else ""

    def stuck_nodes(self) -> set[str]:
        return set(filter(self.why_stuck, self._stuck))

    def see(self, node: objects.Metadata) -> None:
        locks = locks_on(node)
        if not locks and node.name not in self._doors:
            self._unlocked[node.name] = node.resource_version
            return
        door = self._door(node.name)
        # Answers and the watch overtake each other.
        if (version := int(node.resource_version)) >= door.version:
            door.version = version
            if locks != door.locks:
                door.locks, door.since, door.leaving_since = locks, self._clock.monotonic(), None
                self._stuck.pop(node.name, None)
                door.news.set()

    def forget(self, node: str) -> None:
        self._unlocked.pop(node, None)
        self._stuck.pop(node, None)
        if door := self._doors.pop(node, None):
            door.locks = {}
            door.news.set()

    def pod_left(self, node: str) -> None:
        if door := self._doors.get(node):
            door.news.set()

    @contextlib.asynccontextmanager
    async def turn_at(self, node: str) -> AsyncIterator[None]:
        """Pods queue for a node in the order that they ask. No request is made and no other node is held up."""
        async with self._door(node).turn:
            yield

    @contextlib.contextmanager
    def binding_at(self, node: str) -> Iterator[None]:
        """Enter it straight after `acquire`. The next pod waits, whatever the lock says, but may give up."""
        door = self._door(node)
        door.binding = True
        try:
            yield
        finally:
            door.binding = False
            door.news.set()

    async def acquire(
        self, node: str, keys: Sequence[str], pod: Ref, wanted: Callable[[], bool], *, began: float, patient: bool
    ) -> None:
        """Call it in a turn that was asked for at `began`. Raises LockFailed, or unless `patient`, Stuck."""
        door, conflicts = self._door(node), 0
        try:
            while wanted():
                if not patient and (why := self.why_stuck(node)) and self._clock.monotonic() - began >= STUCK_SECONDS:
                    raise Stuck(why)
                door.news.clear()
                version = door.version
                if holder := await self._live_holder(door, keys, node, pod):
                    await self._wait(door, node, holder)
                elif await self._swap(
                    node, version, dict.fromkeys(keys, write_lock(pod.namespace, pod.name, self._clock.now()))
                ):
                    door.ours = pod
                    return
                elif (conflicts := conflicts + 1) == _TRIES:
                    raise LockFailed(f"node {node} changed under each of {_TRIES} tries to lock it")
                elif conflicts > 1:
                    await self._clock.sleep(_FIRST_PAUSE_SECONDS * 2 ** (conflicts - 2))
        except RequestFailed as error:
            await self.release(node, keys, pod, look_first=True)  # The write may have landed all the same.
            raise LockFailed(f"node {node} cannot be locked: {error}") from None
        raise LockFailed("it no longer waits for a node")

    async def release(self, node: str, keys: Sequence[str], pod: Ref, *, look_first: bool = False) -> None:
        """Clear the locks that name this pod. If that fails, the next pod for the node takes them over."""
        door = self._door(node)
        for attempt in range(_TRIES):
            try:
                if look_first:
                    await self._look(node)
                own = [key for key in keys if _names(read_lock(door.locks.get(key, "")), pod)]
                if not own or await self._swap(node, door.version, dict.fromkeys(own)):
                    return
            except NotFound:
                return
            except RequestFailed as error:
                log.warning("cannot unlock node %s: %s", node, error, extra={"node": node})
            await self._clock.sleep(_FIRST_PAUSE_SECONDS * 2**attempt)

    def _door(self, node: str) -> _Door:
        if node not in self._doors:
            self._doors[node] = _Door(version=int(self._unlocked.pop(node, 0)))
        return self._doors[node]

    async def _live_holder(self, door: _Door, keys: Sequence[str], node: str, pod: Ref) -> str:
        """Who holds any of the locks and may still need it. Empty if they are all free for the taking."""
        if door.binding:
            return f"pod {door.ours}"
        age = self._clock.monotonic() - door.since
        for text in dict.fromkeys(filter(None, map(door.locks.get, keys))):
            lock = read_lock(text)
            stamp_age = (self._clock.now() - lock.taken).total_seconds() if lock.taken else 0
            if max(age, stamp_age) > EXPIRY_SECONDS or _names(lock, pod):
                continue
            if not lock.pod:
                return f"a lock that names no pod ({text[:80]!r})"
            fresh = door.ours and _names(lock, door.ours) and age < _POLL_SECONDS and self._is_booked(door.ours.uid)
            if fresh or await self._needs_it(door, lock, node, age):
                return f"pod {lock.namespace}/{lock.pod}"
        return ""

    async def _needs_it(self, door: _Door, lock: Lock, node: str, age: float) -> bool:
        try:
            async with self._requests:
                holder = await self._client.get(PODS, lock.pod, type=objects.Pod, namespace=lock.namespace)
        except NotFound:
            just_bound = door.ours is not None and _names(lock, door.ours) and age < _UNBOUND_SECONDS
            return just_bound and self._left_just_now(door)
        except KubeError:
            return True
        if not holder.spec.node_name:
            return age < _UNBOUND_SECONDS
        if holder.spec.node_name != node or is_past_allocation(holder):
            return False
        return not holder.metadata.deletion_timestamp or self._left_just_now(door)

    def _left_just_now(self, door: _Door) -> bool:
        now = self._clock.monotonic()
        if door.leaving_since is None:
            door.leaving_since = now
        return now - door.leaving_since < _DELETED_SECONDS

    async def _wait(self, door: _Door, node: str, holder: str) -> None:
        if await wait_for(door.news, self._clock, _POLL_SECONDS):
            return
        if (now := self._clock.monotonic()) - door.since >= STUCK_SECONDS:
            self._stuck[node] = f"node {node} is locked for its device plugin by {holder}", now + _SHUNNED_SECONDS

    async def _swap(self, node: str, version: int, locks: Mapping[str, str | None]) -> bool:
        """False, with the node read afresh, if it was not at that version any more."""
        patch = {"metadata": {"resourceVersion": str(version or 1), "annotations": locks}}
        try:
            async with self._requests:
                answer = await self._client.patch(NODES, node, patch)
        except Conflict:
            await self._look(node)
            return False
        self.see(read_answer(answer, _NodeHead).metadata)
        return True

    async def _look(self, node: str) -> None:
        async with self._requests:
            self.see((await self._client.get(NODES, node, type=_NodeHead)).metadata)


def _names(lock: Lock, pod: Ref) -> bool:
    return (lock.namespace, lock.pod) == (pod.namespace, pod.name)
