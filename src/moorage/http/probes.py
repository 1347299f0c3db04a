"""A service's probes, which anyone may call, and its metrics, which may need a token."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from ssl import SSLContext
from typing import Protocol

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from moorage.http.guard import Denied, Guard, bearer_token
from moorage.http.listening import is_loopback
from moorage.http.tls import Certificates
from moorage.kube.client import Client
from moorage.kube.reviews import UrlRight
from moorage.model.errors import InvalidInput

log = logging.getLogger(__name__)

_SCRAPE = UrlRight("get", "/metrics")
_SCRAPER_TRUSTED_SECONDS = 60  # Longer than a scrape's period, since every node's agent asks.
_READINESS_SECONDS = 1  # A check may call the API server, and strangers must not choose how often.


@dataclass(frozen=True, slots=True)
class ProbesPort:
    address: tuple[str, int] | None = None  # None takes the usual one, on loopback.
    tls: SSLContext | None = None
    guarded: bool = False

    def guard(self, client: Client) -> Guard | None:
        return Guard(client, trusted_seconds=_SCRAPER_TRUSTED_SECONDS) if self.guarded else None


def plan_probes(
    address: tuple[str, int] | None, *, guarded: bool | None, cert_file: Path | None, key_file: Path | None
) -> ProbesPort:
    """With `guarded` None, metrics need a token unless they are on loopback."""
    if bool(cert_file) != bool(key_file):
        raise InvalidInput("--metrics-tls-cert-file and --metrics-tls-key-file go together. Give both.")
    tls = Certificates(cert_file, key_file).context if cert_file and key_file else None
    exposed = address is not None and not is_loopback(address[0])
    guarded = exposed if guarded is None else guarded
    if exposed and not guarded:
        log.warning("with --metrics-auth none, whoever reaches this port can read the metrics")
    elif exposed and not tls:
        log.warning("scrapers' tokens cross the network in the clear. Give --metrics-tls-cert-file and its key")
    return ProbesPort(address, tls, guarded)


class Replica(Protocol):
    def current_term(self) -> object:
        """None unless it leads and has caught up."""

    async def why_not_ready(self) -> str: ...

    def scrape(self) -> Iterator[bytes]: ...


def probes_app(replica: Replica, guard: Guard | None = None) -> web.Application:
    """For a service that elects a leader."""

    async def leading(_request: web.Request) -> web.Response:
        return web.Response(text="leading\n") if replica.current_term() else web.Response(status=503, text="no\n")

    async def metrics(request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": CONTENT_TYPE_LATEST})
        with contextlib.suppress(ConnectionError):  # The scraper gave up.
            await response.prepare(request)
            for piece in replica.scrape() if request.method == "GET" else ():
                if piece:
                    await response.write(piece)
                await asyncio.sleep(0)
        return response

    app = monitoring_app(replica.why_not_ready, metrics, guard)
    app.router.add_get("/leader", leading)
    return app


def monitoring_app(
    why_not_ready: Callable[[], Awaitable[str]], metrics: Handler, guard: Guard | None
) -> web.Application:
    """With a guard, only a scraper gets the metrics, or the reason why the service is not ready."""
    readiness = _Readiness(why_not_ready).problem if guard else why_not_ready

    async def refusal(request: web.Request) -> Denied | None:
        try:
            if guard:
                await guard.authorize(await guard.authenticate(bearer_token(request)), _SCRAPE)
        except Denied as denied:
            return denied
        return None

    async def alive(_request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        if not (problem := await readiness()):
            return web.Response(text="ok\n")
        return web.Response(status=503, text="not ready: see the log\n" if await refusal(request) else f"{problem}\n")

    async def guarded_metrics(request: web.Request) -> web.StreamResponse:
        return denied.response() if (denied := await refusal(request)) else await metrics(request)

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", guarded_metrics)])
    return app


class _Readiness:
    """Probes that come close together share one check. Each new problem is logged, since the kubelet is not told."""

    def __init__(self, check: Callable[[], Awaitable[str]]) -> None:
        self._check = check
        self._turn = asyncio.Lock()
        self._problem, self._checked_at = "", -math.inf

    async def problem(self) -> str:
        now = asyncio.get_running_loop().time
        async with self._turn:
            if now() - self._checked_at >= _READINESS_SECONDS:
                if (problem := await self._check()) and problem != self._problem:
                    log.warning("not ready", extra={"why": problem})
                self._problem, self._checked_at = problem, now()
            return self._problem
