"""Keeps other local users and other web pages from reading the cluster through the dashboard.

Loopback keeps other machines out. The token keeps other users out: it travels in a header, never in a cookie, since
browsers send a host's cookies to all of its ports. Host and Origin keep pages out, also those that rebind their name.
"""

import secrets
from urllib.parse import urlsplit

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from moorage.http.listening import is_loopback

API = "/api/"
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def guard(token: str) -> Middleware:
    expected = f"Bearer {token}".encode()

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get(hdrs.HOST, "")
        if not _names_loopback(host):
            raise web.HTTPForbidden(text="The dashboard answers only to localhost. Open the address that it printed.")
        if request.headers.get(hdrs.ORIGIN, f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="The dashboard answers only its own pages.")
        if request.method not in (hdrs.METH_GET, hdrs.METH_HEAD):
            raise web.HTTPMethodNotAllowed(request.method, ("GET", "HEAD"), text="The dashboard is read-only.")
        given = request.headers.get(hdrs.AUTHORIZATION, "").encode(errors="replace")
        if request.path.startswith(API) and not secrets.compare_digest(given, expected):
            raise web.HTTPUnauthorized(
                text="The token is missing or out of date. Open the address that `moorage dashboard` printed.",
                headers={hdrs.WWW_AUTHENTICATE: "Bearer"},
            )
        return await handler(request)

    return check


async def add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _names_loopback(host: str) -> bool:
    """Any port will do, so that a tunnel may use another."""
    try:
        return "@" not in host and is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
