"""Requests to the assembler. `http.client` uses no proxy and follows no redirect, so the token goes nowhere else."""

from __future__ import annotations

import contextlib
import gzip
import http.client
import io
import json
import random
import re
import socket
import ssl
import threading
import zlib
from collections.abc import Iterator
from http import HTTPStatus

from moorage.launch.errors import BadSettings, NoAnswer
from moorage.launch.settings import Settings

LARGEST_ANSWER_BYTES = 64 * 2**20  # Four times the rank table of 8,192 pods with 16 chips each.
_LARGEST_TOKEN_BYTES = 2**16
_PATIENCE_SECONDS = 10
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 3  # Check-ins are the heartbeat, and a new assembler does not wait for long.
_TOKEN = re.compile(rb"[!-~]+")


def retry_pauses() -> Iterator[float]:
    """Jittered, so that the members of a large instance do not return in step."""
    ceiling_seconds = _FIRST_PAUSE_SECONDS
    while True:
        yield random.uniform(ceiling_seconds / 2, ceiling_seconds)
        ceiling_seconds = min(2 * ceiling_seconds, _LONGEST_PAUSE_SECONDS)


def trust(settings: Settings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        if settings.ca_file or settings.ca:
            context.load_verify_locations(cafile=settings.ca_file, cadata=settings.ca or None)
        else:
            context.load_default_certs()
    except (OSError, TypeError, ValueError) as error:
        source = settings.ca_file or "MOORAGE_ASSEMBLER_CA"
        raise BadSettings(f"cannot use {source} as the assembler's CA, which must be in PEM form: {error}") from None
    return context


class Client:
    """One connection, kept while it works. Only `interrupt` may be called from another thread."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connection: http.client.HTTPConnection | None = None
        self._lock = threading.Lock()
        self._in_use: socket.socket | None = None

    def request(self, path: str, body: bytes | None, *, abandoned: threading.Event, hold_seconds: float = 0) -> bytes:
        """To abandon it, set the event and then call `interrupt`."""
        try:
            return self._exchange(path, body, abandoned, hold_seconds)
        except NoAnswer:
            self.close()  # The next connection may reach another replica.
            raise
        except (OSError, EOFError, ValueError, OverflowError, zlib.error, http.client.HTTPException) as error:
            self.close()
            raise NoAnswer(f"no answer from the assembler at {self._settings.assembler.netloc}: {error}") from None

    def interrupt(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self._in_use:
                # SSLSocket's own method would take the TLS state away from the thread that is using it.
                socket.socket.shutdown(self._in_use, socket.SHUT_RDWR)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _exchange(self, path: str, body: bytes | None, abandoned: threading.Event, hold_seconds: float) -> bytes:
        headers = {"Authorization": f"Bearer {self._token()}", "Accept-Encoding": "gzip"}
        if body:
            headers["Content-Type"] = "application/json"
        if not (self._connection and self._connection.sock):
            self._connection = self._connect()
        connection = self._connection
        connection.sock.settimeout(hold_seconds + _PATIENCE_SECONDS)
        with self._interruptible(connection.sock, abandoned):
            connection.request(
                "POST" if body else "GET", self._settings.assembler.path.rstrip("/") + path, body, headers
            )
            response = connection.getresponse()
            answer = _read_all(response)
        if abandoned.is_set():
            raise NoAnswer("the request was abandoned")
        if response.getheader("Content-Encoding") == "gzip":
            answer = _read_all(gzip.GzipFile(fileobj=io.BytesIO(answer)))
        if response.status != HTTPStatus.OK:
            raise NoAnswer(f"the assembler answered {response.status}: {_complaint(answer) or response.reason}")
        return answer

    @contextlib.contextmanager
    def _interruptible(self, channel: socket.socket, abandoned: threading.Event) -> Iterator[None]:
        with self._lock:
            self._in_use = channel
        try:
            if abandoned.is_set():
                self.interrupt()
            yield
        finally:
            with self._lock:
                self._in_use = None

    def _connect(self) -> http.client.HTTPConnection:
        url = self._settings.assembler
        if url.scheme == "http":
            connection = http.client.HTTPConnection(url.netloc, timeout=_PATIENCE_SECONDS)
        else:
            try:
                context = trust(self._settings)  # The CA's file may have changed.
            except BadSettings as error:
                raise NoAnswer(str(error)) from None
            connection = http.client.HTTPSConnection(url.netloc, timeout=_PATIENCE_SECONDS, context=context)
        connection.connect()
        return connection

    def _token(self) -> str:
        path = self._settings.token_file
        try:
            with path.open("rb") as file:  # The kubelet replaces it before it expires.
                token = file.read(_LARGEST_TOKEN_BYTES + 1)
        except OSError as error:
            raise NoAnswer(f"cannot read the token {path}: {error.strerror}") from None
        if len(token) > _LARGEST_TOKEN_BYTES or not _TOKEN.fullmatch(token := token.strip()):
            raise NoAnswer(f"{path} does not hold a token")
        return token.decode()


def _read_all(stream: io.BufferedIOBase) -> bytes:
    answer = bytearray()
    while chunk := stream.read(2**16):
        answer += chunk
        if len(answer) > LARGEST_ANSWER_BYTES:
            raise NoAnswer(f"the assembler's answer is larger than the limit of {LARGEST_ANSWER_BYTES // 2**20} MiB")
    # Unlike a read of the whole, a read of a part does not mind that the connection ended early.
    if missing := getattr(stream, "length", 0):
        raise http.client.IncompleteRead(bytes(answer), missing)
    return bytes(answer)


def _complaint(answer: bytes) -> str:
    try:
        return str(json.loads(answer)["error"])
    except (KeyError, RecursionError, TypeError, ValueError):
        return ""
