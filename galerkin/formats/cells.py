"""Split a text file, as a spreadsheet saves it or a person types it, into rows of cells."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from galerkin.errors import InputError
from galerkin.formats.inputs import PathLike, opened
from galerkin.formats.sizes import check_fits, read_bytes
from galerkin.formats.text import decoded, plain

_END = "\uffff"  # not a character, so it is in no text


class Row(NamedTuple):
    line: int  # on which the row starts, counting from 1
    cells: list[str]  # stripped of white space; the last is not empty


class Sheet(NamedTuple):
    separator: str | None  # None if no line is split, or only by spaces
    rows: list[Row]  # without the empty ones


def read_sheet(path: PathLike) -> Sheet:
    """Return the cells of a file in UTF-8, UTF-16 or Windows-1252, separated by tabs, ";", "|" or commas."""
    with opened(path) as stream:
        return parse_sheet(plain(read_bytes(stream)))


def parse_sheet(data: bytes) -> Sheet:
    """Return the cells of text that is `plain`."""
    check_fits(10 * len(data) + 800 * data.count(b"\n"), "splitting its text into cells")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError("it is a workbook, not text. Save it as CSV.")
    text = decoded(data).lstrip("\ufeff")
    if stated := re.match(r'"?sep=(.)"?\1*\n', text):  # Excel's own way to say it
        separator: str | None = stated[1]
        text = text[stated.end() - 1 :]
    else:
        separator = _separator(text)
    rows: list[Row] = []
    line = 1
    reader = csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=separator or "\t", skipinitialspace=True)
    try:
        for record in reader:
            cells = list(map(str.strip, record))
            while cells and not cells[-1]:
                cells.pop()
            if cells == [_END]:
                return Sheet(separator, rows)
            if cells:
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(f"line {line}: a quotation mark is never closed, or a cell is too long.") from None
    raise InputError(f"line {rows[-1].line}: a quotation mark is never closed.")


def _separator(text: str) -> str | None:
    """Return the first mark that most lines have. A comma comes last, since it may be part of a number."""
    unquoted = re.sub(r'"[^"]*"', "q", text[: 2**16])
    lines = list(islice(filter(None, map(str.strip, unquoted.split("\n"))), 200))
    lines = [line for line in lines if not line.startswith(("# ", "%"))]
    numeric = [k for k, line in enumerate(lines) if re.fullmatch(r"[-+.]*[0-9][-+.0-9eEdD \t;|,]*", line)]
    if 2 * len(numeric) > len(lines) and not any(mark in lines[k] for k in numeric for mark in "\t;|,"):
        lines = lines[numeric[0] :]  # the comma in a title separates nothing
    counts = Counter(mark for line in lines for mark in "\t;|," if mark in line)
    if not counts:
        return None
    return next(mark for mark in "\t;|," if 2 * counts[mark] > max(counts.values()))
