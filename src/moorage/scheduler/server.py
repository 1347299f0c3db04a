"""Health probes and metrics over HTTP."""

import errno
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from moorage.model.errors import InvalidInput, MoorageError
from moorage.scheduler.service import Scheduler

log = logging.getLogger(__name__)

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 9395


def parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isascii() and port.isdecimal() and int(port) < 2**16):
        raise InvalidInput(f"{text!r} is not an address to listen on. Write HOST:PORT, such as 0.0.0.0:{DEFAULT_PORT}.")
    return host.strip("[]"), int(port)


def build_app(scheduler: Scheduler) -> web.Application:
    async def alive(_request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_request: web.Request) -> web.Response:
        if problem := await scheduler.why_not_ready():
            return web.Response(status=503, text=f"{problem}\n")
        return web.Response(text="ok\n")

    async def leading(_request: web.Request) -> web.Response:
        return web.Response(text="leading\n") if scheduler.current_term() else web.Response(status=503, text="no\n")

    async def metrics(_request: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(scheduler.metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    app = web.Application()
    routes = {"/healthz": alive, "/readyz": ready, "/leader": leading, "/metrics": metrics}
    app.add_routes([web.get(path, handler) for path, handler in routes.items()])
    return app


@asynccontextmanager
async def serving(app: web.Application, address: tuple[str, int] | None) -> AsyncIterator[None]:
    """With no address, any free loopback port will do if the usual one is taken, say by another replica."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    host, port = address or (DEFAULT_HOST, DEFAULT_PORT)
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            if address or error.errno != errno.EADDRINUSE:
                raise MoorageError(f"cannot listen on {host}:{port}: {error.strerror}") from None
            await web.TCPSite(runner, host, 0).start()
        log.info("serving probes and metrics", extra={"address": f"{host}:{runner.addresses[0][1]}"})
        yield
    finally:
        await runner.cleanup()
