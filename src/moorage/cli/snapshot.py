"""`moorage snapshot`"""

import asyncio
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from moorage.cli.device_config import DeviceConfig
from moorage.cli.options import Context, Kubeconfig, NodeSelector, XpuTemplates
from moorage.cli.output import warn

if TYPE_CHECKING:
    from moorage.replay.timed.capture import Capture
    from moorage.scheduler.settings import Settings


def snapshot(
    file: Annotated[Path | None, typer.Argument(help="Where to write it. Default: standard output.")] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    device_config: DeviceConfig = None,
    xpu_templates: XpuTemplates = None,
    node_selector: NodeSelector = "",
) -> None:
    """Save what scheduling reads of a cluster, for `moorage replay --snapshot`. It has no env values or commands."""
    from moorage.cli.settings import cluster_settings
    from moorage.replay import files

    if file:
        files.check_outputs([file], [path for path in (kubeconfig, device_config, xpu_templates) if path])
    capture = take(kubeconfig, context, cluster_settings(None, device_config, xpu_templates, node_selector))
    text = msgspec.json.encode(capture).decode() + "\n"
    if file:
        files.write_file(file, text)
        print(f"Saved {len(capture.objects['nodes']):,} nodes and {len(capture.objects['pods']):,} pods in {file}.")
    else:
        sys.stdout.buffer.write(text.encode())


def take(kubeconfig: Path | None, context: str | None, settings: "Settings") -> "Capture":
    from moorage.kube.client import connect
    from moorage.replay.timed.capture import capture_cluster

    async def ask() -> "Capture":
        async with connect(kubeconfig, context) as client:
            return await capture_cluster(client, settings, warn)

    return asyncio.run(ask())
