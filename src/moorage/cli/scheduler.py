"""`moorage scheduler`"""

import dataclasses
import socket
from pathlib import Path
from typing import Annotated, Any

import typer

from moorage.cli.device_config import DeviceConfig
from moorage.cli.logs import LogFormat, LogLevel, start_logging
from moorage.cli.metrics_options import MetricsAuth, MetricsAuthOption, MetricsCertFile, MetricsKeyFile
from moorage.cli.options import Context, Kubeconfig, NodeSelector, SchedulerNames, XpuTemplates
from moorage.cli.own_pod import own_pod
from moorage.cli.settings import cluster_settings
from moorage.dialects.hami.policies import read_device_keys
from moorage.kube.resources import Ref
from moorage.model.errors import InvalidInput
from moorage.model.requests import DevicePolicy, Policy
from moorage.scheduler.healing.limits import Limits
from moorage.scheduler.settings import HAMI_NAME, Settings

_DEFAULTS, _BRAKE = Settings(), Limits()


def _for_brake(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="The brake on evictions and resets")


def _for_room(help: str, **bounds: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="Making room", **bounds)


def _for_hami(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="In place of HAMi")


def _for_launcher(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="The launcher that the webhook adds")


def scheduler(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    policy: Annotated[
        Policy, typer.Option(help="How to place pods that do not choose for themselves.")
    ] = Policy.PRICED,
    device_policy: Annotated[
        str, typer.Option(metavar="KEYS", help="The order of a node's devices, as in HAMi's --gpu-scheduler-policy.")
    ] = "",
    scheduler_name: SchedulerNames = None,
    device_config: DeviceConfig = None,
    xpu_templates: XpuTemplates = None,
    node_selector: NodeSelector = "",
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Where to serve probes and metrics.", show_default="127.0.0.1:9395"),
    ] = None,
    metrics_auth: MetricsAuthOption = MetricsAuth.AUTO,
    metrics_tls_cert_file: MetricsCertFile = None,
    metrics_tls_key_file: MetricsKeyFile = None,
    leader_elect: Annotated[bool, typer.Option(help="Turn this off only for a lone replica.")] = True,
    lease_name: Annotated[str, typer.Option(help="The Lease that replicas contend for.")] = _DEFAULTS.lease_name,
    lease_namespace: Annotated[str, typer.Option(help="Its namespace.")] = _DEFAULTS.lease_namespace,
    wire_limits: Annotated[
        bool, typer.Option("--wire-limits", help="The webhook wires GPU limits into pods, for nodes without CDI.")
    ] = False,
    launcher_image: Annotated[str, _for_launcher("An image with cp and /opt/moorage/launch.pyz.", "IMAGE")] = "",
    assembler_url: Annotated[str, _for_launcher("Where pods reach the assembler.", "URL")] = "",
    assembler_ca_file: Annotated[Path | None, _for_launcher("Its CA. Reread when it changes.", "FILE")] = None,
    preempt: Annotated[bool, _for_room("Evict for higher priorities, and reclaim for queues.")] = _DEFAULTS.preempt,
    reserve: Annotated[bool, _for_room("Keep nodes for large pods as they come free.")] = _DEFAULTS.reserve,
    reserve_fraction: Annotated[
        float, _for_room("Of all devices, kept so.", min=0, max=1)
    ] = _DEFAULTS.reserve_fraction,
    auto_defrag: Annotated[bool, _for_room("Move pods that allow it, so that others fit.")] = _DEFAULTS.auto_defrag,
    move_fraction: Annotated[
        float, _for_room("Such moves for each placement.", min=0, max=1)
    ] = _DEFAULTS.move_fraction,
    brake_window: Annotated[int, _for_brake("For how many seconds an act counts.")] = _BRAKE.window_seconds,
    evict_fraction: Annotated[float, _for_brake("Of all devices, emptied in a window.")] = _BRAKE.evict_fraction,
    evict_floor: Annotated[int, _for_brake("This many, however small the cluster.")] = _BRAKE.evict_floor,
    evict_stop_fraction: Annotated[
        float, _for_brake("Evict nothing while more of the devices than this call for it.")
    ] = _BRAKE.evict_stop_fraction,
    reset_fraction: Annotated[float, _for_brake("Resets in a window, per node with devices.")] = _BRAKE.reset_fraction,
    reset_floor: Annotated[int, _for_brake("This many, however small the cluster.")] = _BRAKE.reset_floor,
    resets_at_once: Annotated[int, _for_brake("Nodes that may be resetting together.")] = _BRAKE.resets_at_once,
    extender_listen: Annotated[str | None, _for_hami("Serve kube-scheduler here.", "HOST:PORT")] = None,
    extender_client_ca_file: Annotated[
        Path | None,
        _for_hami("Serve it over TLS, only to clients that this CA signed. Needed beyond loopback.", "FILE"),
    ] = None,
    follow_lease: Annotated[str, _for_hami("Lead only on the host that holds kube-scheduler's Lease.", "NS/NAME")] = "",
    webhook_listen: Annotated[
        str | None, _for_hami("Serve the webhook and /refit here, over TLS.", "HOST:PORT")
    ] = None,
    tls_cert_file: Annotated[Path | None, _for_hami("Reloaded when it changes.", "FILE")] = None,
    tls_key_file: Annotated[Path | None, _for_hami("Its key.", "FILE")] = None,
    webhook_client_ca_file: Annotated[
        Path | None, _for_hami("The webhook demands the API server's client certificate, signed by this CA.", "FILE")
    ] = None,
    webhook_open_quota: Annotated[
        bool,
        _for_hami("Deny pods over quota whoever asks, though that shows what is left.", None, "--webhook-open-quota"),
    ] = False,
    webhook_scheduler_name: Annotated[
        str | None, _for_hami("What the webhook names as the scheduler. Default: the first --scheduler-name.", "NAME")
    ] = None,
    keep_default_scheduler: Annotated[
        bool, _for_hami("The webhook leaves alone pods for default-scheduler.", None, "--keep-default-scheduler")
    ] = False,
    leader_label: Annotated[
        bool, _for_hami("Keep hami.io/scheduler-role on the pod $POD_NAMESPACE/$POD_NAME.", None, "--leader-label")
    ] = False,
    hami_metrics: Annotated[
        bool | None, _for_hami(f"Also export HAMi's series. Default: if it is {HAMI_NAME} or serves the extender.")
    ] = None,
    legacy_metrics: Annotated[
        bool, _for_hami("Export them under their old names too.", None, "--legacy-metrics")
    ] = False,
    log_format: LogFormat = LogFormat.JSON,
    log_level: LogLevel = LogLevel.INFO,
) -> None:
    """Place pods on nodes and devices."""
    from moorage.dialects.admission.admit import Options
    from moorage.http.listening import parse_address
    from moorage.http.probes import plan_probes
    from moorage.scheduler import process
    from moorage.scheduler.listeners import plan_listeners
    from moorage.scheduler.webhook import LauncherSource

    start_logging(log_format, log_level)
    if follow_lease and not leader_elect:
        raise InvalidInput("--follow-lease is a way to elect a leader, so it cannot go with --no-leader-elect.")
    if wire_limits and webhook_listen is None:
        raise InvalidInput("--wire-limits is the webhook's work, so it needs --webhook-listen.")
    launches = bool(launcher_image or assembler_url or assembler_ca_file)
    if launches and not (launcher_image and assembler_url and webhook_listen):
        raise InvalidInput("to add the launcher, give all of --launcher-image, --assembler-url and --webhook-listen.")
    if hami_metrics is None:
        hami_metrics = legacy_metrics or extender_listen is not None or HAMI_NAME in (scheduler_name or ())
    elif legacy_metrics and not hami_metrics:
        raise InvalidInput("--legacy-metrics adds to HAMi's series, so it cannot go with --no-hami-metrics.")
    settings = dataclasses.replace(
        cluster_settings(scheduler_name, device_config, xpu_templates, node_selector),
        policy=policy,
        device_policy=DevicePolicy(read_device_keys(device_policy)) if device_policy else None,
        leader_elect=leader_elect,
        lease_name=lease_name,
        lease_namespace=lease_namespace,
        followed_lease=_ref("--follow-lease", follow_lease) if follow_lease else None,
        hostname=socket.gethostname(),
        labelled_pod=own_pod() if leader_label else None,
        hami_metrics=hami_metrics,
        legacy_metrics=legacy_metrics,
        preempt=preempt,
        reserve=reserve,
        reserve_fraction=reserve_fraction,
        auto_defrag=auto_defrag,
        move_fraction=move_fraction,
        brake=Limits(
            window_seconds=brake_window,
            evict_fraction=evict_fraction,
            evict_floor=evict_floor,
            evict_stop_fraction=evict_stop_fraction,
            reset_fraction=reset_fraction,
            reset_floor=reset_floor,
            resets_at_once=resets_at_once,
        ),
    )
    admission = Options(
        scheduler_name=settings.names[0] if webhook_scheduler_name is None else webhook_scheduler_name,
        names=settings.names,
        force_overwrite_default_scheduler=not keep_default_scheduler,
        wire_limits=wire_limits,
        launcher=LauncherSource(launcher_image, assembler_url, assembler_ca_file) if launches else None,
    )
    listeners = plan_listeners(
        probes=plan_probes(
            None if listen is None else parse_address(listen),
            guarded=metrics_auth.guarded,
            cert_file=metrics_tls_cert_file,
            key_file=metrics_tls_key_file,
        ),
        extender=extender_listen,
        webhook=webhook_listen,
        cert_file=tls_cert_file,
        key_file=tls_key_file,
        client_ca_file=extender_client_ca_file,
        admission=admission,
        webhook_client_ca_file=webhook_client_ca_file,
        webhook_open_quota=webhook_open_quota,
    )
    process.run(settings, kubeconfig, context, listeners)


def _ref(flag: str, text: str) -> Ref:
    namespace, _, name = text.partition("/")
    if not (namespace and name) or "/" in name:
        raise InvalidInput(f"{flag} is {text!r}. Write NAMESPACE/NAME.")
    return Ref(namespace, name, "")
