"""Harwell-Boeing and Rutherford-Boeing files (Duff, Grimes and Lewis 1992 and 1997).

Their numbers stand in Fortran's fixed-width fields, often with no space between them.
"""

import re
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import numpy as np
import scipy.sparse as sp

from galerkin.errors import InputError
from galerkin.formats.arrays import Array, Matrix, check_sparse_shape, complex_from, from_entries
from galerkin.formats.numerals import FORTRAN_EXPONENTS, is_finite_number, not_a_number
from galerkin.formats.sizes import read_bytes
from galerkin.formats.text import plain, quoted
from galerkin.formats.variables import MATRIX, RHS, Variable, Variables

HEADER = re.compile(
    rb"[^\n]*\n[ \t0-9]*\n[ \t]*([rcipq])([suhzr])([ae])((?:[ \t]+[0-9]{1,14}){3})\b", re.IGNORECASE
)
_FORMAT = re.compile(
    rb"\((?:([-+]?[0-9])P,?)?([0-9]{0,4})\(?(I|E[SN]?|[DFG])([0-9]{1,3})(?:\.([0-9]{1,3}))?(?:E[0-9])?\)\)?"
)
_SYMMETRIES = {b"s": "symmetric", b"h": "hermitian", b"z": "skew-symmetric"}
_BARE_EXPONENT = re.compile(rb"(?<=[0-9.])(?=[-+][0-9]{2,3}$)")  # Fortran writes 1.0E-100 as 1.0-100


class _Format(NamedTuple):
    per_line: int
    width: int
    decimals: int
    scale: int


def _formats(line: bytes) -> list[_Format]:
    formats = []
    for spelled in re.findall(rb"\((?:[^()]|\([^()]*\))*\)", line.upper().replace(b" ", b"")):
        match = _FORMAT.fullmatch(spelled)
        if not match or not int(match[2] or 1) or not int(match[4]):
            raise InputError(
                f"line 4: {quoted(spelled)} is not a Fortran format like (16I5) or (1P,4E20.12)."
            )
        decimals, scale = (0, 0) if match[3] == b"I" else (int(match[5] or 0), int(match[1] or 0))
        formats.append(_Format(int(match[2] or 1), int(match[4]), decimals, scale))
    return formats


class _Cards:
    """The lines of a file, read one section at a time."""

    def __init__(self, text: bytes) -> None:
        self.lines = text.rstrip().split(b"\n")
        self.unfinished = text[-1:] not in b" \t\n"
        self.position = 0  # the number of lines read
        self.place: Callable[[int], str] = str  # of a number in the latest section

    def _fields(self, count: int, form: _Format, what: str) -> list[bytes]:
        first, needed = self.position, -(-count // form.per_line)
        self.position += needed
        self.place = lambda number: f"line {first + 1 + number // form.per_line}"
        if self.position > len(self.lines):
            raise InputError(f"line {len(self.lines)}: the file is cut short within its {count:,} {what}.")
        fields: list[bytes] = []
        for number, line in enumerate(self.lines[first : self.position], first + 1):
            expected, words = min(form.per_line, count - len(fields)), line.split()
            if len(words) != expected:  # numbers touch, or hold spaces
                words = [
                    line[k * form.width : (k + 1) * form.width].replace(b" ", b"") for k in range(expected)
                ]
                surplus = line[expected * form.width : max(72, form.per_line * form.width)]
                if not all(words) or surplus.strip() or len(line) < expected * form.width:
                    raise InputError(
                        f"line {number}: {quoted(line)} is not {expected} {what}, each {form.width} wide."
                    )
            elif self.unfinished and number == len(self.lines) and len(line) < expected * form.width:
                raise InputError(
                    f"line {number}: the last number seems cut short. If it is whole, end the line."
                )
            fields += words
        return fields

    def integers(self, count: int, form: _Format, what: str, limit: int) -> Array:
        """Return indices or pointers from 1 to `limit`, less one."""
        fields = self._fields(count, form, what)
        numbers = np.array(
            [int(field) if field.isdigit() and len(field) < 19 else 0 for field in fields], np.int64
        )
        if (wrong := np.flatnonzero((numbers < 1) | (numbers > limit))).size:
            raise InputError(
                f"{self.place(wrong[0])}: {quoted(fields[wrong[0]])} is among the {what}, "
                f"which run from 1 to {limit}."
            )
        return numbers - 1

    def values(self, count: int, form: _Format, field: bytes) -> Array:
        first = self.position
        fields = self._fields(count * (2 if field == b"c" else 1), form, "values")
        text = b" ".join(fields).translate(FORTRAN_EXPONENTS).lower()
        usual = (
            not text.translate(None, b"0123456789+-.e ")
            and (not form.decimals or text.count(b".") == len(fields))
            and (not form.scale or text.count(b"e") == len(fields))
        )
        try:
            numbers = np.array(list(map(float, text.split()))) if usual else np.array([np.nan])
        except ValueError:
            numbers = np.array([np.nan])
        if not np.isfinite(numbers).all():
            numbers = np.array(
                [_real(word, form, first + 1 + k // form.per_line) for k, word in enumerate(fields)]
            )
        return complex_from(numbers[::2], numbers[1::2]) if field == b"c" else numbers

    def structure(self, shape: tuple[int, int], entries: int, formats: list[_Format]) -> tuple[Array, Array]:
        """Return the row and column of each entry."""
        starts = self.integers(shape[1] + 1, formats[0], "column pointers", entries + 1)
        steps = np.diff(starts)
        if starts[0] != 0 or starts[-1] != entries or (steps < 0).any():
            wrong = 0 if starts[0] else min([*np.flatnonzero(steps < 0)[:1] + 1, shape[1]])
            raise InputError(f"{self.place(wrong)}: the column pointers do not rise from 1 to {entries + 1}.")
        rows = self.integers(entries, formats[1], "row indices", shape[0])
        return rows, np.repeat(np.arange(shape[1]), steps)


def _real(field: bytes, form: _Format, line: int) -> float:
    word = _BARE_EXPONENT.sub(b"e", field).decode(errors="replace")
    if not is_finite_number(word):
        raise not_a_number(word, line)
    word = word.lower().replace("d", "e")
    if float(word) and ((form.decimals and "." not in word) or (form.scale and "e" not in word)):
        raise InputError(
            f"line {line}: with the format on line 4, Fortran would scale {quoted(field)} by a power of ten "
            "and other programs would not. Write it with a decimal point and an exponent."
        )
    return float(word)


def read_harwell_boeing(stream: BinaryIO) -> Variables:
    text = plain(read_bytes(stream, 12))
    header, cards = HEADER.match(text), _Cards(text)
    if not header or len(cards.lines) < 5:
        raise InputError(f"line {len(cards.lines)}: the file is cut short within its header.")
    field, symmetry, layout = (letter.lower() for letter in header.groups()[:3])
    rows, columns, entries = map(int, header[4].split())
    if layout == b"e":
        raise InputError("line 3: it holds unassembled elemental matrices. Assemble them first.")
    if field == b"q":
        raise InputError("line 3: it holds only a pattern, whose values are in another file.")
    counts = cards.lines[1].split()
    has_rhs = len(counts) > 4 and bool(counts[4].strip(b"0"))
    formats = _formats(cards.lines[3])
    if len(formats) < (needed := 2 + (field != b"p") + has_rhs):
        raise InputError(f"line 4: there should be {needed} Fortran formats, but there are {len(formats)}.")
    check_sparse_shape((rows, columns), min(entries, len(text)))  # more entries show up as missing lines
    cards.position = 4 + has_rhs
    places = cards.structure((rows, columns), entries, formats)
    place = cards.place
    values = np.ones(entries) if field == b"p" else cards.values(entries, formats[2], field)
    matrix = from_entries((rows, columns), *places, values, _SYMMETRIES.get(symmetry, "general"), place)
    if has_rhs:
        return {MATRIX: Variable.of(matrix), RHS: Variable.of(_right_hand_sides(cards, rows, formats, field))}
    if cards.position < len(cards.lines):
        raise InputError(
            f"line {cards.position + 1}: more follows the {entries:,} entries that line 3 promises."
        )
    return {MATRIX: Variable.of(matrix)}


def _right_hand_sides(cards: _Cards, rows: int, formats: list[_Format], field: bytes) -> Matrix:
    """Return the right-hand sides, full (F) or sparse (M). Guesses and solutions may follow them."""
    match = re.match(rb"\s*(?:F\D*([0-9]{1,14})|M\D*([0-9]{1,14})\s+([0-9]{1,14}))", cards.lines[4].upper())
    if not match:
        raise InputError(
            f"line 5: {quoted(cards.lines[4])} does not give the right-hand sides' type and number."
        )
    if match[1]:
        return cards.values(rows * int(match[1]), formats[-1], field).reshape(
            (rows, int(match[1])), order="F"
        )
    shape, entries = (rows, int(match[2])), int(match[3])
    places = cards.structure(shape, entries, formats)
    return sp.coo_array((cards.values(entries, formats[-1], field), places), shape=shape)
