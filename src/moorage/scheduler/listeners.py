"""Which routes are served where, and with what protection."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from ssl import SSLContext
from typing import Literal

from aiohttp import web

from moorage.dialects.admission.admit import Options
from moorage.dialects.catalog import Catalog
from moorage.http.guard import Guard
from moorage.http.listening import is_loopback, parse_address, serving
from moorage.http.probes import ProbesPort, probes_app
from moorage.http.tls import Certificates
from moorage.kube.client import Client
from moorage.model.errors import InvalidInput
from moorage.scheduler.extender.app import add_extender_routes, add_refit_route
from moorage.scheduler.service import Scheduler
from moorage.scheduler.webhook import Callers, webhook_app

Address = tuple[str, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Listeners:
    probes: ProbesPort
    extender: Address | None
    extender_tls: SSLContext | None
    extender_guarded: bool
    webhook: Address | None
    webhook_tls: SSLContext | None
    webhook_callers: Callers
    admission: Options


def plan_listeners(
    *,
    probes: ProbesPort,
    extender: str | None,
    webhook: str | None,
    cert_file: Path | None,
    key_file: Path | None,
    client_ca_file: Path | None,
    admission: Options,
    webhook_client_ca_file: Path | None = None,
    webhook_open_quota: bool = False,
) -> Listeners:
    def tls(flag: str, client_ca: Path | None, certificates: Literal["required", "optional"]) -> SSLContext:
        if not (cert_file and key_file):
            raise InvalidInput(f"{flag} needs --tls-cert-file and --tls-key-file.")
        return Certificates(cert_file, key_file, client_ca, client_certificates=certificates).context

    extender_at, webhook_at = (None if text is None else parse_address(text) for text in (extender, webhook))
    if (webhook_client_ca_file or webhook_open_quota) and not webhook_at:
        raise InvalidInput("--webhook-client-ca-file and --webhook-open-quota need --webhook-listen.")
    if _is_exposed(extender_at) and not client_ca_file:
        raise InvalidInput(
            f"whoever reaches the extender can bind pods, so it will not listen on {extender} without "
            "--extender-client-ca-file. Use 127.0.0.1 beside kube-scheduler."
        )
    return Listeners(
        probes=probes,
        extender=extender_at,
        extender_tls=tls("--extender-client-ca-file", client_ca_file, "required") if client_ca_file else None,
        extender_guarded=_is_exposed(extender_at),
        webhook=webhook_at,
        # Device plugins call /refit here with a token and no certificate, so the webhook's own route demands it.
        webhook_tls=tls("--webhook-listen", webhook_client_ca_file, "optional") if webhook_at else None,
        webhook_callers=Callers(
            local=not _is_exposed(webhook_at), certified=bool(webhook_client_ca_file), open_quota=webhook_open_quota
        ),
        admission=admission,
    )


def _is_exposed(address: Address | None) -> bool:
    return address is not None and not is_loopback(address[0])


@asynccontextmanager
async def listening(
    listeners: Listeners, scheduler: Scheduler, client: Client, catalog: Catalog
) -> AsyncIterator[None]:
    guard, probes = Guard(client), listeners.probes
    async with AsyncExitStack() as stack:
        if listeners.extender:
            app = web.Application()
            add_extender_routes(app, scheduler, guard if listeners.extender_guarded else None)
            add_refit_route(app, scheduler, guard)
            await stack.enter_async_context(
                serving(app, listeners.extender, ssl=listeners.extender_tls, what="the extender")
            )
        if listeners.webhook:
            app = webhook_app(catalog, listeners.admission, scheduler.over_quota, listeners.webhook_callers, guard)
            add_refit_route(app, scheduler, guard)
            await stack.enter_async_context(
                serving(app, listeners.webhook, ssl=listeners.webhook_tls, what="the webhook")
            )
        # Last, so that a replica which answers its probes serves everything else too.
        app = probes_app(scheduler, probes.guard(client))
        await stack.enter_async_context(serving(app, probes.address, ssl=probes.tls))
        yield
