"""Which routes are served where, and with what protection."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from ssl import SSLContext

from aiohttp import web

from moorage.dialects.admission.admit import Options
from moorage.dialects.catalog import Catalog
from moorage.http.listening import is_loopback, parse_address, serving
from moorage.http.probes import probes_app
from moorage.http.tls import Certificates
from moorage.kube.client import Client
from moorage.model.errors import InvalidInput
from moorage.scheduler.extender.app import add_extender_routes, add_refit_route
from moorage.scheduler.service import Scheduler
from moorage.scheduler.webhook import webhook_app

Address = tuple[str, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Listeners:
    probes: Address | None  # None takes the usual one.
    extender: Address | None
    extender_tls: SSLContext | None
    webhook: Address | None
    webhook_tls: SSLContext | None
    admission: Options


def plan_listeners(
    *,
    probes: str | None,
    extender: str | None,
    webhook: str | None,
    cert_file: Path | None,
    key_file: Path | None,
    client_ca_file: Path | None,
    admission: Options,
) -> Listeners:
    def tls(flag: str, client_ca: Path | None) -> SSLContext:
        if not (cert_file and key_file):
            raise InvalidInput(f"{flag} needs --tls-cert-file and --tls-key-file.")
        return Certificates(cert_file, key_file, client_ca).context

    addresses = [None if text is None else parse_address(text) for text in (probes, extender, webhook)]
    if addresses[1] and not client_ca_file and not is_loopback(addresses[1][0]):
        raise InvalidInput(
            f"whoever reaches the extender can bind pods, so it will not listen on {extender} without "
            "--extender-client-ca-file. Use 127.0.0.1 beside kube-scheduler."
        )
    return Listeners(
        probes=addresses[0],
        extender=addresses[1],
        extender_tls=tls("--extender-client-ca-file", client_ca_file) if client_ca_file else None,
        webhook=addresses[2],
        webhook_tls=tls("--webhook-listen", None) if webhook else None,
        admission=admission,
    )


@asynccontextmanager
async def listening(
    listeners: Listeners, scheduler: Scheduler, client: Client, catalog: Catalog
) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        if listeners.extender:
            app = web.Application()
            add_extender_routes(app, scheduler)
            add_refit_route(app, scheduler, client)
            await stack.enter_async_context(
                serving(app, listeners.extender, ssl=listeners.extender_tls, what="the extender")
            )
        if listeners.webhook:
            app = webhook_app(catalog, listeners.admission, scheduler.over_quota)
            add_refit_route(app, scheduler, client)
            await stack.enter_async_context(
                serving(app, listeners.webhook, ssl=listeners.webhook_tls, what="the webhook")
            )
        # Last, so that a replica which answers its probes serves everything else too.
        await stack.enter_async_context(serving(probes_app(scheduler), listeners.probes))
        yield
