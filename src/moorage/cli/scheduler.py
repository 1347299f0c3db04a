"""`moorage scheduler`"""

from typing import Annotated

import typer

from moorage.cli.logs import LogFormat, LogLevel, start_logging
from moorage.cli.options import Context, Kubeconfig, SchedulerNames
from moorage.model.requests import Policy
from moorage.scheduler.settings import Settings

_DEFAULTS = Settings()


def scheduler(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    policy: Annotated[
        Policy, typer.Option(help="How to place pods that do not choose for themselves.")
    ] = Policy.PRICED,
    scheduler_name: SchedulerNames = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Where to serve probes and metrics.", show_default="127.0.0.1:9395"),
    ] = None,
    leader_elect: Annotated[bool, typer.Option(help="Turn this off only for a lone replica.")] = True,
    lease_name: Annotated[str, typer.Option(help="The Lease that replicas contend for.")] = _DEFAULTS.lease_name,
    lease_namespace: Annotated[str, typer.Option(help="Its namespace.")] = _DEFAULTS.lease_namespace,
    log_format: LogFormat = LogFormat.JSON,
    log_level: LogLevel = LogLevel.INFO,
) -> None:
    """Place pods on nodes and devices."""
    from moorage.scheduler import process, server

    start_logging(log_format, log_level)
    settings = Settings(
        names=tuple(scheduler_name or _DEFAULTS.names),
        policy=policy,
        leader_elect=leader_elect,
        lease_name=lease_name,
        lease_namespace=lease_namespace,
    )
    process.run(settings, kubeconfig, context, None if listen is None else server.parse_address(listen))
