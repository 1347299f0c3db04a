"""The probes and metrics of a service that elects a leader."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Protocol

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST


class Replica(Protocol):
    def current_term(self) -> object:
        """None unless it leads and has caught up."""

    async def why_not_ready(self) -> str: ...

    def scrape(self) -> Iterator[bytes]: ...


def probes_app(replica: Replica) -> web.Application:
    async def alive(_request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_request: web.Request) -> web.Response:
        if problem := await replica.why_not_ready():
            return web.Response(status=503, text=f"{problem}\n")
        return web.Response(text="ok\n")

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

    app = web.Application()
    routes = {"/healthz": alive, "/readyz": ready, "/leader": leading, "/metrics": metrics}
    app.add_routes([web.get(path, handler) for path, handler in routes.items()])
    return app
