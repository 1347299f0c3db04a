"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from moorage.cli import names


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


class ManifestFormat(StrEnum):
    YAML = "yaml"
    JSON = "json"


Kubeconfig = Annotated[
    Path | None,
    typer.Option("--kubeconfig", help="Default: $KUBECONFIG, then ~/.kube/config, then the pod's service account."),
]
Context = Annotated[
    str | None,
    typer.Option("--context", help="The kubeconfig context. Default: its current one.", autocompletion=names.contexts),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="Text for people, or JSON or YAML for programs.")]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="Default: the context's.", autocompletion=names.namespaces)
]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]
Watch = Annotated[bool, typer.Option("--watch", "-w", help="Answer again whenever the answer changes, until Ctrl-C.")]
ExitCode = Annotated[
    bool,
    typer.Option("--exit-code", help="Exit with 3 for bad news, 5 for not found, 6 for forbidden, 7 for unreachable."),
]
ManifestOutput = Annotated[ManifestFormat, typer.Option("--output", "-o", help="kubectl applies either.")]
SchedulerNames = Annotated[
    list[str] | None,
    typer.Option("--scheduler-name", help="A schedulerName that Moorage takes. Repeatable.", show_default="moorage"),
]
XpuTemplates = Annotated[
    Path | None, typer.Option("--xpu-templates", metavar="FILE", help="volcano-xpu's virtual-template-config.yaml.")
]
NodeSelector = Annotated[
    str, typer.Option("--node-selector", metavar="SELECTOR", help="Use only the nodes that match, as in gpu=on.")
]
