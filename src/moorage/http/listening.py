"""Addresses to listen on, and serving an application on one."""

import errno
import ipaddress
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from ssl import SSLContext

from aiohttp import web
from aiohttp.http import HttpProcessingError

from moorage.model.errors import InvalidInput, MoorageError

log = logging.getLogger(__name__)

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 9395
_BACKLOG = 4096  # All of an instance's pods may connect at once.


def _without_the_request(record: logging.LogRecord) -> bool:
    """The parser's errors quote the line that it refused, which may hold a token."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
        record.msg, record.exc_info = f"{record.msg}: it is malformed ({type(error).__name__})", None
    return True


logging.getLogger("aiohttp.server").addFilter(_without_the_request)


def parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise InvalidInput(f"{text!r} is not an address to listen on. Write HOST:PORT, such as 0.0.0.0:{DEFAULT_PORT}.")
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach a server on `host`. No name but `localhost` is trusted to say so."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@asynccontextmanager
async def serving(
    app: web.Application,
    address: tuple[str, int] | None,
    *,
    ssl: SSLContext | None = None,
    what: str = "probes and metrics",
) -> AsyncIterator[tuple[str, int]]:
    """Serve `app`, and yield the host and port that it got.

    With no address, any free loopback port will do if the usual one is taken, say by another replica.
    """
    # Bodies stay as they were sent, so a small one cannot unpack into a huge one.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, auto_decompress=False)
    await runner.setup()
    host, port = address or (DEFAULT_HOST, DEFAULT_PORT)
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=ssl, backlog=_BACKLOG).start()
        except OSError as error:
            if address or error.errno != errno.EADDRINUSE:
                raise MoorageError(f"cannot listen on {host}:{port}: {error.strerror}") from None
            await web.TCPSite(runner, host, 0, ssl_context=ssl, backlog=_BACKLOG).start()
        port = runner.addresses[0][1]
        log.info("serving %s", what, extra={"address": f"{host}:{port}"})
        yield host, port
    finally:
        await runner.cleanup()
