"""`moorage doctor`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from moorage.cli.answers import Question
from moorage.cli.device_config import DeviceConfig, load_catalog
from moorage.cli.files import parse_file
from moorage.cli.options import Context, Format, Kubeconfig, NodeSelector, Output, SchedulerNames, XpuTemplates
from moorage.cli.output import plain
from moorage.dialects.leases import LEASE_NAMESPACE
from moorage.doctor.findings import Finding, Report, Status

if TYPE_CHECKING:
    from moorage.kube.client import Client

_STYLES = {Status.FAILED: "bold red", Status.WARNING: "yellow", Status.NOT_CHECKED: "cyan", Status.PASSED: "green"}


def doctor(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Where to try a pod in a dry run. Default: the context's.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Also fail for a warning, or a check not made.")] = False,
    agent_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The agent's settings. Default: its DaemonSet's.")
    ] = None,
    lease_namespace: Annotated[
        str, typer.Option(help="Where services that are run by hand keep their Leases.")
    ] = LEASE_NAMESPACE,
    scheduler_name: SchedulerNames = None,
    device_config: DeviceConfig = None,
    xpu_templates: XpuTemplates = None,
    node_selector: NodeSelector = "",
    output: Output = Format.TEXT,
) -> None:
    """Check an installation, and say how to mend what is wrong. It changes nothing."""
    from moorage.doctor.examine import examine
    from moorage.doctor.gather import Given, gather

    given = Given(
        namespace=namespace,
        scheduler_name=scheduler_name[0] if scheduler_name else "",
        catalog=load_catalog(device_config, xpu_templates) if device_config or xpu_templates else None,
        node_selector=node_selector,
        lease_namespace=lease_namespace,
        agent_settings=parse_file(agent_config, str) if agent_config else None,
    )

    async def ask(client: "Client") -> Report:
        return examine(await gather(client, given))

    bad = (Status.FAILED, Status.WARNING, Status.NOT_CHECKED) if strict else (Status.FAILED,)
    question = Question(ask, _show, lambda report: report.count(*bad) > 0)
    question.answer(kubeconfig, context, output, watch=False, exit_code=True)


def _show(out: Console, report: Report) -> None:
    for check in report.checks:
        word = check.status.upper() if check.status is Status.FAILED else check.status
        note = f": {plain(check.note)}" if check.note else ""
        out.print(Text.assemble((f"{word:13}", _STYLES.get(check.status, "dim")), check.title, note))
        for finding in check.findings:
            for indent, line in _lines(finding):
                out.print(Padding.indent(line, indent))
    counts = (f"{status.capitalize()}: {count}." for status in Status if (count := report.count(status)))
    out.print(f"\n{' '.join(counts)}")


def _lines(finding: Finding) -> list[tuple[int, str]]:
    more = finding.count - len(finding.examples)
    subjects = [*map(plain, finding.examples), *[f"and {more:,} more"] * (more > 0)]
    return [(4, f"{finding.problem} [{finding.code}]"), *((6, each) for each in subjects), (4, f"Mend: {finding.cure}")]
