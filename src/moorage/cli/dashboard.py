"""`moorage dashboard`"""

from typing import Annotated

import typer

from moorage.cli.device_config import DeviceConfig
from moorage.cli.options import Context, Kubeconfig, NodeSelector, SchedulerNames, XpuTemplates


def dashboard(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="A loopback address. Port 0 takes any that is free.")
    ] = "127.0.0.1:0",
    rack_label: Annotated[
        str, typer.Option(metavar="LABEL", help="The node label by which the map groups nodes.")
    ] = "topology.kubernetes.io/rack",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: SchedulerNames = None,
    device_config: DeviceConfig = None,
    xpu_templates: XpuTemplates = None,
    node_selector: NodeSelector = "",
) -> None:
    """Serve a live, read-only map of the cluster to your own browser."""
    import asyncio
    import contextlib
    import logging

    from moorage.cli.settings import cluster_settings
    from moorage.kube.client import connect
    from moorage.kube.kubeconfig import load
    from moorage.kube.process import cancel_on_signals
    from moorage.web.server import loopback_address, serve

    address = loopback_address(listen)
    settings = cluster_settings(scheduler_name, device_config, xpu_templates, node_selector)

    def announce(url: str) -> None:
        print(f"Open {url}\nThat address is the key to it, so keep it to yourself. Ctrl-C stops.", flush=True)

    async def run() -> None:
        cancel_on_signals()
        name = context or load(kubeconfig, context).cluster.server
        async with connect(kubeconfig, context) as client:
            await serve(client, settings, address, cluster_name=name, rack_label=rack_label, announce=announce)

    logging.disable(logging.WARNING)  # Faults and outages are shown on the page.
    with contextlib.suppress(asyncio.CancelledError):
        asyncio.run(run())
