"""`moorage why`"""

import asyncio
import logging
from typing import TYPE_CHECKING, Annotated

import typer

from moorage.cli.device_config import DeviceConfig
from moorage.cli.options import Context, Format, Kubeconfig, NodeSelector, Output, SchedulerNames, XpuTemplates
from moorage.cli.output import console, plain, print_data, table

if TYPE_CHECKING:
    from moorage.scheduler.advice import Advice
    from moorage.scheduler.diagnosis import Diagnosis
    from moorage.scheduler.instance_views import InstanceDiagnosis

_RANKS_SHOWN = 32


def why(
    pod: Annotated[
        str, typer.Argument(help="The pod's name, instance/NAME, or gang/NAME for a gang or placement group.")
    ],
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Default: the context's.")] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: SchedulerNames = None,
    device_config: DeviceConfig = None,
    xpu_templates: XpuTemplates = None,
    node_selector: NodeSelector = "",
    output: Output = Format.TEXT,
) -> None:
    """Say why a pod, gang or instance is waiting, which node comes nearest to taking it, and what would help."""
    from moorage.cli.settings import cluster_settings
    from moorage.kube.client import connect
    from moorage.scheduler.diagnosis import GangDiagnosis, diagnose, diagnose_gang, diagnose_instance
    from moorage.scheduler.instance_views import InstanceDiagnosis

    settings = cluster_settings(scheduler_name, device_config, xpu_templates, node_selector)

    async def ask() -> "Diagnosis | GangDiagnosis | InstanceDiagnosis":
        async with connect(kubeconfig, context) as client:
            where = namespace or client.default_namespace
            if pod.startswith("gang/"):
                return await diagnose_gang(client, where, pod.removeprefix("gang/"), settings)
            if pod.startswith("instance/"):
                return await diagnose_instance(client, where, pod.removeprefix("instance/"), settings)
            return await diagnose(client, where, pod.removeprefix("pod/"), settings)

    logging.disable(logging.WARNING)  # Faults that matter to this pod are part of the answer.
    diagnosis = asyncio.run(ask())
    if output is not Format.TEXT:
        print_data(diagnosis, output)
    elif isinstance(diagnosis, GangDiagnosis):
        console().print(plain(diagnosis.summary))
        _show_advice(diagnosis.advice)
    elif isinstance(diagnosis, InstanceDiagnosis):
        _show_instance(diagnosis)
    else:
        _show(diagnosis)


def _show(diagnosis: "Diagnosis") -> None:
    out = console()
    out.print(plain(f"{diagnosis.pod} {diagnosis.summary}"))
    if diagnosis.shares:
        shares = table("CONTAINER", "DEVICE", "MEMORY", "CORES")
        for share in diagnosis.shares:
            shares.add_row(plain(share.container), plain(share.device), f"{share.memory_mib:,} MiB", f"{share.cores}%")
        out.print("", shares, sep="\n")
    if diagnosis.reasons:
        reasons = table("NODES", "REASON", "FOR EXAMPLE")
        for reason in diagnosis.reasons:
            reasons.add_row(f"{reason.nodes:,}", plain(reason.reason), plain(reason.example))
        out.print("", reasons, sep="\n")
    if diagnosis.nearest_miss:
        out.print(f"\nNearest miss: {plain(diagnosis.nearest_miss)}.")
    _show_advice(diagnosis.advice)
    if diagnosis.instance:
        out.print()
        _show_instance(diagnosis.instance)


def _show_advice(advice: "tuple[Advice, ...]") -> None:
    if advice:
        console().print("\nWhat would help:", *(f"- {plain(each.text)}" for each in advice), sep="\n")


def _show_instance(diagnosis: "InstanceDiagnosis") -> None:
    out = console()
    for line in diagnosis.summary, *diagnosis.findings:
        out.print(plain(line))
    if diagnosis.last_failure:
        out.print(f"Last failure: {plain(diagnosis.last_failure)}.")
    if diagnosis.ranks:
        ranks = table("RANK", "POD", "NODE")
        for rank in diagnosis.ranks[:_RANKS_SHOWN]:
            ranks.add_row(str(rank.rank), plain(rank.pod), plain(rank.node or "(gone)"))
        if (more := len(diagnosis.ranks) - _RANKS_SHOWN) > 0:
            ranks.add_row("", f"and {more:,} more", "-o json lists them all")
        out.print("", ranks, sep="\n")
