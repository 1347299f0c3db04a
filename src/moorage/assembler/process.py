"""The assembler as a process."""

import contextlib
import resource
from pathlib import Path

from moorage.assembler.server import build_app
from moorage.assembler.service import Assembler
from moorage.assembler.settings import Settings
from moorage.http.listening import is_loopback, serving
from moorage.http.probes import ProbesPort, plan_probes
from moorage.kube.client import Client
from moorage.kube.process import run_replica
from moorage.model.errors import InvalidInput


def plan_port(
    address: tuple[str, int], guarded: bool | None, cert_file: Path | None, key_file: Path | None
) -> ProbesPort:
    if bool(cert_file) != bool(key_file):
        raise InvalidInput("--tls-cert-file and --tls-key-file go together. Give both.")
    if not (cert_file or is_loopback(address[0])):
        raise InvalidInput(
            f"launchers send their tokens, so the assembler will not listen on {address[0]} without "
            "--tls-cert-file and --tls-key-file."
        )
    return plan_probes(address, guarded=guarded, cert_file=cert_file, key_file=key_file)


def run(settings: Settings, kubeconfig: Path | None, context: str | None, port: ProbesPort) -> None:
    """Run until SIGINT or SIGTERM, then give up the lease and return."""

    async def serve(client: Client, identity: str) -> None:
        assembler = Assembler(client, settings, identity)
        app = build_app(assembler, port.guard(client))
        async with serving(app, port.address, ssl=port.tls, what="launchers, probes and metrics"):
            await assembler.run()

    # Every launcher holds a connection, and the usual soft limit is 1,024 files.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    run_replica(serve, kubeconfig, context)
