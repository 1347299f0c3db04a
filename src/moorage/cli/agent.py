"""`moorage agent`"""

import contextlib
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from moorage.cli.logs import LogFormat, LogLevel, start_logging
from moorage.cli.metrics_options import MetricsAuth, MetricsAuthOption, MetricsCertFile, MetricsKeyFile
from moorage.cli.options import Context, Kubeconfig
from moorage.model.errors import InvalidInput


class DriverName(StrEnum):
    AUTO = "auto"
    NVIDIA = "nvidia"
    ASCEND = "ascend"


def agent(
    *,
    node_name: Annotated[str, typer.Option(envvar="NODE_NAME", help="The node that this runs on.")],
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings. Changes take effect as it runs.")
    ] = None,
    driver: Annotated[DriverName, typer.Option(help="`auto` takes the first that is installed.")] = DriverName.AUTO,
    simulate: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use the simulated driver that this file describes.")
    ] = None,
    state_dir: Annotated[Path, typer.Option(help="The container runtime must see it at the same path.")] = Path(
        "/var/lib/moorage"
    ),
    plugin_dir: Annotated[Path, typer.Option(help="The kubelet's.")] = Path("/var/lib/kubelet/device-plugins"),
    cdi_dir: Annotated[Path, typer.Option(help="Where the runtime looks for CDI specs.")] = Path("/var/run/cdi"),
    dev_dir: Annotated[Path, typer.Option(help="Where the device nodes are.")] = Path("/dev"),
    survey_seconds: Annotated[float, typer.Option(min=0.1, help="How often to look at the devices and settings.")] = 15,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve probes and metrics.")
    ] = "127.0.0.1:9394",
    metrics_auth: MetricsAuthOption = MetricsAuth.AUTO,
    metrics_tls_cert_file: MetricsCertFile = None,
    metrics_tls_key_file: MetricsKeyFile = None,
    log_format: LogFormat = LogFormat.JSON,
    log_level: LogLevel = LogLevel.INFO,
) -> None:
    """Publish this node's devices, and give each container its grant."""
    from moorage.agent import process
    from moorage.agent.platform import Host
    from moorage.agent.service import Setup
    from moorage.dialects.names import is_dns_name
    from moorage.drivers.host import SIMULATED
    from moorage.http.listening import parse_address
    from moorage.http.probes import plan_probes

    start_logging(log_format, log_level)
    if not is_dns_name(node_name):
        raise InvalidInput(f"--node-name is {node_name!r}, which no node can be called.")
    probes = plan_probes(
        parse_address(listen),
        guarded=metrics_auth.guarded,
        cert_file=metrics_tls_cert_file,
        key_file=metrics_tls_key_file,
    )
    host = Host(dev=dev_dir.absolute(), state=state_dir.absolute())
    setup = Setup(
        node=node_name,
        boot=_boot_id(),
        settings_file=config,
        host=host,
        plugin_dir=plugin_dir,
        cdi_dir=cdi_dir,
        survey_seconds=survey_seconds,
    )
    simulated = (SIMULATED, str(simulate), node_name, str(host.state / "simulated-partitions.json"))
    real = (driver.value, str(host.state / "baselines.json"))
    process.run(setup, simulated if simulate else real, kubeconfig, context, probes)


def _boot_id() -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""
