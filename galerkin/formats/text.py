"""What the readers of numeric text share."""

import io
import json
import math
import re

import numpy as np

from galerkin.errors import InputError
from galerkin.formats.arrays import Array

NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eEdD][-+]?[0-9]+)?")
FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"ee")


def plain(data: bytes) -> bytes:
    """Return text as UTF-8 with \\n line ends, no byte order mark and no DOS end-of-file mark."""
    if (encoding := json.detect_encoding(data)) != "utf-8":
        data = data.decode(encoding, "replace").encode()
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.removesuffix(b"\x1a")


def quoted(text: str | bytes) -> str:
    """Return a piece of a file in a form that is safe and short enough for a message."""
    text = (text.decode(errors="replace") if isinstance(text, bytes) else text).strip()
    return repr(text if len(text) <= 60 else text[:60] + "...")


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


def load_table(text: bytes, *, delimiter: str | None = None, comments: str | None = None) -> Array | None:
    """Return rows of finite numbers, all equally long, or None. The text must not be blank."""
    try:
        lines = io.BytesIO(text.translate(FORTRAN_EXPONENTS))
        table = np.loadtxt(lines, delimiter=delimiter, comments=comments, ndmin=2, encoding="latin-1")
    except ValueError:
        return None
    return table if np.isfinite(table).all() else None
