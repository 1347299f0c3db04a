"""The dashboard's routes, and running it."""

import hashlib
import secrets
from collections.abc import Callable
from pathlib import Path

import msgspec
from aiohttp import hdrs, web

from moorage.http.listening import is_loopback, parse_address, serving
from moorage.kube.client import Client
from moorage.model.errors import InvalidInput
from moorage.scheduler.settings import Settings
from moorage.web.board import Board
from moorage.web.details import DETAILS
from moorage.web.guard import API, add_headers, guard
from moorage.web.mirror import Mirror

STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_JSON = "application/json"


def loopback_address(text: str) -> tuple[str, int]:
    host, port = parse_address(text)
    if not is_loopback(host):
        raise InvalidInput(
            f"the dashboard shows the cluster with your credentials, so it listens only on loopback, not on {host}. "
            "Use --listen 127.0.0.1:PORT, and from another machine: ssh -L PORT:127.0.0.1:PORT THIS-MACHINE"
        )
    return host, port


def make_app(board: Board, token: str) -> web.Application:
    files = {f"/{path.relative_to(STATIC).as_posix()}": path for path in STATIC.rglob("*") if path.suffix in _TYPES}

    async def changes(request: web.Request) -> web.Response:
        try:
            since = int(request.query.get("since", "0"))
        except ValueError:
            raise web.HTTPBadRequest(text="`since` must be the version of an earlier answer, or 0.") from None
        return web.Response(body=msgspec.json.encode(board.changes(since)), content_type=_JSON)

    async def detail(request: web.Request) -> web.Response:
        if (describe := DETAILS.get(request.match_info["kind"])) is None:
            raise web.HTTPNotFound(text=f"The kinds are {', '.join(DETAILS)}.")
        body = msgspec.json.encode(describe(board, request.query.get("name", "")))
        tag = {"ETag": f'"{hashlib.blake2b(body, digest_size=12).hexdigest()}"'}
        if request.headers.get(hdrs.IF_NONE_MATCH) == tag["ETag"]:
            return web.Response(status=304, headers=tag)
        return web.Response(body=body, content_type=_JSON, headers=tag)

    def serve_file(route: str, path: Path) -> web.RouteDef:
        body = path.read_bytes()

        async def answer(_request: web.Request) -> web.Response:
            return web.Response(body=body, content_type=_TYPES[path.suffix], charset="utf-8")

        return web.get(route, answer)

    app = web.Application(middlewares=[guard(token)])
    app.on_response_prepare.append(add_headers)
    app.add_routes([web.get(f"{API}changes", changes), web.get(API + "details/{kind}", detail)])
    app.add_routes(serve_file(route.removesuffix("index.html"), path) for route, path in files.items())
    return app


async def serve(
    client: Client,
    settings: Settings,
    address: tuple[str, int],
    *,
    cluster_name: str,
    rack_label: str,
    announce: Callable[[str], None],
) -> None:
    """Until cancelled. `announce` is given the address to open."""
    mirror, token = Mirror(client, settings), secrets.token_urlsafe(24)
    await mirror.probe()
    board = Board(mirror, client.clock, cluster_name=cluster_name, rack_label=rack_label)
    async with serving(make_app(board, token), address, what="the dashboard") as (host, port):
        # A fragment is not sent in any request, so the token stays out of logs.
        announce(f"http://{f'[{host}]' if ':' in host else host}:{port}/#token={token}")
        await mirror.run()
