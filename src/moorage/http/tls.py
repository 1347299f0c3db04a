"""Serving certificates that follow their files, and the CA that vouches for them."""

import logging
import ssl
from pathlib import Path
from typing import Literal

from moorage.inputs.files import read_file
from moorage.model.errors import InvalidInput

log = logging.getLogger(__name__)

_Stamp = tuple[int, int, int, int] | None


class Certificates:
    """Give `context` to a server. Each new connection gets the last usable contents of the files.

    With a CA, clients must show a certificate that it signed; if that is "optional", they may show none instead.
    """

    def __init__(
        self,
        cert_file: Path,
        key_file: Path,
        client_ca_file: Path | None = None,
        *,
        client_certificates: Literal["required", "optional"] = "required",
    ) -> None:
        self._cert_file, self._key_file, self._client_ca_file = cert_file, key_file, client_ca_file
        self._verify_mode = ssl.CERT_REQUIRED if client_certificates == "required" else ssl.CERT_OPTIONAL
        self._stamps = self._read_stamps()
        # Loading into a context in use would break it if the key turned out not to match, so each load makes a new one.
        self.context = self._latest = self._load()
        self.context.sni_callback = self._use_latest

    def _use_latest(self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _context: object) -> None:
        """Runs early in every handshake, whether or not the client names a server."""
        # Stamps come before the load, so that a write during it is noticed the next time.
        if (stamps := self._read_stamps()) != self._stamps:
            self._stamps = stamps
            try:
                self._latest = self._load()
            except InvalidInput as error:
                log.warning("keeping the last good certificate", extra={"error": str(error)})
            else:
                log.info("reloaded the certificate", extra={"file": str(self._cert_file)})
        connection.context = self._latest

    def _read_stamps(self) -> list[_Stamp]:
        return [_stamp(path) for path in (self._cert_file, self._key_file, self._client_ca_file) if path]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        # A ticket would let a client back in after its CA was withdrawn.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        try:
            # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
            context.load_cert_chain(self._cert_file, self._key_file, password="")
        except OSError as error:
            raise InvalidInput(
                f"cannot use the certificate {self._cert_file} with the key {self._key_file}: {_cause(error)}"
            ) from None
        if self._client_ca_file:
            try:
                context.load_verify_locations(self._client_ca_file)
            except OSError as error:
                raise InvalidInput(f"cannot use the client CA {self._client_ca_file}: {_cause(error)}") from None
            context.verify_mode = self._verify_mode
        return context


def read_ca(path: Path, *, pipe: bool = False, checked: str | None = None) -> str:
    """A bundle that is fit to publish. If it is the text `checked`, it is not parsed again."""
    try:
        text = read_file(path, pipe=pipe).decode("ascii", "ignore")  # Bundles have comments in any language.
        if "PRIVATE KEY-----" in text:
            raise InvalidInput(f"{path} holds a private key, which must not be published. Give the certificate alone.")
        if text != checked:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError):
        raise InvalidInput(f"{path} is not a certificate in PEM form.") from None
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    return text


def _stamp(path: Path) -> _Stamp:
    """Follows symbolic links, which is how Kubernetes replaces the files of a mounted Secret."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _cause(error: OSError) -> str:
    if not isinstance(error, ssl.SSLError):
        return error.strerror or str(error)
    if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
        return "the key is not the certificate's"
    return "expected complete, unencrypted PEM"
