"""A simulated API server behind the Transport interface, for faults and timing that a real one cannot be told to have.

    api = FakeApi(clock)
    wire = api.transport("a")
    client = Client(wire, clock)
    api.put(NODES, {"metadata": {"name": "n1"}})
    wire.lose_answer(method="POST", path="/binding")

It validates nothing, fills in no defaults and knows no finalizers. tests/kube/test_fake_api.py holds what it does
model to the answers of a real kube-apiserver.
"""

import asyncio
import base64
import bisect
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote, unquote_plus

from msgspec.json import decode, encode

from moorage.kube.errors import ApiError, Unreachable
from moorage.kube.resources import BUDGETS, INSTANCES, PODS, TOKEN_REVIEWS
from moorage.kube.transport import HttpResponse, HttpStream

_PATH = re.compile(
    r"(?:/api|/apis/([^/]+))/[^/]+(?:/namespaces/([^/]+)(?=/))?/([^/]+)(?:/([^/]+))?(?:/(status|binding|eviction))?"
)
_TERM = re.compile(r"([^=!]+)(!=|==?)(.*)")
_KEY_TERM = re.compile(r"(!?)([-\w./]+)")
_API_AUDIENCE = "https://kubernetes.default.svc"


class Request(NamedTuple):
    client: str
    method: str
    path: str  # With its query.
    time: float
    body: Any  # Decoded.


class Change(NamedTuple):
    """One commit. The objects are the stored ones, so they must not be changed."""

    plural: str
    old: dict | None
    new: dict | None
    writer: str  # The name of a transport. Empty for what a test does directly.


class FakeApi:
    def __init__(self, clock):
        self.clock = clock
        self.requests = []  # Everything that clients sent, whatever became of it.
        self.on_commit = []  # Called with no arguments after each change. What they raise fails `run_virtual`.
        self.on_change = []  # The same, called with the Change.
        self.missing = set()  # Resources that answer 404, as a CRD that is not installed.
        self._objects = defaultdict(dict)  # kind: {(namespace, name): object}. Objects are replaced, never changed.
        self._history = defaultdict(list)  # kind: [(version, before, after)]
        self._version = self._oldest_version = 1
        self._later_pages = {}
        self._tokens = {}
        self._serial = itertools.count(1)
        self._sleepers = defaultdict(list)  # kind: futures that its next change completes.
        self._writer = ""

    def transport(self, name="a"):
        return FakeTransport(self, name)

    # What tests do directly, free of faults and preconditions. A namespace left out is "default".

    def put(self, resource, obj):
        """Create or replace, status included, and return what was stored. Another uid makes it a new object."""
        obj = _copy(obj)
        metadata = obj["metadata"]
        key = _key(resource, metadata["name"], metadata.get("namespace"))
        old = self._objects[_kind(resource)].get(key)
        if old and metadata.get("uid") not in (None, old["metadata"]["uid"]):
            self._commit(_kind(resource), key, None)
        return _copy(self._commit(_kind(resource), key, obj))

    def remove(self, resource, name, namespace=None):
        self._commit(_kind(resource), _key(resource, name, namespace), None)

    def get(self, resource, name, namespace=None):
        """A copy of the object, or None."""
        return _copy(self._objects[_kind(resource)].get(_key(resource, name, namespace)))

    def all(self, resource):
        return _copy(list(self._objects[_kind(resource)].values()))

    def stored(self, resource):
        """The objects themselves, by (namespace, name). Quick, and only for reading."""
        return self._objects[_kind(resource)]

    def patch(self, resource, name, patch, namespace=None):
        """Merge into any part of an object, status included. Conditions merge by their type."""
        key = _key(resource, name, namespace)
        self._commit(_kind(resource), key, _merge(self.stored(resource)[key], _copy(patch), strategic=True))

    def delete(self, resource, name, namespace=None):
        """As a user would: unlike `remove`, it leaves a running pod terminating."""
        key = _key(resource, name, namespace)
        self._delete(_kind(resource), key, self.stored(resource)[key], {})

    def token(self, pod=None, *, audience=_API_AUDIENCE, seconds=3600, namespace="default"):
        """A service account's token, bound to the pod that has this name now."""
        claims = {"exp": self.clock.now().timestamp() + seconds, "aud": audience, "jti": next(self._serial)}
        token = f"header.{base64.urlsafe_b64encode(encode(claims)).decode().rstrip('=')}.signature"
        self._tokens[token] = claims, (namespace, pod), pod and self.get(PODS, pod, namespace)["metadata"]["uid"]
        return token

    def expire_history(self):
        """Answer 410 to every watch and paged list that has begun, and to any watch from a version seen so far."""
        self._version = self._oldest_version = self._version + 1
        self._later_pages.clear()
        self._wake()

    # The server.

    def _commit(self, kind, key, new):
        old = self._objects[kind].get(key)
        if new is not None:
            born = old["metadata"] if old else {"uid": f"uid-{next(self._serial)}", "creationTimestamp": self._now()}
            metadata = {"uid": born["uid"], "creationTimestamp": born["creationTimestamp"]} | new["metadata"]
            metadata |= {"name": key[1], "resourceVersion": born.get("resourceVersion")}
            new = new | {"metadata": metadata | ({"namespace": key[0]} if key[0] else {})}
            if kind == _kind(INSTANCES):
                new["metadata"]["generation"] = born.get("generation", 0) + (not old or old["spec"] != new["spec"])
            if new == old:
                return old
            new = self._objects[kind][key] = _at_version(new, self._version + 1)
        else:
            del self._objects[kind][key]
        self._version += 1
        self._history[kind].append((self._version, old, new))
        self._wake(kind)
        try:
            for callback in self.on_change:
                callback(Change(kind[1], old, new, self._writer))
            for callback in self.on_commit:
                callback()
        except Exception as error:  # Tell the loop too, because the code under test may swallow this.
            asyncio.get_running_loop().call_exception_handler({"message": "on_commit failed", "exception": error})
            raise
        return new

    def _wake(self, kind=None):
        for each in [kind] if kind else list(self._sleepers):
            for sleeper in self._sleepers.pop(each, ()):
                _complete(sleeper)

    async def _news(self, kind=None, seconds=None):
        """Wait for a change to objects of this kind, or to the state of a wire or the server."""
        loop = asyncio.get_running_loop()
        self._sleepers[kind].append(sleeper := loop.create_future())
        timer = seconds and loop.call_later(seconds, _complete, sleeper)
        try:
            await sleeper
        finally:
            if timer:
                timer.cancel()

    def _now(self):
        return self.clock.now().strftime("%Y-%m-%dT%H:%M:%SZ")

    def _route(self, request):
        path, _, query = request.path.partition("?")
        group, namespace, plural, name, subresource = _segments(path)
        if (group, plural) in map(_kind, self.missing):
            raise ApiError(404, "NotFound", "the server could not find the requested resource")
        return (group, plural), (namespace, name), subresource, dict(map(_parameter, filter(None, query.split("&"))))

    def _handle(self, request, writer):
        self._writer = writer
        try:
            kind, key, subresource, query = self._route(request)
            body = request.body and decode(request.body)
            if key[1]:
                answer = self._act_on_object(request, kind, key, subresource, body)
            elif kind == _kind(TOKEN_REVIEWS):
                answer = body | {"status": self._review(**body["spec"])}
            elif request.method == "POST":
                answer = self._create(kind, key[0], body)
            else:
                answer = self._list(kind, key[0], query)
        except ApiError as error:
            return _failure(error)
        finally:
            self._writer = ""
        return HttpResponse(201 if request.method == "POST" else 200, encode(answer))

    def _review(self, token, audiences):
        audiences = audiences or [_API_AUDIENCE]
        if token not in self._tokens:
            return {"user": {}, "error": "invalid bearer token"}
        claims, (namespace, pod), uid = self._tokens[token]
        pod_is_gone = pod and _field(self._objects[_kind(PODS)].get((namespace, pod)), "metadata.uid") != uid
        if pod_is_gone or claims["aud"] not in audiences or claims["exp"] <= self.clock.now().timestamp():
            return {"user": {}, "error": "invalid bearer token"}
        extra = {"authentication.kubernetes.io/pod-name": [pod], "authentication.kubernetes.io/pod-uid": [uid]}
        user = {"username": f"system:serviceaccount:{namespace}:default", "extra": extra if pod else {}}
        return {"authenticated": True, "audiences": [claims["aud"]], "user": user}

    def _list(self, kind, namespace, query):
        if "continue" not in query:
            matches = _selector(namespace, query)
            version, items = self._version, [obj for _, obj in sorted(self._objects[kind].items()) if matches(obj)]
        elif query["continue"] in self._later_pages:
            version, items = self._later_pages[query["continue"]]
        else:
            raise ApiError(410, "Expired", "the provided continue parameter is too old")
        limit, metadata = int(query.get("limit", len(items))), {"resourceVersion": str(version)}
        if len(items) > limit:
            metadata["continue"] = f"page={next(self._serial)}"
            self._later_pages[metadata["continue"]] = version, items[limit:]
        return {"metadata": metadata, "items": items[:limit]}

    def _create(self, kind, namespace, body):
        name = body["metadata"].get("name") or f"{body['metadata']['generateName']}{next(self._serial)}"
        if (namespace, name) in self._objects[kind]:
            raise ApiError(409, "AlreadyExists", f'{kind[1]} "{name}" already exists')
        return self._commit(kind, (namespace, name), body)

    def _act_on_object(self, request, kind, key, subresource, body):
        old = self._objects[kind].get(key)
        if old is None:
            raise ApiError(404, "NotFound", f'{kind[1]} "{key[1]}" not found')
        if request.method == "GET":
            return old
        if subresource == "eviction":
            return self._evict(kind, key, old, body.get("deleteOptions") or {})
        if request.method == "DELETE":
            return self._delete(kind, key, old, body or {})
        if request.content_type == "application/json-patch+json":
            raise ApiError(415, "UnsupportedMediaType", "the simulated server takes no JSON Patch")
        _require(body.get("metadata", {}), old)
        if subresource == "binding":
            self._commit(kind, key, _bound(old, body, self._now()))
            return {"kind": "Status", "status": "Success", "code": 201}
        new = body if request.method == "PUT" else _merge(old, body, "strategic" in request.content_type)
        if subresource:
            new = new | {"metadata": old["metadata"]}
        kept = "spec" if subresource else "status"
        new = {field: value for field, value in (new | {kept: old.get(kept)}).items() if value is not None}
        return self._commit(kind, key, new)

    def _evict(self, kind, key, pod, options):
        """Every pod counts as ready, and budgets select by matchLabels. The test plays their controller."""
        _require(options.get("preconditions", {}), pod)
        labels, dry_run = pod["metadata"].get("labels", {}).items(), options.get("dryRun")
        for (namespace, name), budget in list(self._objects[_kind(BUDGETS)].items()):
            covers = namespace == key[0] and budget["spec"]["selector"].get("matchLabels", {}).items() <= labels
            if covers and not _field(pod, "metadata.deletionTimestamp"):
                if not (allowed := _field(budget, "status.disruptionsAllowed")):
                    raise ApiError(429, "TooManyRequests", f"the disruption budget {name} allows no eviction")
                if not dry_run:
                    status = {"disruptionsAllowed": allowed - 1, "disruptedPods": {key[1]: self._now()}}
                    self._commit(_kind(BUDGETS), (namespace, name), _merge(budget, {"status": status}, False))
        return pod if dry_run else self._delete(kind, key, pod, options)

    def _delete(self, kind, key, old, options):
        """A running pod only starts to terminate. The test plays its kubelet, with `remove`."""
        _require(options.get("preconditions", {}), old)
        running = _field(old, "spec.nodeName") and _field(old, "status.phase") not in ("Succeeded", "Failed")
        if kind == _kind(PODS) and running and options.get("gracePeriodSeconds") != 0:
            return self._commit(kind, key, old | {"metadata": {"deletionTimestamp": self._now()} | old["metadata"]})
        self._commit(kind, key, None)
        return old


class _Watch:
    def __init__(self, wire, request):
        self._wire, self._api = wire, wire.api
        self.kind, (namespace, _), _, query = self._api._route(request)
        self._matches = _selector(namespace, query)
        self._from_version = int(query["resourceVersion"])
        self._read_up_to = bisect.bisect(self._api._history[self.kind], self._from_version, key=lambda entry: entry[0])
        self._ends_at = self._api.clock.monotonic() + int(query["timeoutSeconds"])
        self._ended = False
        self.broken = False

    async def read(self):
        api, wire = self._api, self._wire
        while not self._ended:
            await wire._cross()
            if self.broken:
                raise Unreachable(f"no answer from the API server at {wire.server}: the watch was reset")
            seconds_left = self._ends_at - api.clock.monotonic()
            self._ended = seconds_left < 1e-6 or self.kind in map(_kind, api.missing)
            if not wire._held & {None, self.kind} and (events := list(self._events())):
                return b"".join(encode({"type": type, "object": obj}) + b"\n" for type, obj in events)
            if not self._ended:
                await api._news(self.kind, seconds_left)
        return b""

    def _events(self):
        if self._from_version < self._api._oldest_version:
            self._ended = True
            yield "ERROR", _status(ApiError(410, "Expired", f"too old resource version: {self._from_version}"))
            return
        history = self._api._history[self.kind]
        for version, before, after in history[self._read_up_to :]:
            matched = before and self._matches(before)
            if after and self._matches(after):
                yield "MODIFIED" if matched else "ADDED", after
            elif matched:
                yield "DELETED", _at_version(before, version)
        self._read_up_to = len(history)
        if self._ended:
            yield "BOOKMARK", {"metadata": {"resourceVersion": str(self._api._version)}}


@dataclass
class _Fault:
    act: Callable
    times: float = 1
    method: str = ""
    path: str = ""


class FakeTransport:
    """One client's connection.

    The faults that take `**which` hit the next `times` requests (1; math.inf for all until `heal`) that have the
    given `method` and whose path and query contain `path`.
    """

    server = "https://simulated.invalid"

    def __init__(self, api, name):
        self.api = api
        self.name = name
        self.latency = 0.0  # Seconds in each direction.
        self._faults = []
        self._held = set()
        self._watches = []
        self._partition = None

    def hold(self, resource=None):
        """Keep back watch events, of one resource or of all. Lists still show the present."""
        self._held.add(resource and _kind(resource))

    def release(self, resource=None):
        self._held -= {_kind(resource)} if resource else self._held.copy()
        self.api._wake()

    def break_watches(self, resource=None):
        """Reset the open watches. Their undelivered events stay in the history."""
        for watch in self._watches:
            watch.broken |= resource is None or watch.kind == _kind(resource)
        self.api._wake()

    def partition(self, *, hang=False):
        """Fail all traffic at once or, with `hang`, stall it until `heal`."""
        self._partition = "hang" if hang else "fail"
        self.api._wake()

    def heal(self):
        """End the partition, the holds and the faults that are left."""
        self._partition = None
        self._faults.clear()
        self.release()

    def lose_request(self, **which):
        self._faults.append(_Fault(lambda _: None, **which))

    def lose_answer(self, **which):
        """Apply the request, but raise Unreachable."""

        def apply(request):
            self.api._handle(request, self.name)

        self._faults.append(_Fault(apply, **which))

    def apply_late(self, seconds, **which):
        """Raise Unreachable now, and apply the request after `seconds`."""

        def defer(request):
            asyncio.get_running_loop().call_later(seconds, self.api._handle, request, self.name)

        self._faults.append(_Fault(defer, **which))

    def answer(self, status, *, retry_after="", **which):
        """Answer with this status, and apply nothing."""
        body = encode(_status(ApiError(status, "Injected", "the test chose this answer")))
        self._faults.append(_Fault(lambda _: HttpResponse(status, body, retry_after), **which))

    async def authenticate(self):
        """There are no credentials to renew."""

    async def send(self, request):
        response = await self._arrive(request) or self.api._handle(request, self.name)
        await self._cross()
        return response

    @asynccontextmanager
    async def stream(self, request):
        response = await self._arrive(request)
        try:
            watch = _Watch(self, request)
        except ApiError as error:
            response = response or _failure(error)
        if response:
            yield HttpStream(response, None)
            return
        self._watches.append(watch)
        try:
            yield HttpStream(HttpResponse(200), watch.read)
        finally:
            self._watches.remove(watch)

    async def _arrive(self, request):
        """Carry a request to the server. Returns an injected answer, if any."""
        body = request.body and decode(request.body)
        self.api.requests.append(Request(self.name, request.method, request.path, self.api.clock.monotonic(), body))
        await self._cross()
        for fault in self._faults:
            if fault.times > 0 and fault.method in ("", request.method) and fault.path in request.path:
                fault.times -= 1
                if response := fault.act(request):
                    return response
                raise Unreachable(f"no answer from the API server at {self.server}: connection reset")
        return None

    async def _cross(self):
        await self.api.clock.sleep(self.latency)
        while self._partition == "hang":
            await self.api._news()
        if self._partition:
            raise Unreachable(f"cannot reach the API server at {self.server}: the network is partitioned")


@functools.lru_cache(4096)
def _segments(path):
    return tuple(map(unquote, _PATH.fullmatch(path).groups("")))


@functools.lru_cache(4096)
def _parameter(text):
    return tuple(map(unquote_plus, text.split("=", 1)))


def _complete(future):
    if not future.done():
        future.set_result(None)


def _kind(resource):
    return resource.group, resource.plural


def _key(resource, name, namespace):
    return (namespace or "default") if resource.namespaced else "", name


def _copy(value):
    return decode(encode(value))


def _at_version(obj, version):
    return obj | {"metadata": obj["metadata"] | {"resourceVersion": str(version)}}


def _status(error):
    return {
        "kind": "Status",
        "status": "Failure",
        "code": error.status,
        "reason": error.reason,
        "message": error.message,
    }


def _failure(error):
    return HttpResponse(error.status, encode(_status(error)))


def _field(obj, path):
    for step in path.split("."):
        obj = obj.get(step) if isinstance(obj, dict) else None
    return obj or ""


def _selector(namespace, query):
    return _compiled(namespace, query.get("labelSelector", ""), query.get("fieldSelector", ""))


@functools.lru_cache(4096)
def _compiled(namespace, label_selector, field_selector):
    def terms(texts):
        found = [_TERM.fullmatch(term) for term in texts if term]
        if not all(found):
            raise ApiError(400, "BadRequest", f"the simulated server knows only = and != in selectors: {texts}")
        return [(term[1], term[2] != "!=", term[3]) for term in found]

    def has_labels(own):
        by_value = all((own.get(key) == value) == equal for key, equal, value in labels)
        return by_value and all((key in own) == present for key, present in keys)

    written = label_selector.split(",")
    keys = [(term[2], not term[1]) for term in map(_KEY_TERM.fullmatch, written) if term]
    labels = terms([term for term in written if not _KEY_TERM.fullmatch(term)])
    fields = terms(field_selector.split(","))
    return lambda obj: (
        namespace in ("", obj["metadata"].get("namespace"))
        and (not fields or all((_field(obj, path) == value) == equal for path, equal, value in fields))
        and (not label_selector or has_labels(obj["metadata"].get("labels", {})))
    )


def _require(expected, obj):
    for field in ("uid", "resourceVersion"):
        if expected.get(field) and expected[field] != obj["metadata"][field]:
            raise ApiError(409, "Conflict", f"precondition failed: {field} is not {expected[field]}")


def _merge(old, patch, strategic):
    if not isinstance(patch, dict):
        return patch
    new = dict(old) if isinstance(old, dict) else {}
    for field, value in patch.items():
        if value is None:
            new.pop(field, None)
        elif strategic and field == "conditions":
            by_type = _merge({c["type"]: c for c in new.get(field, [])}, {c["type"]: c for c in value}, False)
            new[field] = list(by_type.values())
        else:
            new[field] = _merge(new.get(field), value, strategic)
    return new


def _bound(pod, binding, now):
    obstacles = {
        "metadata.deletionTimestamp": "is being deleted, cannot be assigned to a host",
        "spec.nodeName": f'is already assigned to node "{_field(pod, "spec.nodeName")}"',
        "spec.schedulingGates": "has non-empty .spec.schedulingGates",
    }
    for path, problem in obstacles.items():
        if _field(pod, path):
            raise ApiError(409, "Conflict", f"pod {pod['metadata']['name']} {problem}")
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": now, "reason": None, "message": None}
    patch = {"spec": {"nodeName": binding["target"]["name"]}, "status": {"conditions": [scheduled]}}
    if annotations := binding["metadata"].get("annotations"):
        patch["metadata"] = {"annotations": annotations}
    return _merge(pod, patch, strategic=True)
