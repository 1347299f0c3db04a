"""Printing for commands that answer a question."""

import sys

import msgspec
import yaml
from rich.console import Console
from rich.table import Table

from moorage.cli.options import Format


def console() -> Console:
    """Names and messages come from users, so nothing is read as markup. A pipe gets lines that are never folded."""
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)


def plain(text: str) -> str:
    """Text from the cluster, with nothing in it that a terminal would act on."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def table(*headers: str) -> Table:
    result = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        result.add_column(header, overflow="fold")
    return result


def print_data(value: object, format: Format) -> None:
    """Print `value` for a program. The YAML holds exactly what the JSON would."""
    encoded = msgspec.json.encode(value)
    if format is Format.YAML:
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)  # A large cluster is too much for the pure one.
        print(yaml.dump(msgspec.json.decode(encoded), Dumper=dumper, sort_keys=False, width=120), end="")
    else:
        print(msgspec.json.format(encoded).decode())
