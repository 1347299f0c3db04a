"""The names that complete a word. They come from the kubeconfig or the cluster, quickly or not at all."""

import os
from pathlib import Path
from typing import Any

import typer

from moorage.cli.targets import kind_of
from moorage.model.errors import MoorageError

_PATIENCE_SECONDS = 2


def contexts(invocation: typer.Context) -> list[str]:
    from moorage.inputs.files import read_file
    from moorage.inputs.yaml_text import parse_yaml

    given = invocation.params.get("kubeconfig")
    found: list[str] = []
    for path in [given] if given else (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep):
        try:
            document: Any = next(parse_yaml(read_file(Path(path).expanduser())), {})
            found += [str(entry["name"]) for entry in document["contexts"]]
        except (OSError, RuntimeError, MoorageError, LookupError, TypeError):
            continue  # Running the command will say what is wrong with the file.
    return found


def namespaces(invocation: typer.Context) -> list[str]:
    return _listed(invocation, "namespace")


def nodes(invocation: typer.Context) -> list[str]:
    return _listed(invocation, "node")


def pods(invocation: typer.Context) -> list[str]:
    return _listed(invocation, "pod")


def work(invocation: typer.Context, incomplete: str) -> list[str]:
    """Pods, or the objects of the kind that has been typed."""
    if earlier := invocation.params.get("target"):
        return _listed(invocation, kind_of(earlier[0])) if len(earlier) == 1 else []
    spelling, slash, _ = incomplete.partition("/")
    return [f"{spelling}/{name}" for name in _listed(invocation, kind_of(spelling))] if slash else pods(invocation)


def _listed(invocation: typer.Context, kind: str | None) -> list[str]:
    import asyncio
    from contextlib import suppress

    from moorage.cli.lookup import RESOURCES, each_ref
    from moorage.kube.client import connect

    given, found = invocation.params, []

    async def gather(kind: str) -> None:
        kubeconfig = Path(given["kubeconfig"]) if given.get("kubeconfig") else None
        async with asyncio.timeout(_PATIENCE_SECONDS), connect(kubeconfig, given.get("context")) as client:
            namespace = None if given.get("all_namespaces") else given.get("namespace") or client.default_namespace
            async for ref in each_ref(client, RESOURCES[kind], namespace):
                found.append(ref.name)

    if kind:
        with suppress(MoorageError, TimeoutError):
            asyncio.run(gather(kind))
    return found
