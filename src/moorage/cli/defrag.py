"""`moorage defrag`"""

import asyncio
import logging
from typing import TYPE_CHECKING, Annotated

import typer

from moorage.cli.device_config import DeviceConfig
from moorage.cli.options import Context, Format, Kubeconfig, NodeSelector, Output, SchedulerNames, XpuTemplates
from moorage.cli.output import console, plain, print_data, table

if TYPE_CHECKING:
    from moorage.scheduler.defrag.command import Answer

_EXIT_CODES = {"impossible": 3, "failed": 4}


def defrag(
    pod: Annotated[
        str,
        typer.Argument(help="The waiting pod's name, or gang/NAME. Default: the first in line that moves can help."),
    ] = "",
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Default: the context's.")] = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="Look for waiting work in every namespace.")
    ] = False,
    apply: Annotated[bool, typer.Option("--apply", help="Have the scheduler move the pods, and wait for it.")] = False,
    max_moves: Annotated[int, typer.Option(min=1, max=64, help="The most pods that a plan may move.")] = 8,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: SchedulerNames = None,
    device_config: DeviceConfig = None,
    xpu_templates: XpuTemplates = None,
    node_selector: NodeSelector = "",
    output: Output = Format.TEXT,
) -> None:
    """Find few moves that let a waiting pod or gang fit. Exits with 3 if there are none, and 4 if they fail."""
    if all_namespaces and (pod or namespace):
        raise typer.BadParameter("it looks everywhere, so it goes with neither a name nor -n.", param_hint="-A")

    from moorage.cli.settings import cluster_settings
    from moorage.kube.client import connect
    from moorage.scheduler.defrag.command import carry_out, propose

    settings = cluster_settings(scheduler_name, device_config, xpu_templates, node_selector)

    def say(text: str) -> None:
        if output is Format.TEXT:
            console().print(plain(text))

    async def run() -> "Answer":
        async with connect(kubeconfig, context) as client:
            where = None if all_namespaces else namespace or client.default_namespace
            answer = await propose(client, settings, where, pod, max_moves)
            if output is Format.TEXT:
                _show(answer)
            if answer.plan and apply:
                answer = await carry_out(client, answer.plan, say)
                say(answer.summary)
            elif answer.plan:
                say("Nothing has moved. Add --apply to carry it out.")
            return answer

    logging.disable(logging.WARNING)
    answer = asyncio.run(run())
    if output is not Format.TEXT:
        print_data(answer, output)
    raise typer.Exit(_EXIT_CODES.get(answer.state, 0))


def _show(answer: "Answer") -> None:
    out = console()
    out.print(plain(answer.summary))
    if answer.plan:
        moves = table("POD", "FROM", "TO", "DEVICES")
        for move in answer.plan.moves:
            devices = ",".join(map(str, move.devices)) or "-"
            moves.add_row(plain(f"{move.namespace}/{move.name}"), plain(move.source), plain(move.to), devices)
        out.print("", moves, "", sep="\n")
