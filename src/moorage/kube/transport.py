"""HTTP to one API server. Timeouts, retries and the meaning of a status belong to the client."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol

import aiohttp
from msgspec import Struct
from yarl import URL

from moorage.kube.clock import Clock
from moorage.kube.credentials import Authenticator
from moorage.kube.errors import Unreachable
from moorage.kube.kubeconfig import Config

JSON = "application/json"

_IDLE_SECONDS = 30  # Under the usual limits of load balancers, so that they seldom close a connection first.
_READ_BUFFER_BYTES = 1 << 20
_NO_ANSWER = (aiohttp.ClientError, OSError)


class HttpRequest(Struct, frozen=True, gc=False):
    method: str
    path: str  # With its query, and already quoted.
    body: bytes | None = None
    content_type: str = JSON


class HttpResponse(Struct, frozen=True, gc=False):
    status: int
    body: bytes = b""
    retry_after: str = ""


class HttpStream(Struct, frozen=True):
    """An answer whose body is still arriving. On failure, `response` holds all of it."""

    response: HttpResponse
    read: Callable[[], Awaitable[bytes]]  # Waits for more of the body. Empty at its end.


class Transport(Protocol):
    """Sends a write at most once, lets no request wait for another, and raises Unreachable for no answer."""

    @property
    def server(self) -> str: ...

    async def authenticate(self) -> None:
        """Renew stale credentials. Called before each request, so that sending itself never waits for them."""

    async def send(self, request: HttpRequest) -> HttpResponse: ...

    def stream(self, request: HttpRequest) -> AbstractAsyncContextManager[HttpStream]: ...


class HttpTransport:
    def __init__(self, config: Config, clock: Clock) -> None:
        self.server = config.cluster.server
        self._server_name = config.cluster.tls_server_name or None
        self._proxy = URL(config.cluster.proxy_url) if config.cluster.proxy_url else None
        self._authenticator = Authenticator(config, clock)
        self._session = aiohttp.ClientSession(
            # No limit: callers bound their own concurrency, and a lease renewal must never wait behind binds.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=None),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=_READ_BUFFER_BYTES,
        )

    async def close(self) -> None:
        await self._authenticator.close()
        await self._session.close()

    async def authenticate(self) -> None:
        if self._authenticator.stale():
            await self._authenticator.renew()

    async def send(self, request: HttpRequest) -> HttpResponse:
        try:
            return await _read_whole(await self._open(request))
        except _NO_ANSWER as error:
            raise self._unreachable(error) from error

    @asynccontextmanager
    async def stream(self, request: HttpRequest) -> AsyncIterator[HttpStream]:
        try:
            answer = await self._open(request)
            head = HttpResponse(200) if answer.status == 200 else await _read_whole(answer)
        except _NO_ANSWER as error:
            raise self._unreachable(error) from error
        async with answer:
            yield HttpStream(head, functools.partial(self._read_more, answer))

    async def _read_more(self, answer: aiohttp.ClientResponse) -> bytes:
        try:
            return await answer.content.readany()
        except _NO_ANSWER as error:
            raise self._unreachable(error) from error

    async def _open(self, request: HttpRequest) -> aiohttp.ClientResponse:
        access = self._authenticator.access
        answer = await self._session.request(
            request.method,
            URL(self.server + request.path, encoded=True),
            data=request.body,
            headers=access.headers
            if request.body is None
            else (*access.headers, ("Content-Type", request.content_type)),
            ssl=access.tls,
            server_hostname=self._server_name,
            proxy=self._proxy,
            allow_redirects=False,
            middlewares=(self._never_resend,) if request.method in ("PUT", "DELETE") else None,
        )
        if answer.status == 401:
            self._authenticator.refused(access)
        return answer

    async def _never_resend(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Hide a dropped connection from aiohttp, which would send a PUT or DELETE again behind the caller's back."""
        try:
            return await send(request)
        except _NO_ANSWER as error:
            raise self._unreachable(error) from error

    def _unreachable(self, error: Exception) -> Unreachable:
        route = f"{self.server} (through the proxy {self._proxy.origin()})" if self._proxy else self.server
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return Unreachable(
                f"cannot trust the API server at {route}: {error.certificate_error}. "
                "Check certificate-authority and tls-server-name in the kubeconfig."
            )
        if isinstance(error, aiohttp.ClientConnectorError):
            return Unreachable(
                f"cannot reach the API server at {route}: {_describe(error.os_error)}. "
                "Check that the cluster is running and that the kubeconfig names the right one."
            )
        if isinstance(error, aiohttp.ClientResponseError):  # Its own text holds the proxy's password.
            return Unreachable(f"no answer from the API server at {route}: {error.status} {error.message}")
        return Unreachable(f"no answer from the API server at {route}: {_describe(error)}")


async def _read_whole(answer: aiohttp.ClientResponse) -> HttpResponse:
    return HttpResponse(answer.status, await answer.read(), answer.headers.get("Retry-After", ""))


def _describe(error: Exception) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    return str(error) or type(error).__name__
