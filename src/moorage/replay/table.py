"""Reads a CSV file as people save it: any common encoding and separator, with titles above the header."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

from moorage.inputs.files import LARGEST_TRACE_BYTES, read_file
from moorage.model.errors import InvalidInput

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_LINES = 100
MOST_LINES = 20_000_000
MOST_LINES_IN_ROW = 100  # Or each of many stray quotes could start a search to the end of the file.
_ARCHIVE_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")  # xlsx and zip, xls, gzip.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]{1,3})?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,' \u00a0\u202f\u2019])[0-9]{3}(\1[0-9]{3})*((?!\1)[.,][0-9]+)?")


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: Mapping[str, str]  # By column. Those that the row is too short to reach are missing.
    separator: str
    fault: str = ""  # Why the cells cannot be trusted, if they cannot.

    def amount(self, column: str, *, least: int = 0, most: int) -> int:
        """Read a whole number from `least` to `most`."""
        text = self.cells[column]
        if not text:
            raise InvalidInput(f"{column} is empty. Write 0 if you mean none")
        plain = self._plain_number(column)
        if not _NUMBER.fullmatch(plain):
            raise InvalidInput(f"{column} is {quoted(text)}, which is not a number. Write digits only, with no unit")
        value = Decimal(plain)
        if not least <= value <= most:
            raise InvalidInput(f"{column} is {quoted(text)}, but it must be from {least} to {most}")
        if value != int(value):
            raise InvalidInput(f"{column} is {quoted(text)}, but it must be a whole number")
        return int(value)

    def _plain_number(self, column: str) -> str:
        """Drop thousands separators, and turn a decimal comma into a point."""
        text = self.cells[column]
        if grouped := _GROUPED.fullmatch(text):
            mark, more_groups, fraction = grouped.groups()
            # No locale separates both fields and decimals with commas.
            could_be_decimal = mark == "." or (mark == "," and self.separator != ",")
            if could_be_decimal and not more_groups and not fraction:
                raise InvalidInput(
                    f"{column} is {quoted(text)}, where {mark!r} could mark thousands or decimals. Write digits only"
                )
            text = text.replace(mark, "")
        return text.replace(",", ".")


def quoted(text: str) -> str:
    """Quote a user's text for a one-line message."""
    return repr(text if len(text) <= 64 else f"{text[:61]}...")


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    """Yield the rows below the header, with only the named columns. Blank rows and repeated headers are left out."""
    lines = list(islice(io.StringIO(_read_text(path), newline=None), MOST_LINES + 1))
    if len(lines) > MOST_LINES:
        raise InvalidInput(f"{path} has more than the limit of {MOST_LINES:,} lines. Replay a part of it")
    header_line, separator, header = _find_header(path, lines, required)
    for column in (*required, *optional):
        if header.count(column) > 1:
            raise InvalidInput(f"{path}, line {header_line}: the column {column} appears twice. Remove one")
    positions = {column: header.index(column) for column in (*required, *optional) if column in header}
    needed = 1 + max(positions[column] for column in required)
    named = 1 + max(position for position, column in enumerate(header) if column)

    for line, fields, fault in _records(lines, header_line, separator):
        if not fault and not any(fields):
            continue
        cells = {column: fields[position] for column, position in positions.items() if position < len(fields)}
        if _column_name(cells.get(required[0], "")) == required[0] and _column_names(fields)[:named] == header[:named]:
            continue
        # Some programs leave out empty fields at the end of a row, but an unfinished last line may end mid-number.
        cut_short = len(fields) < (needed if lines[line - 1].endswith("\n") else named)
        if not fault and (cut_short or any(fields[len(header) :])):
            fault = f"the header has {named} fields, but this row has {len(fields)}. Give one for each column"
        yield Row(line, cells, separator, fault or _fault_in(cells))


def _fault_in(cells: Mapping[str, str]) -> str:
    for column, text in cells.items():
        if _CONTROL.search(text):
            return f"{column} holds a line break or another control character. Remove it"
    return ""


def _read_text(path: Path) -> str:
    try:
        data = read_file(path, limit_bytes=LARGEST_TRACE_BYTES, pipe=True)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
    if data.startswith(_ARCHIVE_MAGIC):
        raise InvalidInput(f"{path} is a workbook or an archive, not text. Save it as CSV, or unpack it")
    # Files joined end to end have a byte order mark each, and DOS tools end theirs with Ctrl-Z.
    return _decode(data).replace("\ufeff", "").removesuffix("\x1a")


def _decode(data: bytes) -> str:
    if data.startswith(codecs.BOM_UTF16_LE) or data[1:4:2] == b"\0\0":
        return data.decode("utf-16-le", errors="replace")
    if data.startswith(codecs.BOM_UTF16_BE) or data[0:4:2] == b"\0\0":
        return data.decode("utf-16-be", errors="replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")


def _find_header(path: Path, lines: Sequence[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the number, separator and columns of the first line that names every required column."""
    nearest_line, missing = 0, list(required)
    for number, line in enumerate(lines[:_HEADER_SEARCH_LINES], start=1):
        for separator in _SEPARATORS:
            header = _column_names(_split_line(line, separator)[0])
            lacking = [column for column in required if column not in header]
            if not lacking:
                return number, separator, header
            if len(lacking) < len(missing):
                nearest_line, missing = number, lacking
    cause = f", line {nearest_line}: the header lacks {', '.join(missing)}" if nearest_line else " has no header"
    raise InvalidInput(f"{path}{cause}. It needs the columns {', '.join(required)}")


def _column_names(fields: Sequence[str]) -> list[str]:
    return [_column_name(field) for field in fields]


def _column_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.lstrip("#").strip().lower())


def _records(lines: Sequence[str], start: int, separator: str) -> Iterator[tuple[int, list[str], str]]:
    """Yield each record's first line number, fields and fault. A stray quote spoils its own line and no other."""
    while start < len(lines):
        rest = map(lines.__getitem__, range(start, min(len(lines), start + MOST_LINES_IN_ROW)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            fields, fault, length = next(reader), "", reader.line_num
        except csv.Error:
            (fields, fault), length = _split_line(lines[start], separator), 1
        yield start + 1, [field.strip() for field in fields], fault
        start += length


def _split_line(line: str, separator: str) -> tuple[list[str], str]:
    """Return the fields of one line taken alone, and its fault if it has one."""
    if line.count('"') % 2:
        return line.replace('"', "").split(separator), "a quotation mark is never closed. Close or remove it"
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True)), ""
    except csv.Error as error:
        return line.split(separator), f"the row is not CSV: {error}"
