"""`moorage why`"""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from moorage.cli import names
from moorage.cli.answers import Question
from moorage.cli.device_config import DeviceConfig
from moorage.cli.options import (
    AllNamespaces,
    Context,
    ExitCode,
    Format,
    Kubeconfig,
    Namespace,
    NodeSelector,
    Output,
    SchedulerNames,
    Watch,
    XpuTemplates,
)
from moorage.cli.output import count_the_rest, plain, table
from moorage.cli.targets import read_target
from moorage.model.gangs import State

if TYPE_CHECKING:
    from moorage.kube.client import Client
    from moorage.scheduler.advice import Advice
    from moorage.scheduler.views.diagnosis import Diagnosis, GangDiagnosis
    from moorage.scheduler.views.instances import InstanceDiagnosis

    _Answer = Diagnosis | GangDiagnosis | InstanceDiagnosis

_RANKS_SHOWN = 32


def why(
    target: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME",
            help="The pod's name, instance/NAME, or gang/NAME for a gang or placement group.",
            autocompletion=names.work,
        ),
    ],
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: SchedulerNames = None,
    device_config: DeviceConfig = None,
    xpu_templates: XpuTemplates = None,
    node_selector: NodeSelector = "",
    output: Output = Format.TEXT,
    watch: Watch = False,
    exit_code: ExitCode = False,
) -> None:
    """Say why a pod, gang or instance is waiting, which node comes nearest to taking it, and what would help."""
    wanted = read_target(target, "pod", "gang", "instance")

    from moorage.cli.lookup import namespace_of
    from moorage.cli.settings import cluster_settings
    from moorage.scheduler.views.diagnosis import diagnose, diagnose_gang, diagnose_instance

    settings = cluster_settings(scheduler_name, device_config, xpu_templates, node_selector)

    async def ask(client: "Client") -> "_Answer":
        where = await namespace_of(client, wanted) if all_namespaces else namespace or client.default_namespace
        if wanted.kind == "gang":
            return await diagnose_gang(client, where, wanted.name, settings)
        if wanted.kind == "instance":
            return await diagnose_instance(client, where, wanted.name, settings)
        return await diagnose(client, where, wanted.name, settings)

    Question(ask, _show, _is_waiting).answer(kubeconfig, context, output, watch=watch, exit_code=exit_code)


def _is_waiting(diagnosis: "_Answer") -> bool:
    from moorage.scheduler.views.diagnosis import Diagnosis, GangDiagnosis

    if isinstance(diagnosis, Diagnosis):
        return diagnosis.state not in ("bound", "finished")
    if isinstance(diagnosis, GangDiagnosis):
        return diagnosis.gang.state is not State.CREATED
    return diagnosis.instance.phase not in ("Running", "Succeeded")


def _show(out: Console, diagnosis: "_Answer") -> None:
    from moorage.scheduler.views.diagnosis import Diagnosis, GangDiagnosis

    if isinstance(diagnosis, Diagnosis):
        _show_pod(out, diagnosis)
    elif isinstance(diagnosis, GangDiagnosis):
        out.print(plain(diagnosis.summary))
        _show_advice(out, diagnosis.advice)
    else:
        _show_instance(out, diagnosis)


def _show_pod(out: Console, diagnosis: "Diagnosis") -> None:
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
    _show_advice(out, diagnosis.advice)
    if diagnosis.instance:
        out.print()
        _show_instance(out, diagnosis.instance)


def _show_advice(out: Console, advice: "tuple[Advice, ...]") -> None:
    if advice:
        out.print("\nWhat would help:", *(f"- {plain(each.text)}" for each in advice), sep="\n")


def _show_instance(out: Console, diagnosis: "InstanceDiagnosis") -> None:
    for line in diagnosis.summary, *diagnosis.findings:
        out.print(plain(line))
    if diagnosis.last_failure:
        out.print(f"Last failure: {plain(diagnosis.last_failure)}.")
    if diagnosis.ranks:
        ranks = table("RANK", "POD", "NODE")
        for rank in diagnosis.ranks[:_RANKS_SHOWN]:
            ranks.add_row(str(rank.rank), plain(rank.pod), plain(rank.node or "(gone)"))
        count_the_rest(ranks, len(diagnosis.ranks), column=1)
        out.print("", ranks, sep="\n")
