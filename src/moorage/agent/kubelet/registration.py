"""Keeps one resource's socket served, and the kubelet watching it."""

import asyncio
import contextlib
import hashlib
import logging
import socket
import time
from collections.abc import Callable
from pathlib import Path

import grpc

from moorage.agent.kubelet import wire
from moorage.agent.kubelet.desk import Desk
from moorage.agent.kubelet.service import Service

log = logging.getLogger(__name__)

# A restarted kubelet waits about a second for its plugins, and then kills pods. Its watch ends when it stops, so the
# quick polling is only needed from then on.
_QUICK_POLL = 0.05
_IDLE_POLL = 0.5
_FIRST_PATIENCE = 0.25
_MOST_PATIENCE = 8.0
_REGISTER_SECONDS = 5.0

_CHANNEL_OPTIONS = (
    ("grpc.use_local_subchannel_pool", 1),  # Or a new channel would inherit the backoff of a failed one.
    ("grpc.default_authority", "localhost"),
    ("grpc.enable_http_proxy", 0),
)

_Identity = tuple[int, int] | None


class Plugin:
    def __init__(self, resource: str, directory: Path, desk: Desk, on_watch: Callable[[], None]) -> None:
        self.service = Service(resource, desk, self._watch_changed)
        self._on_watch = on_watch
        # A socket's path may have 107 bytes, and a resource's name 317.
        self._socket = directory / f"moorage-{hashlib.sha256(resource.encode()).hexdigest()[:12]}.sock"
        self._kubelet_socket = directory / wire.KUBELET_SOCKET
        self._server: grpc.aio.Server | None = None
        self._serving: _Identity = None
        self._kubelet: _Identity = None
        self._watches_before = 0  # Only a later watch answers the wish to register.
        self._not_before = 0.0
        self._patience = _FIRST_PATIENCE
        self._wake = asyncio.Event()
        self._complaint = ""

    def register_again(self) -> None:
        self._watches_before = self.service.watches
        self._not_before, self._patience = 0.0, _FIRST_PATIENCE
        self._wake.set()

    async def run(self) -> None:
        try:
            while True:
                self._wake.clear()
                try:
                    await self._tend()
                except (OSError, RuntimeError) as error:
                    self._complain(f"cannot serve {self._socket}: {error}")
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_IDLE_POLL if self._settled else _QUICK_POLL):
                        await self._wake.wait()
        finally:
            await self._stop()

    @property
    def _settled(self) -> bool:
        return self.service.watched and self.service.watches > self._watches_before

    async def _tend(self) -> None:
        if (kubelet := _identity(self._kubelet_socket)) != self._kubelet:
            self._kubelet = kubelet
            self.register_again()
        if self._server and _identity(self._socket) != self._serving:
            await self._stop()
            self.register_again()
        if self._settled:
            self._complaint = ""
            if time.monotonic() >= self._not_before:
                self._patience = _FIRST_PATIENCE
        elif time.monotonic() >= self._not_before:
            if _listens(self._kubelet_socket):
                await self._attempt()
            else:
                self._complain(f"waiting for the kubelet at {self._kubelet_socket}")

    async def _attempt(self) -> None:
        # A server that is up stays up: while the kubelet has no connection, it rejects new pods for good.
        try:
            if not self._server:
                await self._serve()
            await self._register()
        except grpc.aio.AioRpcError as error:
            self._complain(f"the kubelet did not accept the registration: {error.details()}")
            await self._stop()  # It may be refusing a second connection to the same socket.
        finally:
            self._not_before = time.monotonic() + self._patience
            self._patience = min(2 * self._patience, _MOST_PATIENCE)

    async def _serve(self) -> None:
        self._socket.unlink(missing_ok=True)
        server = grpc.aio.server(handlers=[self.service.handler()])
        server.add_insecure_port(f"unix:{self._socket}")
        self._server, self._serving = server, _identity(self._socket)
        await server.start()

    async def _register(self) -> None:
        request = wire.RegisterRequest(
            version=wire.VERSION,
            endpoint=self._socket.name,
            resource=self.service.resource,
            options=wire.Options(pre_start_required=True),
        )
        async with grpc.aio.insecure_channel(f"unix:{self._kubelet_socket}", _CHANNEL_OPTIONS) as channel:
            register = channel.unary_unary(f"/{wire.REGISTRATION}/Register", wire.serialize, wire.Empty.FromString)
            await register(request, timeout=_REGISTER_SECONDS)
        log.info("%s: registered with the kubelet, on %s", self.service.resource, self._socket.name)

    async def _stop(self) -> None:
        server, self._server = self._server, None
        self.service.forget_watches()
        if server:
            await server.stop(None)  # It removes the socket too.

    def _watch_changed(self) -> None:
        self._wake.set()
        self._on_watch()

    def _complain(self, text: str) -> None:
        if text != self._complaint:
            self._complaint = text
            log.warning("%s: %s", self.service.resource, text)


def _identity(path: Path) -> _Identity:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns  # Inode numbers are soon used again.


def _listens(path: Path) -> bool:
    """Far cheaper than a gRPC call, and a stopped kubelet leaves its socket behind."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(path)) == 0
