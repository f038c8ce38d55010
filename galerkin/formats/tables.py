"""Vectors and dense matrices as plain text or CSV, one row to a line."""

import cmath
import re
from typing import BinaryIO

import numpy as np

from galerkin.errors import InputError
from galerkin.formats.arrays import Array
from galerkin.formats.cells import Row, Sheet, parse_sheet
from galerkin.formats.sizes import read_bytes
from galerkin.formats.text import NUMBER, load_table, not_a_number, plain, quoted

# What is, or was meant to be, a number: a row that has one is not a heading.
_VALUE = re.compile(
    r"[\W_]*\d|[-+−]?(nan|inf|infinity|na|n/a|null|none|true|false)$|#[A-Z#/0]+[!?]?$|[^=\d]* -?\d+[.,]\d+$",
    re.IGNORECASE,
)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?]|#{4,})$")
_SPELLINGS = str.maketrans("−–dDEiIJ\xa0\u202f\u2009’'", "--eeejjj     ")
_GROUPED = {
    decimal: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}([{marks}])[0-9]{{3}}(\1[0-9]{{3}})*(\{decimal}[0-9]*)?")
    for decimal, marks in ((".", ", "), (",", ". "))
}
_COMPLEX = re.compile(rf"(?:{NUMBER.pattern} ?(?=[-+]))?(?:[-+] ?)?{NUMBER.pattern}j")
_PLAIN_HEADING = re.compile(rb"[A-Za-z]\w*(,[A-Za-z]\w*)*")  # which need not cost the speed of NumPy's parser
_INDEX_HEADINGS = ("", "#", "i", "id", "index", "node", "row", "dof")


def read_table(stream: BinaryIO) -> Array:
    """Return the numbers below any title, heading or comment."""
    data = read_bytes(stream)
    text = plain(data)
    if b"\0" in text:
        raise InputError("it is in no format that Galerkin reads, or is cut short or damaged.")
    if re.search(rb"^# type: sparse", text[:4096], re.MULTILINE):
        raise InputError("it is a sparse matrix in Octave's text format. Save it with `save -v7`.")
    names, _, rest = text.partition(b"\n")
    if _PLAIN_HEADING.fullmatch(names) and names.count(b",") == rest.partition(b"\n")[0].count(b","):
        words = names.decode().lower().split(",")
        text = text if words[0] in _INDEX_HEADINGS or any(map(_VALUE.match, words)) else rest
    if text.isascii() and re.match(rb"\s*[-+.0-9]", text) and (b"," not in text or b"." in text):
        table = load_table(text, delimiter="," if b"," in text else None)
        if table is not None and (b"," not in text or not _may_be_one_column(text)):
            return table
    sheet = parse_sheet(data)
    return _numbers(_body(sheet), sheet.separator)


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


def _number(cell: str, decimal: str) -> complex | None:
    """Return the value of a cell whose decimal mark is `decimal`, or None."""
    if decimal != "." or not NUMBER.fullmatch(cell) or "d" in cell.lower():
        cell = cell.translate(_SPELLINGS)
        if grouped := _GROUPED[decimal].fullmatch(cell):
            cell = cell.replace(grouped[1], "")
        elif decimal == "," and "." in cell:
            return None
        cell = cell.replace(decimal, ".")
        if _COMPLEX.fullmatch(inner := cell[1:-1] if cell[0] + cell[-1] == "()" else cell):
            cell = re.sub(r"\+-|-\+", "-", inner.replace(" ", "")).replace("++", "+").replace("--", "+")
            return value if cmath.isfinite(value := complex(cell)) else None
        if not NUMBER.fullmatch(cell):
            return None
    return real if cmath.isfinite(real := float(cell)) else None


def _numbers(rows: list[Row], separator: str | None) -> Array:
    """Parse every cell with the one decimal mark that suits them all."""
    cells = [cell for row in rows for cell in row.cells]
    commas = any("," in cell for cell in cells)
    # A file with semicolons comes from where the comma is decimal, and 1.234 may be over a thousand there.
    marks = ".," if commas or separator == ";" else "."
    readings = [[_number(cell, mark) for cell in cells] for mark in marks]
    whole = [values for values in readings if None not in values]
    width = len(rows[0].cells)
    if not whole:
        wrong = min(readings, key=lambda values: values.count(None)).index(None)
        if any(values[wrong] is not None for values in readings):
            raise InputError(
                f"line {rows[wrong // width].line}: {quoted(cells[wrong])} has another decimal mark."
            )
        raise not_a_number(cells[wrong], rows[wrong // width].line)
    if whole[0] != whole[-1] and not (commas and separator == ";" and not any("." in cell for cell in cells)):
        wrong = next(k for k, (one, other) in enumerate(zip(*whole, strict=True)) if one != other)
        raise InputError(
            f"line {rows[wrong // width].line}: {quoted(cells[wrong])} may mean {whole[0][wrong]:.15g} or "
            f"{whole[1][wrong]:.15g}. Save the file with decimal points and commas between the columns."
        )
    return np.array(whole[-1]).reshape(len(rows), width)
