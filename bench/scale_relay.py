"""A relay before the API server that can make a client list everything again.

It passes all bytes on unchanged, except that it can refuse a watch as a server does that has forgotten its history.
A real one cannot be told to forget without a restart, which would stop the Lease's renewals too.
"""

import asyncio
import contextlib
import re
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from yarl import URL

from moorage.kube.client import PAGE_SIZE
from moorage.kube.resources import Resource
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.credentials import write_private
from moorage.sandbox.processes import LOOPBACK
from moorage.sandbox.tasks import run_together

_CHUNK_BYTES = 1 << 18
_WATCH = re.compile(rb"GET (/[^ ?]+)\?watch=true")
_LIST_PAGE = re.compile(rb"GET (/[^ ?]+)\?limit=")

_EXPIRED = b"HTTP/1.1 410 Gone\r\nContent-Length: 0\r\n\r\n"


class Relay:
    kubeconfig: Path  # Names the relay as the server.

    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._trust = ssl.create_default_context(cafile=plane.credentials.ca_file)
        self._watches: dict[asyncio.StreamWriter, bytes] = {}  # Paths, by connection.
        self._to_expire: set[bytes] = set()
        self._pages: Counter[bytes] = Counter()  # Of lists, by path.
        self._pages_at_watch: Counter[bytes] = Counter()  # When the latest watch began.
        self._connections: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        credentials = self._plane.credentials
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(credentials.serving_certificate_file, credentials.serving_key_file)
        server = await asyncio.start_server(self._accept, LOOPBACK, 0, ssl=tls)
        address = f"https://{LOOPBACK}:{server.sockets[0].getsockname()[1]}"
        self.kubeconfig = write_private(self._plane.directory / "relay-kubeconfig", credentials.kubeconfig(address))
        try:
            yield
        finally:
            server.close()
            for connection in self._connections:
                connection.cancel()
            await asyncio.gather(*self._connections, return_exceptions=True)

    def expire_watches(self) -> None:
        """Cut every watch, and refuse to resume it."""
        self._pages.clear()
        self._pages_at_watch.clear()
        self._to_expire = set(self._watches.values())
        for client in list(self._watches):
            client.transport.abort()

    def has_relisted(self, resource: Resource, objects: int) -> bool:
        """Whether a watch has begun after the pages of at least so many objects were asked for."""
        return self._pages_at_watch[resource.path().encode()] * PAGE_SIZE >= objects

    def _accept(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        self._connections.add(task := asyncio.create_task(self._relay(from_client, to_client)))
        task.add_done_callback(self._connections.discard)

    async def _relay(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        server = URL(self._plane.server)
        with contextlib.suppress(OSError, EOFError), contextlib.ExitStack() as stack:
            stack.callback(self._watches.pop, to_client, None)
            stack.callback(to_client.transport.abort)
            from_server, to_server = await asyncio.open_connection(server.host, server.port, ssl=self._trust)
            stack.callback(to_server.transport.abort)
            requests = _copy(from_client, to_server, lambda chunk: self._inspect(to_client, chunk))
            await run_together([requests, _copy(from_server, to_client, lambda chunk: chunk)])

    def _inspect(self, client: asyncio.StreamWriter, request: bytes) -> bytes:
        """A GET is sent in one piece, and only once the connection's last answer has ended."""
        self._watches.pop(client, None)
        if page := _LIST_PAGE.match(request):
            self._pages[page[1]] += 1
        if watch := _WATCH.match(request):
            self._watches[client] = watch[1]
            self._pages_at_watch[watch[1]] = self._pages[watch[1]]
            if watch[1] in self._to_expire:
                self._to_expire.remove(watch[1])
                client.write(_EXPIRED)
                return b""
        return request


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter, edit: Callable[[bytes], bytes]) -> None:
    while (chunk := await source.read(_CHUNK_BYTES)) and not sink.is_closing():
        sink.write(edit(chunk))
        await sink.drain()
    raise EOFError
