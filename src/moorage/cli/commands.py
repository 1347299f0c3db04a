"""The list of commands, and the application that is built from it."""

import importlib
from collections.abc import Collection
from typing import Annotated

import typer

# Each is a module of this package with a function or group of the same name, spelt with underscores.
# The summaries are here so that listing the commands imports none of them.
_GROUPS = {
    "Look at a cluster": {
        "status": "Show the nodes, devices, gangs, queues and waiting pods.",
        "why": "Say why a pod, gang or instance waits, and what would help.",
        "dashboard": "Show a live map of the cluster in a browser.",
        "doctor": "Check an installation, and say how to mend it.",
    },
    "Change a cluster": {
        "device": "List, cordon, drain, reset and clear devices.",
        "defrag": "Move a few pods so that a waiting one fits.",
    },
    "Try it out": {
        "demo": "Run a short tour on a sandbox.",
        "sandbox": "Run a real control plane with simulated nodes.",
        "replay": "Run a trace of pods through the scheduler.",
        "snapshot": "Save a cluster for replay.",
    },
    "Set up": {
        "crds": "Print the custom resource definitions.",
        "webhook-config": "Print the webhook's configuration.",
        "completion": "Print a completion script for bash, zsh or fish.",
    },
    "Services": {
        "scheduler": "Place pods on nodes and devices.",
        "agent": "Serve one node's devices.",
        "assembler": "Give instances their ranks, and restart them as one.",
        "launch": "Run a command as a member of an instance.",
    },
}
COMMANDS = tuple(name for group in _GROUPS.values() for name in group)
_EPILOG = "--kubeconfig, --context, -n, -A and -o may come before or after a command that takes them."


def build_app(commands: Collection[str] = COMMANDS) -> typer.Typer:
    """Only `commands` are imported and can be run. The rest are there for the help and for "Did you mean"."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
        epilog=_EPILOG,
    )
    app.callback()(_root)
    for group, summaries in _GROUPS.items():
        for name, summary in summaries.items():
            module = name.replace("-", "_")
            command = getattr(importlib.import_module(f"moorage.cli.{module}"), module) if name in commands else _listed
            if isinstance(command, typer.Typer):
                app.add_typer(command, name=name, short_help=summary, rich_help_panel=group)
            else:
                app.command(name, short_help=summary, rich_help_panel=group)(command)
    return app


def _listed() -> None:
    raise AssertionError("this command was listed, but not imported")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"moorage {version('moorage')}")
        raise typer.Exit


def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Share GPUs and NPUs between Kubernetes pods, and pack them tightly."""
