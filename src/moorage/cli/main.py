"""Entry point: finds the subcommand, runs it, and turns known failures into one line."""

import importlib
import sys
from collections.abc import Iterable
from importlib.metadata import version
from typing import Annotated

import typer

from moorage.model.errors import MoorageError

# Each is a module of this package with a function or group of the same name, spelt with underscores.
COMMANDS = (
    "scheduler",
    "agent",
    "assembler",
    "launch",
    "status",
    "why",
    "device",
    "defrag",
    "crds",
    "webhook-config",
    "sandbox",
    "demo",
    "replay",
    "snapshot",
)
_EXTRA_MODULES = {"cryptography", "google", "grpc", "numba", "numpy", "prometheus_client", "rattler", "uvloop"}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"moorage {version('moorage')}")
        raise typer.Exit


def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Share GPUs and NPUs between Kubernetes pods, and pack them tightly."""


def build_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name in commands:
        module = name.replace("-", "_")
        command = getattr(importlib.import_module(f"moorage.cli.{module}"), module)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    # Importing only the chosen command keeps start-up short.
    chosen = [name for name in sys.argv[1:2] if name in COMMANDS]
    try:
        build_app(chosen or COMMANDS)(prog_name="moorage")
    except MoorageError as error:
        sys.exit(f"moorage: {error}")
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA_MODULES:
            raise
        sys.exit(f'moorage: this command needs {error.name}. Install it with: pip install ".[all]"')
