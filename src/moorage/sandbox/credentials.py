"""Throwaway keys, certificates and a kubeconfig for one control plane."""

import base64
import ipaddress
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from moorage.sandbox.processes import LOOPBACK

_NAME = "moorage-sandbox"
_LIFETIME = timedelta(days=365)
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Credentials:
    token: str  # An administrator's.
    token_file: Path
    ca_file: Path
    serving_certificate_file: Path
    serving_key_file: Path
    service_account_key_file: Path

    def kubeconfig(self, server: str) -> bytes:
        """A kubeconfig that needs no other file."""
        authority = base64.b64encode(self.ca_file.read_bytes()).decode()
        return yaml.safe_dump(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": _NAME,
                "clusters": [{"name": _NAME, "cluster": {"server": server, "certificate-authority-data": authority}}],
                "users": [{"name": _NAME, "user": {"token": self.token}}],
                "contexts": [{"name": _NAME, "context": {"cluster": _NAME, "user": _NAME}}],
            }
        ).encode()


def issue_credentials(directory: Path, address: str = LOOPBACK) -> Credentials:
    """Write new credentials into `directory`. The authority's key is never stored, so it signs nothing else."""
    authority_key, serving_key, account_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
    authority = (
        _certificate(_NAME, authority_key, issuer_key=authority_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
        .sign(authority_key, hashes.SHA256())
    )
    serving = (
        _certificate("kube-apiserver", serving_key, issuer_key=authority_key)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(authority_key, hashes.SHA256())
    )
    token = secrets.token_hex(24)
    return Credentials(
        token=token,
        token_file=write_private(directory / "tokens.csv", f"{token},admin,admin,system:masters\n".encode()),
        ca_file=write_private(directory / "ca.crt", authority.public_bytes(serialization.Encoding.PEM)),
        serving_certificate_file=write_private(
            directory / "serving.crt", serving.public_bytes(serialization.Encoding.PEM)
        ),
        serving_key_file=write_private(directory / "serving.key", _pem(serving_key)),
        service_account_key_file=write_private(directory / "service-account.key", _pem(account_key)),
    )


def write_private(path: Path, content: bytes) -> Path:
    """Create a file that only its owner can read. Raises FileExistsError sooner than replace one."""
    path.touch(mode=0o600, exist_ok=False)
    path.write_bytes(content)
    return path


def _certificate(
    subject: str, key: ec.EllipticCurvePrivateKey, *, issuer_key: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _NAME)]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + _LIFETIME)
        # Python 3.13 and later refuse a chain without these two.
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), critical=False)
    )


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
