"""Turns a kubeconfig's user into request headers and a TLS context, and keeps them fresh."""

import asyncio
import base64
import logging
import math
import ssl
import tempfile
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct

from moorage.inputs.files import read_file
from moorage.kube import exec_plugin
from moorage.kube.clock import Clock
from moorage.kube.errors import BadConfig
from moorage.kube.exec_plugin import Credentials
from moorage.kube.kubeconfig import Config, User

log = logging.getLogger(__name__)

_REREAD_SECONDS = 60  # The kubelet replaces a token at least two minutes before it expires.
_EARLY_SECONDS = 10  # So that a plugin's credentials do not expire on the way.
_SHORTEST_USE_SECONDS = 1  # So that credentials which arrive expired do not cost a process per request.

_COMMON_HEADERS = (
    ("Accept", "application/json"),
    ("Accept-Encoding", "identity"),  # Compressing a list costs both ends more than sending it.
    ("User-Agent", "moorage"),
)


class Access(Struct, frozen=True):
    """What a request needs, built once per renewal."""

    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext


class Authenticator:
    access: Access  # Set by the first renewal.

    def __init__(self, config: Config, clock: Clock) -> None:
        self._config = config
        self._clock = clock
        cluster = config.cluster
        self._authority = self._pem(
            "certificate-authority", cluster.certificate_authority_data, cluster.certificate_authority
        )
        self._key_pair: tuple[str, str] | None = None
        self._fresh_until = -math.inf
        self._renewal: asyncio.Task[None] | None = None

    def stale(self) -> bool:
        return self._clock.monotonic() >= self._fresh_until

    def refused(self, access: Access) -> None:
        """Note a 401. Those for credentials that were replaced meanwhile mean nothing."""
        if access is self.access:
            self._fresh_until = -math.inf

    async def renew(self) -> None:
        """Concurrent callers share one renewal, and it outlives any of them that gives up."""
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
        await asyncio.shield(self._renewal)

    async def close(self) -> None:
        if self._renewal is not None:
            self._renewal.cancel()
            await asyncio.gather(self._renewal, return_exceptions=True)

    async def _renew(self) -> None:
        user = self._config.user
        stored = user.token or user.token_file or user.client_certificate or user.client_certificate_data
        if user.plugin and not stored:
            credentials = await exec_plugin.run(user.plugin, self._config.cluster, self._authority, self._clock)
            self._adopt(credentials)
            expiry = credentials.expiration_timestamp
            seconds = (expiry - self._clock.now()).total_seconds() - _EARLY_SECONDS if expiry else math.inf
        else:
            self._reread(user)
            seconds = _REREAD_SECONDS
        self._fresh_until = self._clock.monotonic() + max(seconds, _SHORTEST_USE_SECONDS)

    def _reread(self, user: User) -> None:
        try:
            token = self._read("tokenFile", user.token_file) if user.token_file else user.token
            certificate = self._pem("client-certificate", user.client_certificate_data, user.client_certificate)
            self._adopt(Credentials(token, certificate, self._pem("client-key", user.client_key_data, user.client_key)))
        except BadConfig as error:
            if self._key_pair is None:
                raise
            # The files may be half way through a rotation, and the old credentials still good.
            log.warning("keeping the credentials in use", extra={"cause": str(error)})

    def _adopt(self, credentials: Credentials) -> None:
        headers = _headers(credentials.token.strip(), self._config.user)
        for name, value in headers:
            if not value.isprintable():
                raise BadConfig(f"the {name} header from {self._config.origin} has a line break or control character.")
        key_pair = (credentials.client_certificate_data, credentials.client_key_data)
        # Connections are pooled by context, so a new certificate gets new ones and a new token keeps the old.
        self.access = Access(headers, self.access.tls if key_pair == self._key_pair else self._tls(*key_pair))
        self._key_pair = key_pair

    def _tls(self, certificate: str, key: str) -> ssl.SSLContext:
        # Not create_default_context(): from Python 3.13 it is stricter than the authorities of many clusters.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        origin = self._config.origin
        if self._config.cluster.insecure_skip_tls_verify:
            if self._authority:
                raise BadConfig(f"{origin} sets both certificate-authority and insecure-skip-tls-verify. Remove one.")
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif self._authority:
            try:
                context.load_verify_locations(cadata=self._authority)
            except ssl.SSLError as error:
                raise BadConfig(f"the certificate-authority of {origin} is not a PEM certificate: {error}") from error
        else:
            context.load_default_certs()
        if certificate or key:
            try:
                _load_key_pair(context, certificate, key)
            except OSError as error:
                raise BadConfig(
                    f"cannot use the client certificate of {origin}: {error}. "
                    "It needs a PEM certificate and the matching key, with no passphrase."
                ) from error
        return context

    def _pem(self, setting: str, data: str, path: str) -> str:
        if not data:
            return self._read(setting, path) if path else ""
        try:
            return base64.b64decode("".join(data.split()), validate=True).decode("ascii", "ignore")
        except ValueError as error:
            raise BadConfig(f"the {setting}-data of {self._config.origin} is not base64: {error}.") from error

    def _read(self, setting: str, path: str) -> str:
        where = f"{path}, the {setting} of {self._config.origin}"
        try:
            text = read_file(Path(path), pipe=True).decode("ascii", "ignore")  # Drops a byte order mark.
        except OSError as error:
            raise BadConfig(f"cannot read {where}: {error.strerror}.") from error
        if not text.strip():
            raise BadConfig(f"{where}, is empty.")
        return text


def _headers(token: str, user: User) -> tuple[tuple[str, str], ...]:
    optional = [
        ("Authorization", token and f"Bearer {token}"),
        ("Impersonate-User", user.as_user),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups),
        *(
            (f"Impersonate-Extra-{quote(key, safe='')}", value)
            for key, values in user.as_user_extra.items()
            for value in values
        ),
    ]
    return (*_COMMON_HEADERS, *((name, value) for name, value in optional if value))


def _load_key_pair(context: ssl.SSLContext, certificate: str, key: str) -> None:
    # The ssl module loads keys only from files. This folder is private, and gone when the call returns.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "client.pem")
        path.write_text(f"{certificate}\n{key}\n")
        context.load_cert_chain(path, password="")  # With no password at all, OpenSSL would prompt for one.
