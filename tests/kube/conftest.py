import asyncio
import base64
import ipaddress
import json
import os
import ssl
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from moorage.kube import kubeconfig
from moorage.kube.client import connect
from moorage.kube.resources import NAMESPACES, PODS
from tests.kube.helpers import Named


@pytest.fixture(autouse=True)
def _no_ambient_cluster(monkeypatch, tmp_path):
    """Keep the developer's own cluster and proxy out of reach."""
    for name in list(os.environ):
        if name.startswith("KUBE") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path / "account")


@pytest.fixture
async def real(control_plane):
    """A client of the real API server, whose default namespace is new."""
    async with connect(control_plane.kubeconfig) as client:
        client.default_namespace = name = f"kube-{uuid.uuid4().hex[:8]}"
        await client.create(NAMESPACES, {"metadata": {"name": name}})
        yield client
        for pod in await client.list(PODS, type=Named, namespace=name):
            await client.delete(PODS, pod.metadata.name, grace_seconds=0)
        await client.delete(NAMESPACES, name)


class Authority:
    def __init__(self):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.pem = self._sign("authority", self._key, x509.BasicConstraints(ca=True, path_length=None))

    def issue(self, name):
        """A certificate and its key, as PEM, for this name and for 127.0.0.1."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([x509.DNSName(name), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return self._sign(name, key, names), key.private_bytes(*form).decode()

    def _sign(self, name, key, extension):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, "authority"))
        now, day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        certificate = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM).decode()


class TlsServer:
    """Records each request, and answers as `handler` says."""

    def __init__(self, folder):
        self.folder = folder
        self.authority = Authority()
        self.requests = []
        self.client_names = []
        self.closing = asyncio.Event()
        self.handler = self._succeed

    async def start(self):
        (self.folder / "server.pem").write_text("".join(self.authority.issue("api.test")))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.folder / "server.pem")
        context.load_verify_locations(cadata=self.authority.pem)
        context.verify_mode = ssl.CERT_OPTIONAL
        self.runner = web.ServerRunner(web.Server(self._record))
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0, ssl_context=context, backlog=512).start()
        self.port = self.runner.addresses[0][1]
        self.url = f"https://127.0.0.1:{self.port}"

    def kubeconfig(self, user=None, **cluster):
        """Write a kubeconfig for this server. Underscores in the cluster's settings stand for dashes."""
        trust = base64.b64encode(self.authority.pem.encode()).decode()
        cluster = {"server": self.url, "certificate_authority_data": trust} | cluster
        document = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {key.replace("_", "-"): value for key, value in cluster.items()}}],
            "users": [{"name": "test", "user": user}],
        }
        (self.folder / "kubeconfig").write_text(json.dumps(document))
        return self.folder / "kubeconfig"

    @property
    def tokens(self):
        return [request.headers.get("Authorization", "").removeprefix("Bearer ") for request in self.requests]

    async def _record(self, request):
        certificate = request.transport.get_extra_info("peercert")
        self.client_names.append(certificate and certificate["subject"][0][0][1])
        self.requests.append(request)
        await request.read()
        return await self.handler(request)

    async def _succeed(self, _):
        return web.json_response({"metadata": {"name": "ok"}})


@pytest.fixture
async def server(tmp_path):
    server = TlsServer(tmp_path)
    await server.start()
    yield server
    server.closing.set()
    await server.runner.cleanup()
