"""`moorage assembler`"""

from pathlib import Path
from typing import Annotated

import typer

from moorage.assembler.settings import Settings
from moorage.cli.device_config import DeviceConfig, load_catalog
from moorage.cli.logs import LogFormat, LogLevel, start_logging
from moorage.cli.metrics_options import MetricsAuth, MetricsAuthOption
from moorage.cli.options import Context, Kubeconfig
from moorage.cli.own_pod import own_pod

_DEFAULTS = Settings()


def assembler(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For launchers, probes and metrics. Beyond loopback it needs TLS.")
    ] = "127.0.0.1:9397",
    # One port serves everything, so the names that the other services use for their probes' port mean the same here.
    tls_cert_file: Annotated[
        Path | None,
        typer.Option("--tls-cert-file", "--metrics-tls-cert-file", metavar="FILE", help="Reloaded when it changes."),
    ] = None,
    tls_key_file: Annotated[
        Path | None, typer.Option("--tls-key-file", "--metrics-tls-key-file", metavar="FILE", help="Its key.")
    ] = None,
    metrics_auth: MetricsAuthOption = MetricsAuth.AUTO,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Heartbeats and deadlines, in YAML. Reloaded when it changes.")
    ] = None,
    device_config: DeviceConfig = None,
    leader_elect: Annotated[bool, typer.Option(help="Turn this off only for a lone replica.")] = True,
    lease_name: Annotated[str, typer.Option(help="The Lease that replicas contend for.")] = _DEFAULTS.lease_name,
    lease_namespace: Annotated[str, typer.Option(help="Its namespace.")] = _DEFAULTS.lease_namespace,
    leader_label: Annotated[
        bool,
        typer.Option("--leader-label", help="Keep moorage.dev/assembler-role on the pod $POD_NAMESPACE/$POD_NAME."),
    ] = False,
    log_format: LogFormat = LogFormat.JSON,
    log_level: LogLevel = LogLevel.INFO,
) -> None:
    """Give each instance's pods their ranks, start them together and restart them as one."""
    from moorage.assembler import process
    from moorage.http.listening import parse_address

    start_logging(log_format, log_level)
    port = process.plan_port(parse_address(listen), metrics_auth.guarded, tls_cert_file, tls_key_file)
    settings = Settings(
        config=config,
        catalog=load_catalog(device_config),
        leader_elect=leader_elect,
        lease_name=lease_name,
        lease_namespace=lease_namespace,
        labelled_pod=own_pod() if leader_label else None,
    )
    process.run(settings, kubeconfig, context, port)
