"""The verbs of the Kubernetes API, over types that the caller chooses."""

import asyncio
import builtins
import copy
import email.utils
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC
from pathlib import Path
from typing import Literal, TypeVar
from urllib.parse import urlencode

import msgspec

from moorage.kube import decoding
from moorage.kube.clock import Clock, SystemClock
from moorage.kube.decoding import Bookmark, Event, Page, Unreadable
from moorage.kube.errors import KubeError, Unreachable
from moorage.kube.kubeconfig import load
from moorage.kube.resources import Ref, Resource
from moorage.kube.transport import JSON, HttpRequest, HttpResponse, HttpStream, HttpTransport, Transport

T = TypeVar("T")

PAGE_SIZE = 500
REQUEST_SECONDS = 30
WATCH_SECONDS = 30  # When the server is asked to end a watch.
WATCH_GRACE_SECONDS = 10  # How much later a watch that has not ended counts as dead.
ATTEMPTS = 5
LONGEST_PAUSE_SECONDS = 10

_EVENTS_PER_TURN = 128
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}
_encode = msgspec.json.Encoder().encode


class _Anything(msgspec.Struct):
    pass


class Client:
    """Without a `namespace`, lists and watches span all namespaces, and other verbs use `default_namespace`.

    A request is sent again only after an answer which proves that it was not applied: 429, or one 401.
    """

    def __init__(self, transport: Transport, clock: Clock, default_namespace: str = "default") -> None:
        self.clock = clock
        self.default_namespace = default_namespace
        self._transport = transport
        self._checks: tuple[Callable[[], None], ...] = ()
        self._attempts = ATTEMPTS

    def impatient(self) -> "Client":
        """A client that raises at the first 429, for callers that have their own way to wait."""
        impatient = copy.copy(self)
        impatient._attempts = 1
        return impatient

    def guarded(self, check: Callable[[], None]) -> "Client":
        """A client that calls `check` right before every attempt of every write. What it raises stops the write."""
        guarded = copy.copy(self)
        guarded._checks = (*self._checks, check)
        return guarded

    async def get(self, resource: Resource, name: str, *, type: type[T], namespace: str | None = None) -> T:
        body = await self._send(HttpRequest("GET", resource.path(namespace or self.default_namespace, name)))
        return _readable(decoding.reader_for(type).item(body), resource)

    async def list(
        self,
        resource: Resource,
        *,
        type: type[T],
        namespace: str | None = None,
        label_selector: str = "",
        field_selector: str = "",
    ) -> builtins.list[T]:
        """Every object, or an error that names the first which does not fit `type`."""
        pages = self.pages(
            resource, type=type, namespace=namespace, label_selector=label_selector, field_selector=field_selector
        )
        return [_readable(item, resource) async for page in pages for item in page.items]

    async def list_each(
        self,
        resource: Resource,
        *,
        type: type[T],
        on_unreadable: Callable[[Ref, bytes, str], None],
        namespace: str | None = None,
        label_selector: str = "",
        field_selector: str = "",
    ) -> AsyncIterator[T]:
        """Every object that fits `type`. Any other goes to `on_unreadable`, with its JSON and what is wrong."""
        async for page in self.pages(
            resource, type=type, namespace=namespace, label_selector=label_selector, field_selector=field_selector
        ):
            for item in page.items:
                if isinstance(item, Unreadable):
                    on_unreadable(item.ref, item.raw, item.error)
                else:
                    yield item

    async def pages(
        self,
        resource: Resource,
        *,
        type: type[T],
        namespace: str | None = None,
        label_selector: str = "",
        field_selector: str = "",
    ) -> AsyncIterator[Page[T]]:
        """One consistent snapshot. Raises Expired if the server forgets it before the last page."""
        reader = decoding.reader_for(type)
        first = path = _query(resource.path(namespace), label_selector, field_selector, limit=PAGE_SIZE)
        while True:
            page = reader.page(await self._send(HttpRequest("GET", path)))
            yield page
            if not page.continue_token:
                return
            path = f"{first}&{urlencode({'continue': page.continue_token})}"

    async def glimpse(
        self,
        resource: Resource,
        *,
        type: type[T],
        since: str,
        namespace: str | None = None,
        label_selector: str = "",
        field_selector: str = "",
    ) -> Page[T]:
        """One page from the server's cache, which selects quickly. It may be stale, but not older than `since`."""
        options = {"resourceVersion": since, "resourceVersionMatch": "NotOlderThan", "limit": PAGE_SIZE}
        path = _query(resource.path(namespace), label_selector, field_selector, **options)
        return decoding.reader_for(type).page(await self._send(HttpRequest("GET", path)))

    async def present_version(self, resource: Resource, *, namespace: str | None = None) -> str:
        """A version that no write stored so far has passed. It costs the server one object, however many there are."""
        body = await self._send(HttpRequest("GET", _query(resource.path(namespace), "", "", limit=1)))
        return decoding.reader_for(_Anything).page(body).resource_version

    async def watch(
        self,
        resource: Resource,
        *,
        type: type[T],
        resource_version: str,
        on_event: Callable[[Event[T] | Event[Unreadable] | Bookmark], None],
        namespace: str | None = None,
        label_selector: str = "",
        field_selector: str = "",
    ) -> None:
        """Report what changes after `resource_version`, and return when the server ends the watch.

        A short watch that must end on time exposes a dead connection with no timer per event.
        """
        reader = decoding.reader_for(type)
        options = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": resource_version}
        path = _query(resource.path(namespace), label_selector, field_selector, **options, timeoutSeconds=WATCH_SECONDS)
        request, limit_seconds = HttpRequest("GET", path), WATCH_SECONDS + WATCH_GRACE_SECONDS
        for attempt in itertools.count(1):
            await self._transport.authenticate()
            try:
                async with self.clock.timeout(limit_seconds), self._transport.stream(request) as stream:
                    if stream.response.status == 200:
                        await _each_line(stream, lambda line: on_event(reader.event(line)))
                        return
            except TimeoutError:
                raise self._silent(request, limit_seconds) from None
            await self._pause_or_raise(stream.response, attempt)

    async def create(
        self, resource: Resource, body: object, *, namespace: str | None = None, dry_run: bool = False
    ) -> bytes:
        """A dry run goes through admission and answers with what would be stored, and stores nothing."""
        path = resource.path(namespace or self.default_namespace)
        return await self._write("POST", f"{path}?dryRun=All" if dry_run else path, body)

    async def replace(
        self, resource: Resource, name: str, body: object, *, namespace: str | None = None, subresource: str = ""
    ) -> bytes:
        return await self._write("PUT", resource.path(namespace or self.default_namespace, name, subresource), body)

    async def patch(
        self,
        resource: Resource,
        name: str,
        body: object,
        *,
        namespace: str | None = None,
        subresource: str = "",
        strategy: Literal["merge", "strategic", "json"] = "merge",
    ) -> bytes:
        path = resource.path(namespace or self.default_namespace, name, subresource)
        return await self._write("PATCH", path, body, _PATCH_TYPES[strategy])

    async def delete(
        self,
        resource: Resource,
        name: str,
        *,
        namespace: str | None = None,
        uid: str = "",
        grace_seconds: int | None = None,
    ) -> None:
        """With `uid`, another object of the same name is spared and Conflict is raised."""
        options: dict[str, object] = {"preconditions": {"uid": uid}} if uid else {}
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        await self._write("DELETE", resource.path(namespace or self.default_namespace, name), options)

    async def post(
        self, resource: Resource, name: str, subresource: str, body: object, *, namespace: str | None = None
    ) -> bytes:
        """Act on an object through a subresource, such as a pod's binding or eviction."""
        return await self._write("POST", resource.path(namespace or self.default_namespace, name, subresource), body)

    async def _write(self, method: str, path: str, body: object, content_type: str = JSON) -> bytes:
        encoded = body if isinstance(body, bytes) else _encode(body)  # Bytes are JSON already.
        return await self._send(HttpRequest(method, path, encoded, content_type), self._checks)

    async def _send(self, request: HttpRequest, checks: tuple[Callable[[], None], ...] = ()) -> bytes:
        attempt = 1
        while True:
            await self._transport.authenticate()
            for check in checks:
                check()
            try:
                async with self.clock.timeout(REQUEST_SECONDS):
                    response = await self._transport.send(request)
            except TimeoutError:
                raise self._silent(request, REQUEST_SECONDS) from None
            if 200 <= response.status < 300:
                return response.body
            await self._pause_or_raise(response, attempt)
            attempt += 1

    async def _pause_or_raise(self, response: HttpResponse, attempt: int) -> None:
        """Return when the request should be sent again."""
        if response.status == 401 and attempt == 1:
            return  # The transport renews its credentials first.
        if response.status != 429 or attempt >= self._attempts:
            raise decoding.failure(response.status, response.body)
        await self.clock.sleep(min(self._seconds_asked(response.retry_after), LONGEST_PAUSE_SECONDS))

    def _seconds_asked(self, retry_after: str) -> float:
        if retry_after.isdecimal():
            return float(retry_after)
        try:
            date = email.utils.parsedate_to_datetime(retry_after)
        except ValueError:
            return 1
        return max(0, (date.replace(tzinfo=date.tzinfo or UTC) - self.clock.now()).total_seconds())

    def _silent(self, request: HttpRequest, seconds: float) -> Unreachable:
        action = f"{request.method} {request.path.partition('?')[0]}"
        return Unreachable(f"the API server at {self._transport.server} did not finish {action} in {seconds} s.")


@asynccontextmanager
async def connect(kubeconfig: Path | None = None, context: str | None = None) -> AsyncIterator[Client]:
    """A client for the cluster that `kubeconfig.load` finds. Bad credentials fail here; the server is not called."""
    config, clock = load(kubeconfig, context), SystemClock()
    transport = HttpTransport(config, clock)
    try:
        await transport.authenticate()
        yield Client(transport, clock, config.namespace)
    finally:
        await transport.close()


def _query(path: str, label_selector: str, field_selector: str, **options: object) -> str:
    options |= {"labelSelector": label_selector, "fieldSelector": field_selector}
    return f"{path}?{urlencode({key: value for key, value in options.items() if value})}"


def _readable(item: T | Unreadable, resource: Resource) -> T:
    if isinstance(item, Unreadable):
        raise KubeError(f"cannot read {resource} {item.ref}: {item.error}")
    return item


async def _each_line(stream: HttpStream, on_line: Callable[[bytes], None]) -> None:
    """Lines may be of any length. One that the end of the stream cuts short is dropped."""
    unfinished: list[bytes] = []
    count = 0
    while chunk := await stream.read():
        *lines, rest = chunk.split(b"\n")
        if lines and unfinished:
            lines[0] = b"".join((*unfinished, lines[0]))
            unfinished.clear()
        if rest:
            unfinished.append(rest)
        for line in filter(None, lines):
            on_line(line)
            count += 1
            if count % _EVENTS_PER_TURN == 0:
                await asyncio.sleep(0)  # A backlog must not starve lease renewals.
