"""`moorage defrag`"""

import asyncio
import logging
from typing import TYPE_CHECKING, Annotated

import typer

from moorage.cli import names
from moorage.cli.device_config import DeviceConfig
from moorage.cli.exits import Exit, failures_told_apart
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
    XpuTemplates,
)
from moorage.cli.output import console, plain, print_data, table
from moorage.cli.targets import read_target

if TYPE_CHECKING:
    from moorage.scheduler.defrag.command import Answer

_EXIT_CODES = {"impossible": Exit.NEGATIVE, "failed": Exit.MOVES_FAILED}


def defrag(
    target: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME",
            help="The waiting pod's name, or gang/NAME. Default: the first in line that moves can help.",
            autocompletion=names.work,
        ),
    ] = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    apply: Annotated[bool, typer.Option("--apply", help="Have the scheduler move the pods, and wait for it.")] = False,
    max_moves: Annotated[int, typer.Option(min=1, max=64, help="The most pods that a plan may move.")] = 8,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: SchedulerNames = None,
    device_config: DeviceConfig = None,
    xpu_templates: XpuTemplates = None,
    node_selector: NodeSelector = "",
    output: Output = Format.TEXT,
    exit_code: ExitCode = False,
) -> None:
    """Find few moves that let a waiting pod or gang fit. Exits with 3 if there are none, and 4 if they fail."""
    kind, name = read_target(target, "pod", "gang") if target and any(target) else ("pod", "")
    work = name if kind == "pod" else f"{kind}/{name}"
    if all_namespaces and (work or namespace):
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
            answer = await propose(client, settings, where, work, max_moves)
            if output is Format.TEXT:
                _show(answer)
            if answer.plan and apply:
                answer = await carry_out(client, answer.plan, say)
                say(answer.summary)
            elif answer.plan:
                say("Nothing has moved. Add --apply to carry it out.")
            return answer

    logging.disable(logging.WARNING)
    with failures_told_apart(exit_code):
        answer = asyncio.run(run())
    if output is not Format.TEXT:
        print_data(answer, output)
    raise typer.Exit(_EXIT_CODES.get(answer.state, Exit.OK))


def _show(answer: "Answer") -> None:
    out = console()
    out.print(plain(answer.summary))
    if answer.plan:
        moves = table("POD", "FROM", "TO", "DEVICES")
        for move in answer.plan.moves:
            devices = ",".join(map(str, move.devices)) or "-"
            moves.add_row(plain(f"{move.namespace}/{move.name}"), plain(move.source), plain(move.to), devices)
        out.print("", moves, "", sep="\n")
