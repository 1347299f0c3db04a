"""A simulated API server for one client, in that client's process. It keeps no history, so its memory stays flat.

It checks nothing but that bindings over-commit no GPU, and it plays the kubelet: an evicted pod goes after a while.
"""

import asyncio
import itertools
import re
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl

from msgspec.json import decode, encode

from moorage.dialects.writes import timestamp
from moorage.kube.clock import Clock
from moorage.kube.resources import PODS, Resource
from moorage.kube.transport import HttpRequest, HttpResponse, HttpStream

Manifest = dict[str, Any]

GRACE_SECONDS = 2
_PATH = re.compile(r"(?:/api|/apis/[^/]+)/[^/]+(?:/namespaces/([^/]+)(?=/))?/([^/]+)(?:/([^/]+))?(?:/([^/]+))?")
_DEVICE_LIMITS = {"MiB": 81920, "cores": 100, "slots": 10}
_EVENTS_PER_READ = 64
_DONE, _NOT_FOUND, _CONFLICT = HttpResponse(200, b"{}"), HttpResponse(404), HttpResponse(409)


class _Collection:
    def __init__(self) -> None:
        self.objects: dict[tuple[str, str], bytes] = {}  # As JSON, which the cycle collector does not visit.
        self.unlisted: deque[bytes] = deque()  # The later pages of a list.
        self.unread: deque[bytes] | None = None  # The changes since that list, if there was one.
        self.news = asyncio.Event()


class MemoryApi:
    server = "memory://"

    def __init__(self, clock: Clock) -> None:
        self.faults: list[str] = []
        self.binds = self.evictions = self.conditions = 0
        self.on_bound: Callable[[Manifest], None] = lambda _pod: None
        self.on_evicted: Callable[[Manifest], None] = lambda _pod: None
        self._clock = clock
        self._collections: defaultdict[str, _Collection] = defaultdict(_Collection)
        self._versions = itertools.count(1)
        self._used: dict[tuple[str, str], int] = {}  # By device and unit.

    def put(self, resource: Resource, manifest: Manifest) -> None:
        """Create or replace."""
        self._store(resource.plural, manifest)

    def get(self, resource: Resource, name: str, namespace: str = "") -> Manifest | None:
        stored = self._collections[resource.plural].objects.get((namespace, name))
        return decode(stored, type=Manifest) if stored else None

    def remove(self, resource: Resource, name: str, namespace: str = "") -> None:
        """It may be gone already."""
        self._remove(resource.plural, (namespace, name))

    def count(self, resource: Resource) -> int:
        return len(self._collections[resource.plural].objects)

    async def authenticate(self) -> None:
        """There are no credentials to renew."""

    async def send(self, request: HttpRequest) -> HttpResponse:
        await asyncio.sleep(0)
        plural, key, subresource, query = _route(request)
        if plural == "events":
            return _DONE
        if not key[1] and request.method == "GET":
            return self._list(self._collections[plural], query)
        body = decode(request.body or b"{}")
        if not key[1]:
            body["metadata"]["namespace"] = key[0]
            taken = (key[0], body["metadata"]["name"]) in self._collections[plural].objects
            return _CONFLICT if taken else HttpResponse(201, self._store(plural, body))
        if (stored := self._collections[plural].objects.get(key)) is None:
            return _NOT_FOUND
        if request.method == "GET":
            return HttpResponse(200, stored)
        old = decode(stored)
        if subresource == "binding":
            return self._bind(old, body)
        if plural == PODS.plural and (subresource == "eviction" or request.method == "DELETE"):
            return _DONE if body.get("deleteOptions", {}).get("dryRun") else self._evict(old)
        if request.method == "DELETE":
            self._remove(plural, key)
            return _DONE
        if body.get("metadata", {}).get("resourceVersion") not in (None, old["metadata"]["resourceVersion"]):
            return _CONFLICT
        self.conditions += plural == PODS.plural
        if request.method == "PUT":
            old.pop(subresource or "spec", None)
        return HttpResponse(200, self._store(plural, _merged(old, body)))

    @asynccontextmanager
    async def stream(self, request: HttpRequest) -> AsyncIterator[HttpStream]:
        plural, _, _, query = _route(request)
        collection, ends_at = self._collections[plural], self._clock.monotonic() + int(query["timeoutSeconds"])

        async def read() -> bytes:
            await asyncio.sleep(0)
            if not collection.unread:
                collection.news.clear()
                with suppress(TimeoutError):
                    async with self._clock.timeout(ends_at - self._clock.monotonic()):
                        await collection.news.wait()
            unread = collection.unread if self._clock.monotonic() < ends_at else None
            return b"".join(_take(unread, _EVENTS_PER_READ)) if unread else b""

        yield HttpStream(HttpResponse(200), read)

    def _list(self, collection: _Collection, query: dict[str, str]) -> HttpResponse:
        if "continue" not in query:
            collection.unlisted, collection.unread = deque(collection.objects.values()), deque()
        items = b",".join(_take(collection.unlisted, int(query["limit"])))
        metadata = {"resourceVersion": str(next(self._versions)), "continue": "more" * bool(collection.unlisted)}
        return HttpResponse(200, b'{"metadata":%b,"items":[%b]}' % (encode(metadata), items))

    def _bind(self, pod: Manifest, binding: Manifest) -> HttpResponse:
        if "nodeName" in pod["spec"]:
            return _CONFLICT
        pod["spec"]["nodeName"] = binding["target"]["name"]
        pod["metadata"].setdefault("annotations", {}).update(binding["metadata"]["annotations"])
        condition = {"type": "PodScheduled", "status": "True", "lastTransitionTime": timestamp(self._clock.now())}
        pod["status"] = {"conditions": [condition]}
        self._charge(pod, 1)
        self._store(PODS.plural, pod)
        self.binds += 1
        self.on_bound(pod)
        return _DONE

    def _evict(self, pod: Manifest) -> HttpResponse:
        metadata = pod["metadata"]
        if "deletionTimestamp" not in metadata:
            metadata["deletionTimestamp"] = timestamp(self._clock.now())
            self._store(PODS.plural, pod)
            asyncio.get_running_loop().call_later(GRACE_SECONDS, self._remove, PODS.plural, _key_of(pod))
            self.evictions += 1
            self.on_evicted(pod)
        return _DONE

    def _store(self, plural: str, manifest: Manifest) -> bytes:
        collection, metadata = self._collections[plural], manifest["metadata"]
        version = metadata["resourceVersion"] = str(next(self._versions))
        if is_new := "uid" not in metadata:
            metadata |= {"uid": f"{version:0>36}", "creationTimestamp": timestamp(self._clock.now())}
            if plural == PODS.plural:
                self._charge(manifest, 1)
        stored = collection.objects[_key_of(manifest)] = encode(manifest)
        _announce(collection, b"ADDED" if is_new else b"MODIFIED", stored)
        return stored

    def _remove(self, plural: str, key: tuple[str, str]) -> None:
        if stored := self._collections[plural].objects.pop(key, None):
            manifest = decode(stored)
            manifest["metadata"]["resourceVersion"] = str(next(self._versions))
            if plural == PODS.plural:
                self._charge(manifest, -1)
            _announce(self._collections[plural], b"DELETED", encode(manifest))

    def _charge(self, pod: Manifest, sign: int) -> None:
        grant = pod["metadata"].get("annotations", {}).get("moorage.dev/grant")
        for share in decode(grant)["containers"].get("main", ()) if grant else ():
            for unit, amount in ("MiB", share["memoryMiB"]), ("cores", share["cores"]), ("slots", 1):
                if used := self._used.pop(key := (share["id"], unit), 0) + sign * amount:
                    self._used[key] = used
                if sign > 0 and used > _DEVICE_LIMITS[unit]:
                    self.faults.append(f"{share['id']} gave out {used} of its {_DEVICE_LIMITS[unit]} {unit}")


def _route(request: HttpRequest) -> tuple[str, tuple[str, str], str, dict[str, str]]:
    path, _, query = request.path.partition("?")
    match = _PATH.fullmatch(path)
    assert match, path
    namespace, plural, name, subresource = match.groups("")
    return plural, (namespace, name), subresource, dict(parse_qsl(query)) if query else {}


def _key_of(manifest: Manifest) -> tuple[str, str]:
    return manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"]


def _take(items: deque[bytes], most: int) -> list[bytes]:
    return [items.popleft() for _ in range(min(most, len(items)))]


def _announce(collection: _Collection, event: bytes, stored: bytes) -> None:
    if collection.unread is not None:
        collection.unread.append(b'{"type":"%b","object":%b}\n' % (event, stored))
        collection.news.set()


def _merged(old: Any, patch: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(patch, dict)):
        return patch
    merged = old | {field: _merged(old.get(field), value) for field, value in patch.items()}
    return {field: value for field, value in merged.items() if value is not None}
