"""Numbers as programs, spreadsheets and people spell them."""

import cmath
import io
import math
import re
from contextlib import suppress
from typing import Any

import numpy as np

from galerkin.errors import InputError
from galerkin.formats.arrays import Array
from galerkin.formats.cells import Row
from galerkin.formats.text import quoted

NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eEdD][-+]?[0-9]+)?")
FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"ee")
_SPELLINGS = str.maketrans("−–dDEiIJ\xa0\u202f\u2009’'", "--eeejjj     ")
_GROUPED = {
    decimal: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}([{marks}])[0-9]{{3}}(\1[0-9]{{3}})*(\{decimal}[0-9]*)?")
    for decimal, marks in ((".", ", "), (",", ". "))
}
_COMPLEX = re.compile(rf"(?:{NUMBER.pattern} ?(?=[-+]))?(?:[-+] ?)?{NUMBER.pattern}j")


def not_a_number(word: str, line: int) -> InputError:
    """Return the error for a word that stands where a finite number should."""
    if NUMBER.fullmatch(word):
        cause = "is too large for double precision"
    elif re.fullmatch(r"[-+]?(nan|inf|infinity)", word, re.IGNORECASE):
        cause = "is not a finite number"
    elif NUMBER.fullmatch(word.replace(",", ".")):
        cause = "is not a number: write a decimal point, not a comma"
    elif re.fullmatch(r"[-+]?[0-9.]+[eEdD][-+]?", word):
        cause = "is not a number: its exponent is cut off"
    else:
        cause = "is not a number"
    return InputError(f"line {line}: {quoted(word)} {cause}.")


def is_finite_number(word: str) -> bool:
    return bool(NUMBER.fullmatch(word)) and math.isfinite(float(word.lower().replace("d", "e")))


def load_table(text: bytes, *, comments: str | None = None, **options: Any) -> Array | None:
    """Return rows of finite numbers, all equally long, or None. The text must not be blank.

    `options` are those of `numpy.loadtxt`.
    """
    try:
        lines = io.BytesIO(text.translate(FORTRAN_EXPONENTS))
        table = np.loadtxt(lines, comments=comments, ndmin=2, encoding="latin-1", **options)
    except (ValueError, TypeError):  # the second for a delimiter that it cannot use
        return None
    return table if np.isfinite(table).all() else None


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


def _reading(cells: list[str], decimal: str) -> list[Any]:
    """Return `_number` of each cell. Where all are plain, Python's own parser gives the same far sooner."""
    if not "".join(cells).encode().translate(None, f"0123456789+-eE{decimal}".encode()):
        with suppress(ValueError):
            values = [float(cell.replace(decimal, ".")) for cell in cells]
            if math.isfinite(sum(values)):
                return values
    return [_number(cell, decimal) for cell in cells]


def parse_cells(rows: list[Row], separator: str | None) -> Array:
    """Parse every cell with the one decimal mark that suits them all."""
    cells = [cell for row in rows for cell in row.cells]
    commas = any("," in cell for cell in cells)
    # A file with semicolons comes from where the comma is decimal, and 1.234 may be over a thousand there.
    marks = ".," if commas or separator == ";" else "."
    readings = [_reading(cells, mark) for mark in marks]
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
