"""Numbers and tables for people, and plain values for JSON."""

import math
import textwrap
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any, NamedTuple

from galerkin.diagnostics.low_rank import Bound

WIDTH = 88


class Table(NamedTuple):
    """Text in columns, for any rendering. Without a header, each row is a label and a sentence."""

    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    note: str = ""  # paragraphs, one on each line


def paragraph(text: str, first: str = "", later: str = "") -> str:
    """Wrap text for a terminal, without breaking a name or a number."""
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )


def as_text(table: Table) -> str:
    """Return a table for a terminal. Control characters in a user's text are shown, not obeyed."""
    rows = [
        [_printable(cell) for cell in row] for row in ([table.header] if table.header else []) + table.rows
    ]
    if table.header:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    else:
        lines = [paragraph(value, f"  {label:<17} ", " " * 20) for label, value in rows]
    notes = [paragraph(_printable(note)) for note in table.note.splitlines()]
    return "\n\n".join(["\n".join(filter(None, [table.title, *lines])), *notes])


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def rounded(value: float, digits: int, direction: str) -> str:
    """Write a number rounded up or down, so that a printed bound is still a bound."""
    return f"{float(Context(digits, direction).create_decimal(value)):,.10g}"


def interval(bound: Bound) -> str:
    """Write an interval, rounded outwards."""
    if math.isinf(bound.upper):
        return "infinite" if math.isinf(bound.lower) else "not bounded"
    lower, upper = rounded(bound.lower, 5, ROUND_FLOOR), rounded(bound.upper, 5, ROUND_CEILING)
    return lower if lower == upper else f"between {lower} and {upper}"


def plain(value: Any) -> Any:
    """Return nested values as strict JSON can hold them: None stands for infinity."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
