"""Printing for commands that answer a question."""

import re
import sys

import msgspec
import yaml
from rich.console import Console
from rich.table import Table

from moorage.cli.options import Format


# A large cluster is too much for the pure Python dumper.
class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """Also quotes the strings that Go's readers, unlike PyYAML, take for booleans or numbers."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile(r"[yYnN]$"), list("yYnN"))
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"(0\d+|[\d.]+[eE][-+]?\d+|0o\d+)$"), list("0123456789")
)


def console() -> Console:
    """Names and messages come from users, so nothing is read as markup. A pipe gets lines that are never folded."""
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)


def plain(text: str) -> str:
    """Text from the cluster, with nothing in it that a terminal would act on."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def warn(message: str) -> None:
    print(f"moorage: {plain(message)}", file=sys.stderr)


def table(*headers: str) -> Table:
    result = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        result.add_column(header, overflow="fold")
    return result


def count_the_rest(rows: Table, total: int, *, column: int = 0) -> None:
    """End a table that shows only the first of `total` with how many it leaves out."""
    if (more := total - rows.row_count) > 0:
        cells = [""] * len(rows.columns)
        cells[column], cells[-1] = f"and {more:,} more", "-o json lists them all"
        rows.add_row(*cells)


def print_data(value: object, format: Format) -> None:
    print(as_data(value, format), end="")


def print_json_as(text: str, format: Format) -> None:
    """Print a document that is JSON already."""
    if format is Format.JSON:
        print(text)
    else:
        print_data(msgspec.Raw(text), format)


def as_data(value: object, format: Format) -> str:
    """`value` for a program. The YAML holds exactly what the JSON would."""
    encoded = msgspec.json.encode(value)
    if format is Format.YAML:
        return yaml.dump(msgspec.json.decode(encoded), Dumper=_Dumper, sort_keys=False, width=120)
    return msgspec.json.format(encoded).decode() + "\n"
