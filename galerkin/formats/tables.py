"""Vectors and dense matrices as plain text or CSV, one row to a line."""

import io
import re
from itertools import islice
from typing import BinaryIO

import numpy as np

from galerkin.errors import InputError
from galerkin.formats.arrays import Array
from galerkin.formats.cells import Row, Sheet, parse_sheet
from galerkin.formats.numerals import load_table, parse_cells
from galerkin.formats.sizes import read_bytes
from galerkin.formats.text import plain, quoted

# What is, or was meant to be, a number: a row that has one is not a heading.
_VALUE = re.compile(
    r"[\W_]*\d|[-+−]?(nan|inf|infinity|na|n/a|null|none|true|false)$|#[A-Z#/0]+[!?]?$|[^=\d]* -?\d+[.,]\d+$",
    re.IGNORECASE,
)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?]|#{4,})$")
_INDEX_HEADINGS = ("", "#", "i", "id", "index", "node", "row", "dof")
_SAMPLE = 256  # lines that show how a long table is laid out


def read_table(stream: BinaryIO) -> Array:
    """Return the numbers below any title, heading or comment."""
    text = plain(read_bytes(stream))
    if b"\0" in text:
        raise InputError("it is in no format that Galerkin reads, or is cut short or damaged.")
    if re.search(rb"^# type: sparse", text[:4096], re.MULTILINE):
        raise InputError("it is a sparse matrix in Octave's text format. Save it with `save -v7`.")
    if text.isascii() and re.match(rb"\s*[-+.0-9]", text) and (b"," not in text or b"." in text):
        table = load_table(text, delimiter="," if b"," in text else None)
        if table is not None and (b"," not in text or not _may_be_one_column(text)):
            return table
    if (table := _like_its_start(text)) is not None:
        return table
    sheet = parse_sheet(text)
    return parse_cells(_body(sheet), sheet.separator)


def _like_its_start(text: bytes) -> Array | None:
    """Return a long table by NumPy's parser, or None unless that reads its first lines as they are meant."""
    lines = list(islice(io.BytesIO(text), _SAMPLE + 1))
    if len(lines) <= _SAMPLE:
        return None
    try:
        sheet = parse_sheet(b"".join(lines))
        rows = _body(sheet)
        start = parse_cells(rows, sheet.separator)
    except InputError:  # later lines may settle what is ambiguous here
        return None
    body, shown = text[sum(map(len, lines[: rows[0].line - 1])) :], b"".join(lines[rows[0].line - 1 :])
    unseen_mark = any(mark in body and mark not in shown for mark in (b".", b","))
    if unseen_mark or body.count(b'"') % 2 or not body.isascii():
        return None
    separator = sheet.separator
    if any("," in cell for row in rows for cell in row.cells):
        if b"." in body:
            return None
        body, separator = body.replace(b",", b"."), None if separator == "," else separator
    if separator and (empty := re.search(rb"(?:%b)+\n" % re.escape(separator.encode()), shown)):
        body = body.replace(empty[0], b"\n")  # a spreadsheet fills each line to the width of its title
    table = load_table(body, delimiter=separator, quotechar='"', dtype=start.dtype)
    if table is None:
        return None
    if table.shape[1] == start.shape[1] + 1 and (np.diff(table[:, 0]) == 1).all():  # row numbers
        table = np.ascontiguousarray(table[:, 1:])
    return table if np.array_equal(table[: len(start)], start) else None


def _may_be_one_column(text: bytes) -> bool:
    """Say whether every line could be one number with a decimal comma, as 1.234,5 could."""
    number = r"[-+]?(?:[0-9]+|[1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,[0-9]+)?(?:[eE][-+]?[0-9]+)?"
    return bool(re.fullmatch(rf"\s*+(?:{number}(?:[ \t]*+\n\s*+|\s*+$))++".encode(), text))


def _body(sheet: Sheet) -> list[Row]:
    """Return the rows of values, all equally long."""
    rows = [
        row
        for row in sheet.rows
        if not row.cells[0].startswith(("#", "%")) or _SPREADSHEET_ERROR.match(row.cells[0])
    ]
    first = next((k for k, row in enumerate(rows) if any(map(_VALUE.match, row.cells))), None)
    if first is None:
        start = (
            f": line {sheet.rows[0].line} is {quoted(' '.join(sheet.rows[0].cells))}" if sheet.rows else ""
        )
        raise InputError(f"it holds no numbers, or is in no format that Galerkin reads{start}.")
    if not rows[first].cells[0] and rows[first].cells[1:] == list(
        map(str, range(len(rows[first].cells) - 1))
    ):
        first += len(rows) > first + 1 and bool(rows[first + 1].cells[0])  # pandas numbers its columns
    heading, rows = rows[first - 1].cells if first else [], rows[first:]
    if sheet.separator == "," and _spaced_with_decimal_commas(rows):
        rows = [Row(line, ",".join(cells).split()) for line, cells in rows]
    elif sheet.separator in (None, "\t"):
        rows = [Row(line, [word for cell in cells for word in _words(cell)]) for line, cells in rows]
    elif sheet.separator == "," and len(heading) != 2:
        rows = _rejoined(rows, bool(heading))
    used = sorted({k for row in rows for k, cell in enumerate(row.cells) if cell})
    if heading and len(rows) > 1:  # a column of nothing but words holds labels or notes
        numeric = [
            k for k in used if any(_VALUE.match(cell) for row in rows for cell in row.cells[k : k + 1])
        ]
        used = numeric or used
    for line, cells in rows:
        if len(cells) <= used[-1] or not all(cells[k] for k in used):
            count = sum(k < len(cells) and bool(cells[k]) for k in used)
            written = quoted((sheet.separator or " ").join(cells))
            raise InputError(f"line {line} has {count} of the table's {len(used)} values: {written}.")
    if len(heading) > used[-1] > used[0] and heading[used[0]].lower() in _INDEX_HEADINGS:
        labels = [row.cells[used[0]] for row in rows]
        if any(labels == list(map(str, range(start, start + len(rows)))) for start in (0, 1)):
            used = used[1:]
    return [Row(line, [cells[k] for k in used]) for line, cells in rows]


def _spaced_with_decimal_commas(rows: list[Row]) -> bool:
    number = r"[-+]?[0-9]+(,[0-9]+)?([eE][-+]?[0-9]+)?"
    return all(re.fullmatch(f"{number}( +{number})+", ",".join(row.cells)) for row in rows)


def _words(line: str) -> list[str]:
    """Split at plain spaces, but not around the sign inside a complex number."""
    return re.split(" +", re.sub(r" ([-+]) (?=\S+[ij]\b)", r"\1", line)) if " " in line else [line]


def _rejoined(rows: list[Row], has_heading: bool) -> list[Row]:
    """Undo the split at commas if they are decimal: a spreadsheet does not quote 1,5 in a single column."""
    joined = [Row(line, [",".join(cells)]) for line, cells in rows]
    split = [row for row in rows if len(row.cells) > 1]
    if not split or not _may_be_one_column(
        "\n".join(row.cells[0] for row in joined).replace("−", "-").encode()
    ):
        return rows
    if has_heading or any(re.match(r"-0,|.*,0[0-9]", ",".join(row.cells)) for row in split):
        return joined
    raise InputError(
        f"line {split[0].line}: {quoted(','.join(split[0].cells))} may be one number with a decimal "
        "comma, or two numbers. Add a heading that names each column, or use decimal points."
    )
