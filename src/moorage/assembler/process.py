"""The assembler as a process."""

import contextlib
import resource
from pathlib import Path
from ssl import SSLContext

from moorage.assembler.server import build_app
from moorage.assembler.service import Assembler
from moorage.assembler.settings import Settings
from moorage.http.listening import is_loopback, serving
from moorage.http.tls import Certificates
from moorage.kube.client import Client
from moorage.kube.process import run_replica
from moorage.model.errors import InvalidInput


def plan_tls(host: str, cert_file: Path | None, key_file: Path | None) -> SSLContext | None:
    if cert_file and key_file:
        return Certificates(cert_file, key_file).context
    if cert_file or key_file:
        raise InvalidInput("--tls-cert-file and --tls-key-file go together. Give both.")
    if not is_loopback(host):
        raise InvalidInput(
            f"launchers send their tokens, so the assembler will not listen on {host} without "
            "--tls-cert-file and --tls-key-file."
        )
    return None


def run(
    settings: Settings, kubeconfig: Path | None, context: str | None, address: tuple[str, int], tls: SSLContext | None
) -> None:
    """Run until SIGINT or SIGTERM, then give up the lease and return."""

    async def serve(client: Client, identity: str) -> None:
        assembler = Assembler(client, settings, identity)
        async with serving(build_app(assembler), address, ssl=tls, what="launchers, probes and metrics"):
            await assembler.run()

    # Every launcher holds a connection, and the usual soft limit is 1,024 files.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    run_replica(serve, kubeconfig, context)
